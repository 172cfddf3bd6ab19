package state

import (
	"fmt"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// evict stops attempts for a waiting job or for maintenance, if the leader's decision still holds.
func (t *transition) evict(eviction *statepb.Eviction) error {
	t.replan = true
	if !t.stillHolds(eviction) {
		return refuse(ErrConflict, "the preemption is out of date")
	}
	why := &schedv1.Failure{Cause: schedv1.Cause_CAUSE_PREEMPTED, Message: "stopped for the maintenance " + eviction.GetMaintenance()}
	if eviction.GetMaintenance() == "" {
		j := t.jobs.edit(eviction.GetJob())
		j.Claims++
		t.touchJob(j)
		if why.Message = fmt.Sprintf("preempted by job %d, which has a higher priority", j.GetId()); eviction.GetReclaim() {
			why.Message = fmt.Sprintf("preempted by job %d, for the quota of the queue %s", j.GetId(), j.GetSpec().GetQueue())
		}
	}
	for _, id := range eviction.GetVictims() {
		j, e := t.jobs.edit(id.GetJob()), t.elements.edit(elementKey{id.GetJob(), id.GetPosition()})
		active(e).Failure = why
		t.settle(j, e)
		t.touchJob(j)
	}
	return nil
}

func (v *View) stillHolds(eviction *statepb.Eviction) bool {
	for _, id := range eviction.GetVictims() {
		e := v.elements.get(elementKey{id.GetJob(), id.GetPosition()})
		if a := active(e); a == nil || attemptKey(e, a) != id.Key() || a.GetLeavingAt() != 0 {
			return false
		}
	}
	if name := eviction.GetMaintenance(); name != "" {
		_, found := findNamed(v.header.GetMaintenance(), name)
		return found
	}
	return v.open.Has(eviction.GetJob()) && v.demand.of(eviction.GetJob()).Waits()
}

// tasksEnded reports whether all that is left of an attempt is to send its outputs.
func tasksEnded(spec *schedv1.JobSpec, a *statepb.Attempt) bool {
	for _, share := range a.GetShares() {
		ended := uint32(0)
		for _, task := range share.GetReport().GetTasks() {
			if task.GetStep() == 0 && task.GetEndedNs() != 0 {
				ended++
			}
		}
		if ended < ranksPerNode(spec) {
			return false
		}
	}
	return true
}
