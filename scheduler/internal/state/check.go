package state

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// Check audits the records against each other and against the indexes, and reports every breach.
func (v *View) Check() error {
	defer v.consult()()
	a := &audit{View: v, queues: map[string]int64{}, cards: map[[2]string]int64{}, cpus: map[string]int64{}}
	for j := range v.jobs.all() {
		a.job(j)
	}
	for card, milli := range a.cards {
		a.expect(milli <= place.WholeCard, "card %s of node %s is booked %d thousandths", card[1], card[0], milli)
	}
	indexed := 0
	for _, h := range v.cluster.Nodes() {
		indexed += len(v.booked[h.Name])
		a.expect(h.CPUMilli-h.Free().CPUMilli == a.cpus[h.Name], "node %s: its CPUs in use do not add up", h.Name)
		for i, d := range h.Devices {
			a.expect(place.WholeCard-h.Free().Cards[i] == a.cards[[2]string{h.Name, d.ID}], "card %s of node %s: its use does not add up", d.ID, h.Name)
		}
	}
	for name, load := range v.cluster.Loads() {
		a.expect(load.Milli == a.queues[name], "queue %s: its use does not add up", name)
	}
	a.expect(indexed == a.shares, "%d shares are held, and %d are indexed", a.shares, indexed)
	return errors.Join(a.breaches...)
}

type audit struct {
	*View
	cards    map[[2]string]int64
	cpus     map[string]int64
	queues   map[string]int64
	shares   int
	breaches []error
}

func (a *audit) expect(holds bool, format string, args ...any) {
	if !holds {
		a.breaches = append(a.breaches, fmt.Errorf(format, args...))
	}
}

func (a *audit) job(j *statepb.Job) {
	id, count, recorded := j.GetId(), map[schedv1.JobState]uint32{}, uint32(0)
	for e := range a.elementsOf(id, 0) {
		count[e.GetState()]++
		recorded++
		a.element(j, e)
	}
	if j.GetClosed() != nil {
		count[schedv1.JobState_JOB_STATE_CANCELLED] += size(j) - recorded
	}
	a.expect(j.GetActive() == count[schedv1.JobState_JOB_STATE_STARTING]+count[schedv1.JobState_JOB_STATE_RUNNING] &&
		j.GetSucceeded() == count[schedv1.JobState_JOB_STATE_SUCCEEDED] && j.GetFailed() == count[schedv1.JobState_JOB_STATE_FAILED] &&
		j.GetCancelled() == count[schedv1.JobState_JOB_STATE_CANCELLED], "job %d: its counts are not those of its elements", id)
	limit := j.GetSpec().GetArray().GetLimit()
	a.expect(limit == 0 || j.GetActive() <= limit, "job %d: more elements run than its array allows", id)
	a.expect(hasEnded(j) == (j.GetSucceeded()+j.GetFailed()+j.GetCancelled() == size(j)), "job %d: it has not ended with its elements", id)
	a.expect(hasEnded(j) != a.open.Has(id), "job %d: the index of open jobs is wrong", id)
	startable := len(slices.Collect(a.startable(j))) > 0
	a.expect(startable == (!hasEnded(j) && a.demand.of(id).Waits()), "job %d: the queue is wrong", id)
}

func (a *audit) element(j *statepb.Job, e *statepb.Element) {
	name, attempt := fmt.Sprintf("job %d, position %d", j.GetId(), e.GetPosition()), active(e)
	queued := e.GetState() == schedv1.JobState_JOB_STATE_QUEUED
	a.expect((attempt == nil) == (queued || Final(e.GetState())), "%s: it is %s, with or without an allocation", name, e.GetState())
	a.expect(queued == a.requeued.Has(keyOf(e)), "%s: the index of restarts is wrong", name)
	if attempt == nil {
		return
	}
	shape, nodes := place.ShapeOf(j.GetOwner(), j.GetSpec()), map[string]bool{}
	for _, share := range attempt.GetShares() {
		nodes[share.GetNode()] = true
		a.expect(len(share.GetDevices()) == shape.Cards, "%s: it has %d cards on %s", name, len(share.GetDevices()), share.GetNode())
		if share.GetReport().GetReleased() {
			continue
		}
		a.shares++
		a.expect(!a.nodes.get(share.GetNode()).GetDown(), "%s: it holds a share of %s, which is down", name, share.GetNode())
		a.cpus[share.GetNode()] += shape.CPUMilli
		for _, device := range share.GetDevices() {
			a.cards[[2]string{share.GetNode(), device}] += shape.CardMilli
			a.queues[j.GetSpec().GetQueue()] += shape.CardMilli
		}
	}
	a.expect(shape.MinNodes <= len(nodes) && len(nodes) <= shape.MaxNodes && len(nodes) == len(attempt.GetShares()), "%s: its gang is not whole", name)
}
