package shim

import (
	"os"
	"syscall"

	"github.com/sched/sched/agent/internal/proc"
)

const (
	// RuntimeVariable, in a task's environment, says that its command is a container runtime.
	RuntimeVariable = "SCHED_IMAGE_RUNTIME"
	// InsideImage is in the environment of the processes in the container, and not of the runtime's.
	InsideImage = "SCHED_IN_IMAGE=1"
)

// signalInImage signals the task's command where its runtime would not get the signal through.
// It returns whom it signalled; if nobody, the runtime should be signalled instead.
func signalInImage(spec Spec, sig syscall.Signal) []proc.ID {
	if spec.variable(RuntimeVariable) == "" {
		return nil
	}
	for _, p := range proc.Descendants(os.Getpid()) {
		if !p.HasVariable(InsideImage) {
			continue
		}
		// The shells are spared: the container, or its file system, would end with them.
		if _, programs := spec.recipients(p.ID, sig); len(programs) > 0 && programs[0] != p.ID {
			signalAll(programs, sig)
			return programs
		}
		// The kernel drops a signal that would kill the first process of a namespace.
		if p.LeadsNamespace() && !p.Catches(sig) && !p.Ignores(sig) {
			p.Signal(syscall.SIGKILL)
			return []proc.ID{p.ID}
		}
		break
	}
	return nil
}
