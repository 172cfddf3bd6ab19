package state

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// View is the state at one moment. It is valid only inside Read.
type View struct {
	header   *statepb.Header
	jobs     *table[uint64, *statepb.Job]
	elements *table[elementKey, *statepb.Element]
	nodes    *table[string, *statepb.Node]
	tokens   *table[string, *statepb.Token]
	members  *table[string, *statepb.Member]
	audit    *table[uint64, *schedv1.AuditEntry]

	// The rest follows from the records, and is rebuilt from a snapshot.
	open       set[uint64]     // jobs that have not ended
	requeued   set[elementKey] // elements that wait to restart
	ended      set[endedKey]
	openCount  map[string]uint32 // by owner
	submitted  map[submitKey]uint64
	dependents map[uint64][]uint64
	demand     demand
	auditTrail [2][]uint64 // serial numbers, by auditKind
	census     *census

	classes   place.Classes
	booked    map[string]map[elementKey]int // a node's unreleased shares, with its rank in each
	changedAt map[string]uint64

	// It has the nodes with an inventory. Its history is a record too. Readers use it through consult.
	cluster    *place.Cluster
	consulting sync.Mutex
}

type elementKey struct {
	job      uint64
	position uint32
}

func (a elementKey) compare(b elementKey) int {
	return cmp.Or(cmp.Compare(a.job, b.job), cmp.Compare(a.position, b.position))
}

func keyOf(e *statepb.Element) elementKey { return elementKey{e.GetJob(), e.GetPosition()} }

type endedKey struct {
	at  int64
	job uint64
}

func (a endedKey) compare(b endedKey) int {
	return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.job, b.job))
}

type submitKey struct{ owner, key string }

func newView() *View {
	return &View{
		header:   &statepb.Header{Format: formatVersion},
		jobs:     newTable[uint64, *statepb.Job](cmp.Compare),
		elements: newTable[elementKey, *statepb.Element](elementKey.compare),
		nodes:    newTable[string, *statepb.Node](strings.Compare),
		tokens:   newTable[string, *statepb.Token](strings.Compare),
		members:  newTable[string, *statepb.Member](strings.Compare),
		audit:    newTable[uint64, *schedv1.AuditEntry](cmp.Compare),

		census: newCensus(),

		open: newSet(cmp.Compare[uint64]), cluster: place.NewCluster(place.Default()),
		requeued: newSet(elementKey.compare), ended: newSet(endedKey.compare),
		openCount: map[string]uint32{}, submitted: map[submitKey]uint64{}, dependents: map[uint64][]uint64{},
		demand:  demand{jobs: map[uint64]openJob{}, shapes: map[string]*sharedShape{}},
		classes: place.Classes{}, booked: map[string]map[elementKey]int{}, changedAt: map[string]uint64{},
	}
}

// rebuild derives the indexes from the records.
func (v *View) rebuild() {
	v.notePolicy()
	v.noteMaintenance()
	for _, q := range v.header.GetQueues() {
		v.cluster.SetQueue(q.GetName(), place.QueueOf(q))
	}
	for n := range v.nodes.all() {
		v.rebuildHost(n)
		v.changedAt[n.GetName()] = v.header.GetIndex()
		v.census.count(n)
	}
	v.compareRates()
	for j := range v.jobs.all() {
		v.indexJob(j)
	}
	for e := range v.elements.all() {
		v.requeued.include(keyOf(e), e.GetState() == schedv1.JobState_JOB_STATE_QUEUED)
		if active(e) != nil {
			v.book(e)
		}
	}
	for id := range v.open.all() {
		v.requeue(v.jobs.get(id))
	}
	for entry := range v.audit.all() {
		kind := auditKind(entry)
		v.auditTrail[kind] = append(v.auditTrail[kind], entry.GetSerial())
	}
}

func (v *View) indexJob(j *statepb.Job) {
	if j.GetIdempotencyKey() != "" {
		v.submitted[submitKey{j.GetOwner(), j.GetIdempotencyKey()}] = j.GetId()
	}
	if hasEnded(j) {
		v.ended.include(endedKey{j.GetEndedAt(), j.GetId()}, true)
		return
	}
	v.open.include(j.GetId(), true)
	v.openCount[j.GetOwner()]++
	v.addDemand(j)
	for _, d := range j.GetWaitsFor() {
		v.dependents[d.GetJob()] = append(v.dependents[d.GetJob()], j.GetId())
	}
}

