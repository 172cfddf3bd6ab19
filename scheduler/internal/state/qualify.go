package state

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// How many nodes are looked at for one that is free to measure the network with.
const peerCandidates = 64

// request has a subject checked once it is free. An admin's reason stands over any other.
func (c *chart) request(s *statepb.Subject, due *statepb.Due) {
	if c.node.GetInventory().GetQualifier() == nil || s.GetMissing() || s.GetDue().GetAsked() {
		return
	}
	s.Due = &statepb.Due{Reason: due.GetReason(), Holds: due.GetHolds() || s.GetDue().GetHolds(), Asked: due.GetAsked()}
}

func (t *transition) qualify(req *schedv1.QualifyNodeRequest) error {
	name := req.GetName()
	if err := t.checkDevices(name, req.GetDevices()); err != nil {
		return err
	}
	if n := t.nodes.get(name); n.GetDown() || n.GetInventory() == nil {
		return refuse(ErrConflict, "node %s is down; start its agent, or check it there with sched node qualify --local", name)
	} else if n.GetInventory().GetQualifier() == nil {
		return refuse(ErrConflict, "the agent of node %s makes no checks; upgrade it", name)
	}
	t.changeHealth(name, func(c *chart) {
		if len(req.GetDevices()) == 0 {
			c.forgetMissing(0)
		}
		for _, s := range c.Subjects {
			if len(req.GetDevices()) == 0 || slices.Contains(req.GetDevices(), s.GetDevice()) {
				c.request(s, &statepb.Due{Reason: t.actor + " asked", Holds: true, Asked: true})
			}
		}
	})
	t.record("node %s: asked to qualify", name)
	return nil
}

// startRound hands the node whatever is due and free, unless it has checks to finish first.
func (c *chart) startRound() {
	if c.GetRound() != nil || !anyDue(c.node) {
		return
	}
	round, users := &wire.Round{Id: max(c.t.now, c.GetLastRound()+1)}, c.t.users(c.node.GetName())
	for _, s := range c.Subjects {
		switch id := s.GetDevice(); {
		case s.GetDue() == nil || s.GetDue().GetHolds() && users[id] > 0 || len(round.Devices) == wire.MaxRoundDevices:
			continue
		case id == theHost:
			round.Host, round.Network = true, len(c.t.booked[c.node.GetName()]) == 0
		default:
			round.Devices = append(round.Devices, id)
		}
		s.Running, s.Due = s.GetDue(), nil
	}
	if round.GetHost() || len(round.GetDevices()) > 0 {
		c.Round, c.LastRound = round, round.GetId()
	}
}

func anyDue(n *statepb.Node) bool {
	return slices.ContainsFunc(n.GetHealth().GetSubjects(), func(s *statepb.Subject) bool { return s.GetDue() != nil })
}

func (c *chart) endRound() {
	c.Round, c.Peer, c.Call = nil, "", nil
	for _, s := range c.Subjects {
		s.Running = nil
	}
}

// takeChecks takes a node's word on its checks. A report that comes late or twice changes nothing.
func (t *transition) takeChecks(node string, report *wire.ReportChecksRequest) {
	if report.GetAttempt() != nil {
		t.takeSuspicion(node, report)
		return
	}
	n := t.nodes.get(node)
	if round := n.GetHealth().GetRound(); round == nil || round.GetId() != report.GetRound() {
		return
	}
	peer := t.nodes.get(n.GetHealth().GetPeer())
	t.changeHealth(node, func(c *chart) {
		for _, f := range report.GetFindings() {
			if s := subjectOf(c.node, f.GetDevice()); s.GetRunning() != nil {
				c.judge(s, f)
				s.Running = nil
			}
		}
		c.endRound()
	})
	// The first node of a cluster had nobody to measure with.
	if n = t.nodes.get(node); knowsNetwork(n) && !knowsNetwork(peer) && peer.GetInventory().GetQualifier().GetOnJoin() && !sameHost(n, peer) {
		t.changeHealth(peer.GetName(), func(c *chart) { c.request(subjectOf(c.node, theHost), &statepb.Due{Reason: "it has a peer now"}) })
	}
}

func knowsNetwork(n *statepb.Node) bool {
	return measureOf(subjectOf(n, theHost), wire.NetworkSupply) != nil
}

func sameHost(a, b *statepb.Node) bool {
	return a.GetInventory().GetAddress() == b.GetInventory().GetAddress()
}

