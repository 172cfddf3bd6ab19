// Package hook runs the operator's own programs, as the agent.
package hook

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
	timeout = 5 * time.Minute
	// A hook may start a daemon, which keeps its output open.
	outputPatience = 100 * time.Millisecond
	outputBytes    = 64 << 10
	quotedBytes    = 512
)

// Run gives the end of the program's output. So does its error.
func Run(ctx context.Context, program string, env ...string) (output string, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var last lastBytes
	cmd := exec.CommandContext(ctx, program)
	cmd.Env = append(os.Environ(), env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", &last, &last, outputPatience
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	err = cmd.Run()
	switch said := strings.TrimSpace(string(last[max(len(last)-quotedBytes, 0):])); {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		err = nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("it ran for more than %v", timeout)
	case said != "":
		err = fmt.Errorf("%w: %s", err, said)
	}
	return string(last), err
}

// lastBytes keeps the end of what is written to it.
type lastBytes []byte

func (l *lastBytes) Write(p []byte) (int, error) {
	*l = append(*l, p...)
	*l = (*l)[max(len(*l)-outputBytes, 0):]
	return len(p), nil
}
