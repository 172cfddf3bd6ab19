package state

import (
	"slices"
	"time"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	// An attempt that fails sooner than this makes the next one wait longer.
	quickFailure = 5 * time.Minute
	maxBackoff   = 5 * time.Minute
	// A job that brings down every node that it touches must not go on for ever.
	maxFreeRestarts = 20
)

// place starts an attempt, if the leader's decision still holds.
func (t *transition) place(id uint64, p *statepb.Placement) error {
	if !t.placeable(id, p) {
		t.replan = true
		return refuse(ErrConflict, "the placement of job %d is out of date", id)
	}
	j := t.jobs.edit(id)
	e := t.editElement(j, p.GetPosition())
	retire(e)
	a := &statepb.Attempt{Number: uint32(len(e.GetAttempts())) + 1, Epoch: t.header.GetEpoch(), Phase: wire.Phase_PHASE_PREPARE, PlacedAt: t.now}
	if len(p.GetShares()) == 1 {
		a.Phase = wire.Phase_PHASE_START
	}
	for _, share := range p.GetShares() {
		node := share.GetNode()
		a.Shares = append(a.Shares, &statepb.Share{Node: node, Devices: share.GetDevices(), Address: t.nodes.get(node).GetInventory().GetAddress()})
		t.touchNode(node)
	}
	e.Attempts, e.State, e.NotBefore = append(e.Attempts, a), schedv1.JobState_JOB_STATE_STARTING, 0
	t.requeued.include(keyOf(e), false)
	t.book(e)
	j.Active, j.Claims = j.GetActive()+1, max(j.GetClaims(), 1)-1
	t.touchJob(j)
	return nil
}

func (t *transition) placeable(id uint64, p *statepb.Placement) bool {
	j, key := t.jobs.get(id), elementKey{id, p.GetPosition()}
	if !t.open.Has(id) || freeSlots(j) == 0 || key.position >= size(j) {
		return false
	}
	if e := t.elements.get(key); e != nil && (!t.requeued.Has(key) || e.GetNotBefore() > t.now) {
		return false
	}
	return t.cluster.Takes(t.demand.of(id), heldShares(p.GetShares()), timeOf(t.now))
}

// report takes a node's word on its part in an attempt.
func (t *transition) report(node string, r *wire.Report) {
	merged, rank := t.merge(node, r)
	if merged == nil {
		return
	}
	key := elementKey{r.GetId().GetJob(), r.GetId().GetPosition()}
	j, e := t.jobs.edit(key.job), t.elements.edit(key)
	a := active(e)
	share := a.GetShares()[rank]
	if merged.GetDrain() != share.GetReport().GetDrain() && t.nodes.get(node).GetDrain() == "" {
		t.changeNode(node, func(n *statepb.Node) { n.Drain = merged.GetDrain() })
	}
	if merged.GetCheckpointNs() != share.GetReport().GetCheckpointNs() {
		e.Checkpoint, e.CheckpointAt = merged.GetCheckpoint(), t.now
	}
	share.Report = merged
	if merged.GetReleased() {
		t.cluster.Release(runOf(e), node, timeOf(t.now))
		if delete(t.booked[node], key); len(t.booked[node]) == 0 {
			delete(t.booked, node)
		}
		t.touchNode(node)
		t.replan = true
	}
	t.retireSteps(a, node, merged)
	t.settle(j, e)
	t.touchJob(j)
	if merged.GetReleased() {
		t.noteRelease(j, e, a, share)
	}
}

// settle moves an active attempt on, as far as its nodes' reports allow.
func (t *transition) settle(j *statepb.Job, e *statepb.Element) {
	a := active(e)
	every := func(holds func(*wire.Report) bool) bool {
		return !slices.ContainsFunc(a.GetShares(), func(s *statepb.Share) bool { return !holds(s.GetReport()) })
	}
	a.Failure = diagnose(j.GetSpec(), e)
	switch {
	case a.GetFailure() != nil:
		t.enter(a, wire.Phase_PHASE_STOP)
	case a.GetPhase() == wire.Phase_PHASE_PREPARE && every((*wire.Report).GetPrepared):
		t.enter(a, wire.Phase_PHASE_START)
	}
	if a.GetLeavingAt() == 0 && (a.GetFailure() != nil || tasksEnded(j.GetSpec(), a)) {
		a.LeavingAt = t.now
		t.cluster.Stop(runOf(e), timeOf(t.now))
	}
	if a.GetStartedAt() == 0 && every(hasStarted) {
		a.StartedAt, e.State = t.now, schedv1.JobState_JOB_STATE_RUNNING
		if j.GetStartedAt() == 0 {
			j.StartedAt = t.now
		}
	}
	if every((*wire.Report).GetReleased) {
		t.endAttempt(j, e)
	}
}

func hasStarted(r *wire.Report) bool {
	return slices.ContainsFunc(r.GetTasks(), func(task *wire.TaskReport) bool { return task.GetStartedNs() != 0 })
}

func (t *transition) enter(a *statepb.Attempt, phase wire.Phase) {
	if a.GetPhase() == phase {
		return
	}
	a.Phase = phase
	for _, share := range a.GetShares() {
		if !share.GetReport().GetReleased() {
			t.touchNode(share.GetNode())
		}
	}
}

// endAttempt ends the element, or queues it again. It keeps its place, since the queue goes by when the job was submitted.
func (t *transition) endAttempt(j *statepb.Job, e *statepb.Element) {
	a, spec := active(e), j.GetSpec()
	a.EndedAt, a.Steps = t.now, nil
	j.Active--
	restartable := !spec.GetNoRestart() && !spec.GetInteractive()
	switch cause := a.GetFailure().GetCause(); {
	case a.GetFailure() == nil:
		t.endElement(j, e, schedv1.JobState_JOB_STATE_SUCCEEDED)
	case e.GetCancellation() != nil:
		t.endElement(j, e, schedv1.JobState_JOB_STATE_CANCELLED)
	case restartable && notTheJobsFault(cause) && freeRestartsInARow(e) <= maxFreeRestarts:
		t.restart(e, cause == schedv1.Cause_CAUSE_NODE_UNFIT)
	case restartable && cause != schedv1.Cause_CAUSE_SETUP && e.GetRetriesUsed() < spec.GetRetries():
		e.RetriesUsed++
		t.restart(e, true)
	default:
		t.endElement(j, e, schedv1.JobState_JOB_STATE_FAILED)
	}
}

func (t *transition) restart(e *statepb.Element, backOff bool) {
	if !wasQuick(latest(e)) {
		e.QuickFailures = 0
	}
	if backOff {
		if earlier := e.GetQuickFailures(); earlier > 0 {
			e.NotBefore = t.now + int64(min(time.Second<<min(earlier, 16), maxBackoff))
		}
		e.QuickFailures++
	}
	e.State = schedv1.JobState_JOB_STATE_QUEUED
	t.requeued.include(keyOf(e), true)
	t.replan = true
}

func wasQuick(a *statepb.Attempt) bool {
	return time.Duration(a.GetEndedAt()-a.GetPlacedAt()) < quickFailure
}

func notTheJobsFault(c schedv1.Cause) bool {
	return c == schedv1.Cause_CAUSE_NODE_LOST || c == schedv1.Cause_CAUSE_NODE_UNFIT || c == schedv1.Cause_CAUSE_PREEMPTED
}

func freeRestartsInARow(e *statepb.Element) (count int) {
	for _, a := range slices.Backward(e.GetAttempts()) {
		if !notTheJobsFault(a.GetFailure().GetCause()) || !wasQuick(a) {
			break
		}
		count++
	}
	return count
}
