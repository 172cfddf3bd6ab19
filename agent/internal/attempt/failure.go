package attempt

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/sched/sched/agent/internal/logs"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

const maxMessageBytes = 2 << 10

// nodeFault is an error for which the job is not to blame. Any other counts as CAUSE_SETUP.
type nodeFault struct {
	error
	cause schedv1.Cause
	drain bool // the next job would fare no better
}

func unfit(err error) error  { return nodeFault{err, schedv1.Cause_CAUSE_NODE_UNFIT, false} }
func broken(err error) error { return nodeFault{err, schedv1.Cause_CAUSE_NODE_UNFIT, true} }
func lost(err error) error   { return nodeFault{err, schedv1.Cause_CAUSE_NODE_LOST, false} }

// fail notes a failure that is no task's own. The first one stands.
func (a *Attempt) fail(err error) {
	a.log.Warn("a job fails on this node", "error", err)
	fault, ok := errors.AsType[nodeFault](err)
	if !ok {
		fault.cause = schedv1.Cause_CAUSE_SETUP
	}
	if fault.drain && a.report.GetDrain() == "" {
		a.report.Drain = clip(err.Error())
	}
	if a.report.GetFailure() == nil {
		a.report.Failure = &schedv1.Failure{Cause: fault.cause, Node: a.node.Name, Message: clip(fmt.Sprintf("on node %s: %v", a.node.Name, err))}
	}
}

// clip makes text fit for a report, which is bounded and must be UTF-8.
func clip(text string) string {
	if len(text) > maxMessageBytes {
		text = text[:maxMessageBytes] + "…"
	}
	return strings.ToValidUTF8(text, "?")
}

// failureOf explains a task's exit. It is nil if the task succeeded or was told to stop.
func (a *Attempt) failureOf(rank uint32, exit shim.Exit, collected *backendv1.CollectResponse) *schedv1.Failure {
	cause, what := schedv1.Cause_CAUSE_EXIT, fmt.Sprintf("exited with code %d", exit.Code)
	if exit.Signal != "" {
		what = "died of " + exit.Signal
	}
	switch {
	case exit.TimedOut:
		cause, what = schedv1.Cause_CAUSE_TIME_LIMIT, fmt.Sprintf("reached its time limit of %v", a.spec.GetTimeLimit().AsDuration())
	case exit.Stopped && a.going.Err() != nil:
		return nil
	case exit.Stopped:
		cause, what = schedv1.Cause_CAUSE_NODE_LOST, "was stopped when the node's agent shut down"
	case exit.Fenced:
		cause, what = schedv1.Cause_CAUSE_NODE_LOST, "was fenced, because the node was cut off from the cluster"
	case exit.Lost:
		cause, what = schedv1.Cause_CAUSE_NODE_LOST, "was lost: its host went down, or its shim was killed"
	case exit.OutOfMemory && a.spec.GetMemoryBytes() > 0:
		cause, what = schedv1.Cause_CAUSE_OUT_OF_MEMORY, "ran out of memory; the job's limit is "+jobspec.FormatBytes(a.spec.GetMemoryBytes())
	case exit.OutOfMemory:
		cause, what = schedv1.Cause_CAUSE_OUT_OF_MEMORY, "was killed because the host ran out of memory"
	case collected.GetFailure() != "":
		what, exit.Code = "failed: "+collected.GetFailure(), max(exit.Code, 1)
	case exit.Code == 0:
		return nil
	}
	return &schedv1.Failure{
		Cause: cause, Rank: &rank, Node: a.node.Name, ExitCode: int32(exit.Code), Signal: exit.Signal,
		Message:   clip(fmt.Sprintf("rank %d on node %s %s", rank, a.node.Name, what)),
		LastLines: logs.LastLines(cmp.Or(collected.GetLastLines(), string(logs.End(a.logPath(rank))))),
	}
}
