package state

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// How much history is kept: records and runs of each device, and attempts' evidence of each job.
const maxRecords, maxRuns, maxAttemptsWithEvidence = 8, 8, 8

func recordName(n *statepb.Node, number uint64) string {
	return fmt.Sprintf("record %d of %s", number, n.GetName())
}

func faultRecord(reason string) *schedv1.EvidenceRecord {
	return &schedv1.EvidenceRecord{Kind: schedv1.RecordKind_RECORD_KIND_FAULT, Reason: reason, Outcome: schedv1.Outcome_OUTCOME_FAILED}
}

func lastRecord(s *statepb.Subject) *schedv1.EvidenceRecord {
	return s.GetRecords()[len(s.GetRecords())-1]
}

func latestOfKind(s *statepb.Subject, kind schedv1.RecordKind) *schedv1.EvidenceRecord {
	for _, r := range slices.Backward(s.GetRecords()) {
		if r.GetKind() == kind {
			return r
		}
	}
	return nil
}

// addRecord numbers a record and keeps it. The oldest ones that back nothing make way.
func (c *chart) addRecord(s *statepb.Subject, r *schedv1.EvidenceRecord) (number uint64) {
	c.LastRecord++
	r.Number, r.Time = c.GetLastRecord(), stamp(c.t.now)
	s.Records = append(s.Records, r)
	discovery, surplus := latestOfKind(s, schedv1.RecordKind_RECORD_KIND_DISCOVERY), len(s.GetRecords())-maxRecords
	s.Records = slices.DeleteFunc(s.Records, func(old *schedv1.EvidenceRecord) bool {
		backs := func(m *statepb.Measure) bool { return m.GetRecord() == old.GetNumber() }
		if surplus <= 0 || old == r || old == discovery || old.GetNumber() == s.GetSickRecord() || slices.ContainsFunc(s.GetMeasures(), backs) {
			return false
		}
		surplus--
		return true
	})
	return r.GetNumber()
}

// file is addRecord for a qualification, which only confirms the last one unless it is news or ended otherwise.
func (c *chart) file(s *statepb.Subject, r *schedv1.EvidenceRecord, news bool) (number uint64) {
	last := lastRecord(s)
	if news || !slices.EqualFunc(last.GetChecks(), r.GetChecks(), sameOutcome) || last.GetKind() != r.GetKind() {
		return c.addRecord(s, r)
	}
	last.Confirmations, last.ConfirmedAt = last.GetConfirmations()+1, stamp(c.t.now)
	return last.GetNumber()
}

func sameOutcome(a, b *schedv1.Check) bool {
	return a.GetName() == b.GetName() && a.GetOutcome() == b.GetOutcome()
}

// keepDiscovery gives the latest discovery its supplies as they leave the inventory. Until then it needs no copy.
func keepDiscovery(s *statepb.Subject, supplies []*schedv1.Supply) {
	if r := latestOfKind(s, schedv1.RecordKind_RECORD_KIND_DISCOVERY); r != nil && supplies != nil {
		r.Supplies = observed(supplies)
	}
}

// observed leaves out the supplies that come from a document.
func observed(supplies []*schedv1.Supply) []*schedv1.Supply {
	return slices.DeleteFunc(slices.Clone(supplies), func(s *schedv1.Supply) bool { return s.GetKind() == string(contract.Architectural) })
}

// retire drops the reports of an element's last attempt. Its failure and its evidence say what matters of them.
func retire(e *statepb.Element) {
	for _, share := range latest(e).GetShares() {
		share.Evidence, share.Report = evidenceOf(share), nil
	}
	if old := len(e.GetAttempts()) - maxAttemptsWithEvidence; old >= 0 {
		for _, share := range e.GetAttempts()[old].GetShares() {
			share.Evidence = nil
		}
	}
}

func evidenceOf(share *statepb.Share) []*schedv1.Supply {
	supplies := slices.Clone(share.GetEvidence())
	for _, task := range share.GetReport().GetTasks() {
		for _, found := range task.GetEvidence() {
			found = proto.CloneOf(found)
			found.Source = fmt.Sprintf("rank %d: %s", task.GetRank(), found.GetSource())
			supplies = append(supplies, found)
		}
	}
	return supplies
}

func runRecord(j *statepb.Job, e *statepb.Element, a *statepb.Attempt, share *statepb.Share) *schedv1.EvidenceRecord {
	r := &schedv1.EvidenceRecord{
		Kind: schedv1.RecordKind_RECORD_KIND_RUN, Time: stamp(cmp.Or(a.GetEndedAt(), a.GetPlacedAt())), Node: share.GetNode(), Devices: share.GetDevices(),
		Job: &schedv1.JobRef{Id: j.GetId(), ArrayIndex: arrayIndex(j, e.GetPosition())}, Attempt: a.GetNumber(),
		Reason: a.GetFailure().GetMessage(), Supplies: evidenceOf(share),
	}
	if a.GetFailure() != nil {
		r.Outcome = schedv1.Outcome_OUTCOME_FAILED
	} else if a.GetEndedAt() != 0 {
		r.Outcome = schedv1.Outcome_OUTCOME_PASSED
	}
	return r
}