// judge acts on a full qualification.
func (c *chart) judge(s *statepb.Subject, f *wire.Finding) {
	record, due := c.qualification(f, s.GetRunning().GetReason()), s.GetRunning()
	switch outcome := f.Outcome(); {
	case outcome == schedv1.Outcome_OUTCOME_FAILED || outcome == schedv1.Outcome_OUTCOME_INCONCLUSIVE && s.GetProven():
		c.sicken(s, complaint(f), c.file(s, record, due.GetAsked()))
	case outcome == schedv1.Outcome_OUTCOME_INCONCLUSIVE:
		c.file(s, record, due.GetAsked())
	default:
		measures, changed := c.measures(s, record)
		s.Measures, s.Proven = measures, s.GetProven() || outcome == schedv1.Outcome_OUTCOME_PASSED
		c.file(s, record, due.GetAsked() || changed)
		// What cannot be checked comes back on an admin's word alone. What has failed meanwhile does not.
		if (outcome == schedv1.Outcome_OUTCOME_PASSED || due.GetAsked()) && !deviceOf(c.node.GetInventory(), s.GetDevice()).GetFailed() {
			cure(s)
		}
	}
}

// takeSuspicion acts on the brief checks that a node made before it released a failed attempt.
func (t *transition) takeSuspicion(node string, report *wire.ReportChecksRequest) {
	e, _, ok := t.assigned(node, report.GetAttempt().Key())
	if !ok {
		return
	}
	own, users := t.devicesOf(node, keyOf(e)), t.users(node)
	reason := fmt.Sprintf("job %d failed in a way that a device can cause", e.GetJob())
	t.changeHealth(node, func(c *chart) {
		for _, f := range report.GetFindings() {
			s := subjectOf(c.node, f.GetDevice())
			if s == nil || s.GetMissing() || s.GetSickness() != "" || !slices.Contains(own, s.GetDevice()) {
				continue
			}
			// Beside another job, a check may simply have found no room.
			regressed := f.Outcome() == schedv1.Outcome_OUTCOME_INCONCLUSIVE && s.GetProven() && users[s.GetDevice()] == 1
			if f.Outcome() == schedv1.Outcome_OUTCOME_FAILED || regressed {
				c.sicken(s, complaint(f), c.addRecord(s, c.qualification(f, reason)))
				s.Running = nil // an earlier check must not bring it back
			} else {
				c.request(s, &statepb.Due{Reason: reason, Holds: true})
			}
		}
	})
}

func complaint(f *wire.Finding) string {
	worst := slices.MaxFunc(f.GetChecks(), func(a, b *schedv1.Check) int { return cmp.Compare(a.GetOutcome(), b.GetOutcome()) })
	if worst.GetDetail() == "" {
		return "it failed the check " + worst.GetName()
	}
	return fmt.Sprintf("it failed the check %s: %s", worst.GetName(), worst.GetDetail())
}

// qualification makes the record of a finding. What a model gives stays modelled, whatever the node says.
func (c *chart) qualification(f *wire.Finding, reason string) *schedv1.EvidenceRecord {
	if deviceOf(c.node.GetInventory(), f.GetDevice()).GetModelled() {
		for _, check := range f.GetChecks() {
			for _, supply := range check.GetSupplies() {
				supply.Kind = string(contract.Modelled)
			}
		}
	}
	return &schedv1.EvidenceRecord{Kind: schedv1.RecordKind_RECORD_KIND_QUALIFICATION, Reason: reason, Outcome: f.Outcome(), Checks: f.GetChecks()}
}

// measures gives what a subject supplies once the record is the node's next. An amount that has
// not really changed stands, with its older record, so that noise moves no job.
func (c *chart) measures(s *statepb.Subject, record *schedv1.EvidenceRecord) (measures []*statepb.Measure, changed bool) {
	inventory, number := c.node.GetInventory(), c.GetLastRecord()+1
	taken := map[string]bool{}
	for _, discovered := range slices.Concat(inventory.GetSupplies(), deviceOf(inventory, s.GetDevice()).GetSupplies()) {
		taken[discovered.GetName()] = true
	}
	for _, check := range record.GetChecks() {
		for _, found := range check.GetSupplies() {
			if taken[found.GetName()] {
				continue
			}
			taken[found.GetName()] = true
			m := measureOf(s, found.GetName())
			if m == nil || wire.RealChange(m.GetSupply(), found) {
				m, changed = &statepb.Measure{Supply: proto.CloneOf(found), Record: number, Rate: found.GetNoisy()}, true
				m.Supply.Noisy, m.Supply.Source = true, fmt.Sprintf("%s, %s", found.GetSource(), recordName(c.node, number))
			}
			measures = append(measures, m)
		}
	}
	// There may have been no peer this time.
	if m := measureOf(s, wire.NetworkSupply); m != nil && !taken[wire.NetworkSupply] {
		measures = append(measures, m)
	}
	return measures, changed || len(measures) != len(s.GetMeasures())
}

