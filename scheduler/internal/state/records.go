package state

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// Final reports whether a job in this state has ended.
func Final(s schedv1.JobState) bool { return s >= schedv1.JobState_JOB_STATE_SUCCEEDED }

func hasEnded(j *statepb.Job) bool { return j.GetEndedAt() != 0 }

func isArray(j *statepb.Job) bool { return j.GetSpec().GetArray() != nil }

func size(j *statepb.Job) uint32 { return uint32(jobspec.ArraySize(j.GetSpec().GetArray())) }

func arrayIndex(j *statepb.Job, position uint32) *uint32 {
	if !isArray(j) {
		return nil
	}
	return new(jobspec.ArrayIndex(j.GetSpec().GetArray(), int(position)))
}

// finalState is how a job that has ended did so.
func finalState(j *statepb.Job) schedv1.JobState {
	switch {
	case j.GetFailed()+j.GetCancelled() == 0:
		return schedv1.JobState_JOB_STATE_SUCCEEDED
	case j.GetFailed() > 0 && j.GetClosed() == nil:
		return schedv1.JobState_JOB_STATE_FAILED
	}
	return schedv1.JobState_JOB_STATE_CANCELLED
}

// latest is the element's last attempt, or nil.
func latest(e *statepb.Element) *statepb.Attempt {
	if attempts := e.GetAttempts(); len(attempts) > 0 {
		return attempts[len(attempts)-1]
	}
	return nil
}

// active is the attempt that holds an allocation, or nil.
func active(e *statepb.Element) *statepb.Attempt {
	if a := latest(e); a.GetEndedAt() == 0 {
		return a
	}
	return nil
}

func attemptKey(e *statepb.Element, a *statepb.Attempt) wire.Key {
	return wire.Key{Job: e.GetJob(), Position: e.GetPosition(), Number: a.GetNumber(), Epoch: a.GetEpoch()}
}

func ranksPerNode(spec *schedv1.JobSpec) uint32 {
	if spec.GetPerGpu() {
		return spec.GetGpuMilli() / place.WholeCard
	}
	return 1
}

func taskOf(report *wire.Report, step, rank uint32) *wire.TaskReport {
	for _, task := range report.GetTasks() {
		if task.GetStep() == step && task.GetRank() == rank {
			return task
		}
	}
	return nil
}

func timeOf(ns int64) time.Time {
	if ns == 0 {
		return time.Time{}
	}
	return time.Unix(0, ns)
}

func stamp(ns int64) *timestamppb.Timestamp {
	if ns == 0 {
		return nil
	}
	return timestamppb.New(time.Unix(0, ns))
}