// JobEvidence gives a record for each node's part in each attempt.
func (v *View) JobEvidence(ref *schedv1.JobRef) (records []*schedv1.EvidenceRecord, err error) {
	j, position, err := v.find(ref)
	if err != nil {
		return nil, err
	} else if isArray(j) && ref.ArrayIndex == nil {
		return nil, refuse(ErrConflict, "job %d is an array; name one of its elements, such as %d_%d", j.GetId(), j.GetId(), *arrayIndex(j, 0))
	}
	e := v.element(j, position)
	for _, a := range e.GetAttempts() {
		for _, share := range a.GetShares() {
			records = append(records, runRecord(j, e, a, share))
		}
	}
	return records, nil
}

// NodeEvidence gives a node's records, oldest first. Of the runs of owners who are not visible, it gives only how they ended.
func (v *View) NodeEvidence(req *schedv1.ListEvidenceRequest, visible func(owner string) bool) (records []*schedv1.EvidenceRecord, err error) {
	n := v.nodes.get(req.GetNode())
	if n == nil {
		return nil, noNode(req.GetNode())
	} else if subjectOf(n, req.GetDevice()) == nil && req.GetDevice() != "" {
		return nil, noDevice(req.GetNode(), req.GetDevice())
	}
	runs := map[string]bool{}
	for _, s := range n.GetHealth().GetSubjects() {
		if req.GetDevice() != "" && s.GetDevice() != req.GetDevice() {
			continue
		}
		records = append(records, recordsOf(n, s, req)...)
		for _, id := range s.GetRuns() {
			if key := id.Key().String(); !runs[key] && req.GetSupply() == "" && !req.GetLatest() {
				runs[key] = true
				records = append(records, v.runOn(n.GetName(), elementKey{id.GetJob(), id.GetPosition()}, id.GetNumber(), visible)...)
			}
		}
	}
	if len(records) == 0 && req.GetSupply() != "" {
		return nil, refuse(ErrNotFound, "no record of node %s backs a supply %.100q; sched node show %s lists its supplies with their sources", n.GetName(), req.GetSupply(), n.GetName())
	}
	slices.SortStableFunc(records, func(a, b *schedv1.EvidenceRecord) int {
		return cmp.Or(a.GetTime().AsTime().Compare(b.GetTime().AsTime()), cmp.Compare(a.GetNumber(), b.GetNumber()))
	})
	return records, nil
}

func recordsOf(n *statepb.Node, s *statepb.Subject, req *schedv1.ListEvidenceRequest) (records []*schedv1.EvidenceRecord) {
	discovery, supplied := latestOfKind(s, schedv1.RecordKind_RECORD_KIND_DISCOVERY), n.GetInventory().GetSupplies()
	if s.GetDevice() != theHost {
		supplied = deviceOf(n.GetInventory(), s.GetDevice()).GetSupplies()
	}
	supplied = observed(supplied)
	for _, stored := range s.GetRecords() {
		backs := stored.GetNumber() == measureOf(s, req.GetSupply()).GetRecord() ||
			stored == discovery && slices.ContainsFunc(supplied, func(s *schedv1.Supply) bool { return s.GetName() == req.GetSupply() })
		if req.GetSupply() != "" && !backs || req.GetLatest() && (stored.GetVoid() || s.GetMissing() || stored != latestOfKind(s, schedv1.RecordKind_RECORD_KIND_QUALIFICATION)) {
			continue
		}
		r := proto.CloneOf(stored)
		if r.Node = n.GetName(); s.GetDevice() != theHost {
			r.Devices = []string{s.GetDevice()}
		}
		if stored == discovery && len(supplied) > 0 {
			r.Supplies = supplied
		}
		records = append(records, r)
	}
	return records
}

// runOn gives the record of a node's part in an attempt, unless the job is no longer kept.
func (v *View) runOn(node string, key elementKey, number uint32, visible func(owner string) bool) []*schedv1.EvidenceRecord {
	j, e := v.jobs.get(key.job), v.elements.get(key)
	if int(number) > len(e.GetAttempts()) {
		return nil
	}
	a := e.GetAttempts()[number-1]
	r := runRecord(j, e, a, a.GetShares()[slices.IndexFunc(a.GetShares(), func(s *statepb.Share) bool { return s.GetNode() == node })])
	if !visible(j.GetOwner()) {
		r.Reason, r.Supplies = "", nil
	}
	return []*schedv1.EvidenceRecord{r}
}