// startable yields the elements that may be placed, restarts first.
func (v *View) startable(j *statepb.Job) iter.Seq[place.Element] {
	return func(yield func(place.Element) bool) {
		room := freeSlots(j)
		for key := range v.requeued.from(elementKey{job: j.GetId()}) {
			if key.job != j.GetId() || room == 0 {
				break
			}
			if room--; !yield(place.Element{Position: key.position, NotBefore: timeOf(v.elements.get(key).GetNotBefore())}) {
				return
			}
		}
		for position, end := j.GetNextPosition(), size(j); position < end && room > 0; position++ {
			if v.elements.get(elementKey{j.GetId(), position}) != nil {
				continue
			}
			if room--; !yield(place.Element{Position: position}) {
				return
			}
		}
	}
}

// freeSlots is how many more of the job's elements may run now.
func freeSlots(j *statepb.Job) uint32 {
	if j.GetHeld() || len(j.GetWaitsFor()) > 0 || j.GetClosed() != nil {
		return 0
	}
	return cmp.Or(j.GetSpec().GetArray().GetLimit(), size(j)) - j.GetActive()
}

// elementsOf yields the job's elements that have a record, from a position on.
func (v *View) elementsOf(job uint64, first uint32) iter.Seq[*statepb.Element] {
	return func(yield func(*statepb.Element) bool) {
		for e := range v.elements.from(elementKey{job, first}) {
			if e.GetJob() != job || !yield(e) {
				return
			}
		}
	}
}

// find resolves a reference. The position is 0 for a plain job and for a whole array.
func (v *View) find(ref *schedv1.JobRef) (*statepb.Job, uint32, error) {
	j := v.jobs.get(ref.GetId())
	switch {
	case j == nil && ref.GetId() > 0 && ref.GetId() <= v.header.GetLastJob():
		return nil, 0, refuse(ErrNotFound, "job %d is no longer kept", ref.GetId())
	case j == nil:
		return nil, 0, refuse(ErrNotFound, "there is no job %d", ref.GetId())
	case ref.ArrayIndex == nil:
		return j, 0, nil
	}
	position, found := jobspec.ArrayPosition(j.GetSpec().GetArray(), ref.GetArrayIndex())
	if !found {
		return nil, 0, refuse(ErrNotFound, "job %d has no element %d", ref.GetId(), ref.GetArrayIndex())
	}
	return j, uint32(position), nil
}

// Version names this state among all that the cluster has had.
func (v *View) Version() *wire.Version {
	return &wire.Version{Epoch: v.header.GetEpoch(), Index: v.header.GetIndex()}
}

// Founded reports whether the cluster has its first admin and its settings.
func (v *View) Founded() bool { return v.header.GetEpoch() > 0 }

// Settings gives the cluster's settings, with every field set.
func (v *View) Settings() *schedv1.Settings { return v.header.GetSettings() }

// Token finds a token by its id, or returns nil.
func (v *View) Token(id string) *statepb.Token { return v.tokens.get(id) }

// Tokens lists the tokens, without their hashes.
func (v *View) Tokens() (tokens []*schedv1.Token) {
	for t := range v.tokens.all() {
		tokens = append(tokens, t.GetDetails())
	}
	slices.SortStableFunc(tokens, func(a, b *schedv1.Token) int { return a.GetCreatedAt().AsTime().Compare(b.GetCreatedAt().AsTime()) })
	return tokens
}

// Member finds a server by its name, or returns nil.
func (v *View) Member(name string) *statepb.Member { return v.members.get(name) }

// Servers lists the members' addresses, by name.
func (v *View) Servers() (servers []*wire.Server) {
	for m := range v.members.all() {
		servers = append(servers, m.GetServer())
	}
	return servers
}

// Audit lists up to limit entries past a serial number.
func (v *View) Audit(after uint64, limit int) (entries []*schedv1.AuditEntry) {
	for entry := range v.audit.from(after + 1) {
		if entries = append(entries, entry); len(entries) == limit {
			break
		}
	}
	return entries
}
