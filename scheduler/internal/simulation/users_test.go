package simulation

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// users submit jobs until each is acknowledged, and cancel some.
type users struct {
	*world
	wanted       int
	acknowledged map[string]uint64 // by the job's name
	ids          []uint64
}

func newUsers(w *world) *users {
	u := &users{world: w, wanted: 3 + w.IntN(12), acknowledged: map[string]uint64{}}
	for i := range u.wanted {
		w.after(w.upTo(stormLasts), func() { u.submit(u.invent(fmt.Sprintf("job-%d", i)), true) })
	}
	return u
}

// invent makes a job that the hosts can run.
func (u *users) invent(name string) *schedv1.JobSpec {
	spec := &schedv1.JobSpec{
		Name: name, Command: []string{"work"}, Nodes: uint32(1 + u.IntN(len(u.hosts))), Priority: u.Int32N(3),
		Fence: u.chance(0.5), Retries: u.Uint32N(3), GpuMilli: []uint32{0, 300, 500, 1000, 1000}[u.IntN(5)],
	}
	if most := slices.MaxFunc(u.hosts, func(a, b *host) int { return a.cards - b.cards }).cards; u.chance(0.2) {
		spec.Nodes, spec.GpuMilli = 1, uint32(most)*1000
	}
	if u.chance(0.7) {
		spec.Queue = queues[u.IntN(len(queues))].GetName()
	}
	if u.chance(0.3) { // so that others can be backfilled around it
		spec.TimeLimit = durationpb.New(5*grace + u.upTo(5*grace))
	}
	if u.chance(0.2) {
		spec.MinNodes = 1
	}
	if u.chance(0.2) {
		spec.Array = &schedv1.Array{Ranges: []*schedv1.IndexRange{{Last: u.Uint32N(4)}}, Limit: u.Uint32N(3)}
	}
	if len(u.ids) > 0 && u.chance(0.2) {
		spec.After = []*schedv1.Dependency{{Job: u.ids[u.IntN(len(u.ids))], When: []string{"succeeded", "failed", "ended"}[u.IntN(3)]}}
	}
	u.must(jobspec.Complete(spec))
	return spec
}

func (u *users) submit(spec *schedv1.JobSpec, first bool) {
	name := spec.GetName()
	if u.acknowledged[name] != 0 {
		return
	} else if !first {
		u.note("repeated submit", name)
	}
	u.after(time.Second, func() { u.submit(spec, false) })
	submit := &statepb.Submit{Owner: []string{"a", "b"}[len(name)%2], IdempotencyKey: name, Spec: proto.CloneOf(spec)}
	u.cluster.propose(&statepb.Command{Actor: "user", Command: &statepb.Command_Submit{Submit: submit}}, func(r state.Result) {
		u.must(r.Err)
		u.transmit(func() { u.acknowledge(spec, r.Job) })
	})
}

func (u *users) acknowledge(spec *schedv1.JobSpec, id uint64) {
	if known := u.acknowledged[spec.GetName()]; known != 0 {
		u.expect(known == id, "%s was acknowledged as %d and as %d", spec.GetName(), known, id)
		return
	}
	u.acknowledged[spec.GetName()], u.ids = id, append(u.ids, id)
	if ref := (&schedv1.JobRef{Id: id}); u.chance(0.15) {
		if spec.GetArray() != nil && u.chance(0.5) {
			ref.ArrayIndex = new(spec.GetArray().GetRanges()[0].GetLast())
		}
		u.after(u.upTo(2*grace), func() {
			u.cluster.propose(&statepb.Command{Actor: "user", Command: &statepb.Command_Cancel{Cancel: ref}}, func(r state.Result) { u.must(r.Err) })
		})
	}
}

func (u *users) settled() (settled bool) {
	settled = len(u.acknowledged) == u.wanted
	u.cluster.truth.Read(func(v *state.View) {
		v.List(0, false, "")(func(*schedv1.Job) bool { settled = false; return false })
	})
	return settled
}

func (u *users) checkEnd() {
	u.cluster.truth.Read(func(v *state.View) {
		jobs := slices.Collect(v.List(0, true, ""))
		u.expect(len(jobs) == u.wanted, "%d submits made %d jobs", u.wanted, len(jobs))
		for _, j := range jobs {
			u.expect(u.acknowledged[j.GetName()] == j.GetId(), "job %d is not the one that was acknowledged", j.GetId())
			u.expect(state.Final(j.GetState()), "job %d never ended: %v", j.GetId(), j)
			for position, e := range v.ListElements(j.GetId(), 0) {
				u.checkElement(position, e)
			}
		}
	})
}

func (u *users) checkElement(position uint32, e *schedv1.Job) {
	u.note(map[schedv1.JobState]string{
		schedv1.JobState_JOB_STATE_SUCCEEDED: "succeeded", schedv1.JobState_JOB_STATE_FAILED: "failed", schedv1.JobState_JOB_STATE_CANCELLED: "cancelled",
	}[e.GetState()], e.GetId())
	succeeded := e.GetState() == schedv1.JobState_JOB_STATE_SUCCEEDED
	u.expect(succeeded == (e.GetExitCode() == 0), "job %d is %v with exit code %d", e.GetId(), e.GetState(), e.GetExitCode())
	for _, task := range e.GetTasks() {
		key := wire.Key{Job: e.GetId(), Position: position, Number: e.GetAttempt(), Epoch: 1}
		u.expect(!succeeded || u.ledger.succeeded[part{key, task.GetRank()}], "job %d succeeded, but its rank %d did not", e.GetId(), task.GetRank())
	}
}

// part is one node's, by its rank.
type part struct {
	attempt wire.Key
	rank    uint32
}

// ledger is what really happened on the hosts, whatever the cluster believes.
type ledger struct {
	*world
	prepared, started, succeeded map[part]bool
}

// start checks that a task may start now.
func (l *ledger) start(h *host, t *task) {
	key, order := t.key, t.order
	if l.note("start", h.name, key); key.Number > 1 {
		l.note("restart")
	}
	l.expect(!l.started[part{key, order.GetNodeRank()}], "%s starts %v twice", h.name, key)
	l.started[part{key, order.GetNodeRank()}] = true
	for rank := range order.GetAddresses() {
		l.expect(l.prepared[part{key, uint32(rank)}], "%s starts %v before rank %d is prepared", h.name, key, rank)
	}
	l.cluster.truth.Read(func(v *state.View) {
		now, err := v.StateOf(&schedv1.JobRef{Id: key.Job, ArrayIndex: order.ArrayIndex})
		l.must(err)
		l.expect(now != schedv1.JobState_JOB_STATE_SUCCEEDED, "%s starts %v, whose result is committed", h.name, key)
	})
	for _, card := range order.GetDevices() {
		used := min(order.GetSpec().GetGpuMilli(), 1000)
		for _, other := range h.journal {
			if other.running && slices.Contains(other.order.GetDevices(), card) {
				used += min(other.order.GetSpec().GetGpuMilli(), 1000)
			}
		}
		l.expect(used <= 1000, "%s starts %v on card %s, which is in use", h.name, key, card)
	}
	for _, anywhere := range l.hosts {
		for _, other := range anywhere.journal {
			overlaps := other.running && other.key.Job == key.Job && other.key.Position == key.Position && other.key != key
			l.expect(!overlaps || !order.GetSpec().GetFence(), "the fenced %v starts while %v runs on %s", key, other.key, anywhere.name)
		}
	}
}
