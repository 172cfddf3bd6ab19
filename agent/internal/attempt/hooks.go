package attempt

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/agent/internal/hook"
	"github.com/sched/sched/internal/wire"
)

// runHook runs one of the operator's programs, with none of the job's own variables.
func (a *Attempt) runHook(ctx context.Context, kind, program string) error {
	if program == "" {
		return nil
	}
	env := append(a.identity(), "SCHED_JOB_USER="+a.order.GetOwner(), "SCHED_JOB_DEVICES="+strings.Join(a.order.GetDevices(), ","))
	if _, err := hook.Run(ctx, program, env...); err != nil {
		return fmt.Errorf("the %s %s failed for job %d: %w", kind, program, a.id.GetJob(), err)
	}
	return nil
}

// examineDevices has the job's devices checked before the release, if a backend suspects them.
// The cluster then knows whether the failure was the job's own by the time that the attempt ends.
func (a *Attempt) examineDevices() {
	i := slices.IndexFunc(a.report.GetTasks(), func(t *wire.TaskReport) bool { return t.GetSuspicion() != "" })
	if i >= 0 && len(a.order.GetDevices()) > 0 {
		a.log.Warn("checking a failed job's devices", "because", a.report.GetTasks()[i].GetSuspicion())
		a.node.Examine(a.wanted, a.id, a.order.GetDevices())
	}
}