func measureOf(s *statepb.Subject, name string) *statepb.Measure {
	for _, m := range s.GetMeasures() {
		if m.GetSupply().GetName() == name {
			return m
		}
	}
	return nil
}

// noteRelease follows up a node's finished part in an attempt.
func (t *transition) noteRelease(j *statepb.Job, e *statepb.Element, a *statepb.Attempt, share *statepb.Share) {
	c := t.openChart(share.GetNode())
	if c == nil {
		return
	}
	for _, id := range share.GetDevices() {
		if s := subjectOf(c.node, id); s != nil {
			s.Runs = append(s.Runs[max(len(s.Runs)+1-maxRuns, 0):], attemptKey(e, a).ID())
		}
	}
	switch f := a.GetFailure(); {
	case f == nil:
		c.LastFailedUser = ""
	case f.GetNode() != share.GetNode() || f.GetCause() != schedv1.Cause_CAUSE_EXIT && f.GetCause() != schedv1.Cause_CAUSE_NO_OUTPUT && f.GetCause() != schedv1.Cause_CAUSE_SETUP:
	case c.GetLastFailedUser() == "" || c.GetLastFailedUser() == j.GetOwner():
		c.LastFailedUser = j.GetOwner()
	default:
		c.LastFailedUser = ""
		for _, s := range c.Subjects {
			if s.GetSickness() == "" {
				c.request(s, &statepb.Due{Reason: "the jobs of two users failed here in a row", Holds: true})
			}
		}
	}
	if anyDue(c.node) {
		c.close()
	}
}

// PeerFor names the node that an invitation would go to now, or has gone to. It is empty if there is none.
func (v *View) PeerFor(node string, round int64) string {
	n := v.nodes.get(node)
	if h := n.GetHealth(); !h.GetRound().GetNetwork() || h.GetRound().GetId() != round {
		return ""
	} else if h.GetPeer() != "" {
		return h.GetPeer()
	}
	if v.callFor(n) != nil {
		return ""
	}
	return v.peerFor(n, subjectOf(n, theHost).GetRunning().GetAsked())
}

// peerFor finds an idle node on another host. One on the same host will do only if an admin asked.
func (v *View) peerFor(n *statepb.Node, asked bool) (peer string) {
	looked := 0
	for _, others := range []iter.Seq[*statepb.Node]{v.nodes.from(n.GetName()), v.nodes.all()} {
		for other := range others {
			switch looked++; {
			case looked > peerCandidates:
				return peer
			case other.GetName() == n.GetName() || other.GetDown() || other.GetKey() == nil || other.GetInventory().GetQualifier() == nil:
			case len(v.booked[other.GetName()]) > 0 || other.GetHealth().GetPeer() != "" || v.callFor(other) != nil:
			case !sameHost(n, other):
				return other.GetName()
			case asked:
				peer = cmp.Or(peer, other.GetName())
			}
		}
	}
	return peer
}

func (t *transition) invite(node string, invitation *wire.InvitePeerRequest) {
	peer := t.PeerFor(node, invitation.GetRound())
	if t.nodes.get(peer) == nil {
		return
	}
	c := t.openChart(node)
	c.Peer, c.Call = peer, invitation.GetCall()
	c.Call.Address, t.openChart(peer).Caller = c.node.GetInventory().GetAddress(), node
	t.touchNode(peer)
}

// callFor gives the call that a node has been asked to make, while its caller waits.
func (v *View) callFor(n *statepb.Node) *wire.Call {
	if caller := v.nodes.get(n.GetHealth().GetCaller()); caller.GetHealth().GetPeer() == n.GetName() && !caller.GetDown() {
		return caller.GetHealth().GetCall()
	}
	return nil
}

// Care gives what a node should be doing beside its jobs, or nil.
func (v *View) Care(node string) *wire.Care {
	n := v.nodes.get(node)
	care := &wire.Care{Round: n.GetHealth().GetRound(), Call: v.callFor(n), Ailments: map[string]schedv1.Ailment{}}
	for _, s := range n.GetHealth().GetSubjects() {
		if s.GetAilment() != 0 {
			care.Ailments[s.GetDevice()] = s.GetAilment()
		}
	}
	if care.GetRound() == nil && care.GetCall() == nil && len(care.GetAilments()) == 0 {
		return nil
	}
	return care
}
