package attempt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	hookTimeout = 5 * time.Minute
	// A hook may start a daemon, which keeps its output open.
	hookOutputPatience = 100 * time.Millisecond
	hookOutputBytes    = 512
)

// runHook runs one of the operator's programs, as the agent and with none of the job's own variables.
func (a *Attempt) runHook(ctx context.Context, kind, program string) error {
	if program == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	var output lastBytes
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(append(os.Environ(), a.identity()...),
		"SCHED_JOB_USER="+a.order.GetOwner(), "SCHED_JOB_DEVICES="+strings.Join(a.order.GetDevices(), ","))
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", &output, &output, hookOutputPatience
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err := cmd.Run()
	switch said := strings.TrimSpace(string(output)); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("it ran for more than %v", hookTimeout)
	case said != "":
		err = fmt.Errorf("%w: %s", err, said)
	}
	return fmt.Errorf("the %s %s failed for job %d: %w", kind, program, a.id.GetJob(), err)
}

// lastBytes keeps the end of what is written to it.
type lastBytes []byte

func (l *lastBytes) Write(p []byte) (int, error) {
	*l = append(*l, p...)
	*l = (*l)[max(len(*l)-hookOutputBytes, 0):]
	return len(p), nil
}
