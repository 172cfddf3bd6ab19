package state

import (
	"fmt"
	"slices"
	"time"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// Submitted finds the job that an owner's idempotency key made, or returns 0.
func (v *View) Submitted(owner, key string) uint64 { return v.submitted[submitKey{owner, key}] }

func (t *transition) submit(s *statepb.Submit) (uint64, error) {
	// Its placements were counted against other jobs, so try those again if it uses none.
	planned := len(s.GetPlacements()) > 0
	if id := t.Submitted(s.GetOwner(), s.GetIdempotencyKey()); id != 0 {
		t.replan = t.replan || planned
		return id, nil
	}
	if err := t.checkSubmit(s); err != nil {
		t.replan = t.replan || planned
		return 0, err
	}
	t.header.LastJob++
	j := &statepb.Job{
		Id: t.header.GetLastJob(), Owner: s.GetOwner(), IdempotencyKey: s.GetIdempotencyKey(),
		Spec: s.GetSpec(), SubmittedAt: t.now, Held: s.GetSpec().GetHold(), WaitsFor: slices.Clone(s.GetSpec().GetAfter()),
		TypicalRun: int64(t.cluster.TypicalRun()),
	}
	t.jobs.put(j.GetId(), j)
	t.record("job %d: submitted", j.GetId())
	unmet := t.pruneDependencies(j)
	t.indexJob(j)
	shape := t.demand.of(j.GetId()).Shape
	if unmet != nil {
		t.close(j, unmet)
	}
	t.touchJob(j)
	for _, p := range s.GetPlacements() {
		_ = t.place(j.GetId(), p) // the job then waits for the next round
	}
	t.cluster.Learn(shape, int(size(j)))
	t.replan = t.replan || len(s.GetSpec().GetAfter()) > 0
	return j.GetId(), nil
}

func (v *View) checkSubmit(s *statepb.Submit) error {
	if limit := v.Settings().GetJobsPerUser(); v.openCount[s.GetOwner()] >= limit {
		return refuse(ErrLimit, "%s has %d jobs that have not ended, which is the cluster's limit; wait, or submit them as an array", s.GetOwner(), limit)
	}
	for _, d := range s.GetSpec().GetAfter() {
		if _, _, err := v.find(&schedv1.JobRef{Id: d.GetJob()}); err != nil {
			return fmt.Errorf("after: %w", err)
		}
	}
	return nil
}

// touchJob follows every change of a job or of one of its elements.
func (t *transition) touchJob(j *statepb.Job) {
	if !hasEnded(j) && j.GetSucceeded()+j.GetFailed()+j.GetCancelled() == size(j) {
		j.EndedAt = t.now
		t.open.include(j.GetId(), false)
		t.ended.include(endedKey{j.GetEndedAt(), j.GetId()}, true)
		if t.openCount[j.GetOwner()]--; t.openCount[j.GetOwner()] == 0 {
			delete(t.openCount, j.GetOwner())
		}
		t.dropDemand(j.GetId())
		t.justEnded = append(t.justEnded, j.GetId())
	}
	if !t.waits(j) {
		j.Claims = 0
	}
	if !hasEnded(j) {
		t.requeue(j)
	}
	t.changedJobs = append(t.changedJobs, j.GetId())
}

// pruneDependencies drops those that have ended, and says why if one of them can never be met.
func (t *transition) pruneDependencies(j *statepb.Job) (unmet *schedv1.Failure) {
	j.WaitsFor = slices.DeleteFunc(j.WaitsFor, func(d *schedv1.Dependency) bool {
		other := t.jobs.get(d.GetJob())
		if !hasEnded(other) {
			return false
		}
		succeeded := finalState(other) == schedv1.JobState_JOB_STATE_SUCCEEDED
		switch {
		case unmet != nil:
		case d.GetWhen() == "succeeded" && !succeeded:
			unmet = &schedv1.Failure{Cause: schedv1.Cause_CAUSE_DEPENDENCY, Message: fmt.Sprintf("job %d had to succeed first, and did not", d.GetJob())}
		case d.GetWhen() == "failed" && succeeded:
			unmet = &schedv1.Failure{Cause: schedv1.Cause_CAUSE_DEPENDENCY, Message: fmt.Sprintf("job %d had to fail first, and succeeded", d.GetJob())}
		}
		return true
	})
	return unmet
}

// tellDependents works through a list, since a chain of jobs may be too long to recurse over.
func (t *transition) tellDependents() {
	for len(t.justEnded) > 0 {
		ended := t.justEnded[0]
		t.justEnded = t.justEnded[1:]
		for _, id := range t.dependents[ended] {
			if !t.open.Has(id) {
				continue
			}
			j := t.jobs.edit(id)
			if unmet := t.pruneDependencies(j); unmet != nil {
				t.close(j, unmet)
			}
			t.touchJob(j)
			t.replan = true
		}
		delete(t.dependents, ended)
	}
}

func (t *transition) cancel(ref *schedv1.JobRef) error {
	j, position, err := t.find(ref)
	if err != nil || hasEnded(j) || j.GetClosed() != nil {
		return err
	}
	j = t.jobs.edit(j.GetId())
	why := &schedv1.Failure{Cause: schedv1.Cause_CAUSE_CANCELLED, Message: "cancelled by " + t.actor}
	if ref.ArrayIndex == nil {
		t.close(j, why)
	} else {
		t.cancelElement(j, t.editElement(j, position), why)
	}
	t.touchJob(j)
	t.record("job %s: cancelled", jobspec.FormatRef(ref))
	return nil
}

// close cancels all that is left of a job.
func (t *transition) close(j *statepb.Job, why *schedv1.Failure) {
	j.Closed, j.WaitsFor = why, nil
	recorded := slices.Collect(t.elementsOf(j.GetId(), 0))
	j.Cancelled += size(j) - uint32(len(recorded))
	for _, e := range recorded {
		if !Final(e.GetState()) {
			t.cancelElement(j, t.elements.edit(keyOf(e)), why)
		}
	}
	t.replan = true
}

func (t *transition) cancelElement(j *statepb.Job, e *statepb.Element, why *schedv1.Failure) {
	if Final(e.GetState()) || e.GetCancellation() != nil {
		return
	}
	e.Cancellation = why
	if active(e) != nil {
		t.settle(j, e)
	} else {
		t.endElement(j, e, schedv1.JobState_JOB_STATE_CANCELLED)
	}
}

// editElement gives an element its record, if it has none yet.
func (t *transition) editElement(j *statepb.Job, position uint32) *statepb.Element {
	key := elementKey{j.GetId(), position}
	if t.elements.get(key) == nil {
		t.elements.put(key, &statepb.Element{Job: key.job, Position: position, State: schedv1.JobState_JOB_STATE_QUEUED})
		t.requeued.include(key, true)
		for t.elements.get(elementKey{key.job, j.GetNextPosition()}) != nil {
			j.NextPosition++
		}
	}
	return t.elements.edit(key)
}

func (t *transition) endElement(j *statepb.Job, e *statepb.Element, final schedv1.JobState) {
	e.State, e.EndedAt = final, t.now
	t.requeued.include(keyOf(e), false)
	t.replan = true
	if final == schedv1.JobState_JOB_STATE_SUCCEEDED {
		j.Succeeded++
		e.Checkpoint, e.CheckpointAt = nil, 0
		return
	}
	// A failure says more than an earlier cancellation.
	if failed := final == schedv1.JobState_JOB_STATE_FAILED; j.FirstUnsuccessful == nil || failed && j.GetFailed() == 0 {
		j.FirstUnsuccessful = new(e.GetPosition())
	}
	if final == schedv1.JobState_JOB_STATE_FAILED {
		j.Failed++
	} else {
		j.Cancelled++
	}
}

func (t *transition) hold(id uint64, hold bool) error {
	j, _, err := t.find(&schedv1.JobRef{Id: id})
	switch {
	case err != nil || j.GetHeld() == hold:
		return err
	case hasEnded(j):
		return refuse(ErrConflict, "job %d has ended", id)
	}
	j = t.jobs.edit(id)
	j.Held, t.replan = hold, true
	t.touchJob(j)
	if hold {
		t.record("job %d: held", id)
	} else {
		t.record("job %d: released", id)
	}
	return nil
}

// minRetention keeps a job long enough for its client to read the result, and to repeat its submit.
const minRetention = 10 * time.Second

// Expirable lists up to limit ended jobs that the retention settings no longer keep.
func (v *View) Expirable(now time.Time, limit int) (ids []uint64) {
	excess := v.ended.Len() - int(v.Settings().GetRetainedJobs())
	for key := range v.ended.all() {
		age := now.Sub(timeOf(key.at))
		if len(ids) == limit || age < minRetention || len(ids) >= excess && age < v.Settings().GetRetention().AsDuration() {
			break
		}
		ids = append(ids, key.job)
	}
	return ids
}

func (t *transition) expire(ids []uint64) {
	for _, id := range ids {
		j := t.jobs.get(id)
		if !hasEnded(j) {
			continue
		}
		for _, e := range slices.Collect(t.elementsOf(id, 0)) {
			t.elements.remove(keyOf(e))
		}
		t.jobs.remove(id)
		t.ended.include(endedKey{j.GetEndedAt(), id}, false)
		delete(t.submitted, submitKey{j.GetOwner(), j.GetIdempotencyKey()})
	}
}
