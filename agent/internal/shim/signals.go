package shim

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sched/sched/agent/internal/proc"
)

var shells = []string{"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh", "csh", "tcsh", "fish"}

// tellToStop signals the programs that a process stands for, and returns all that it signalled.
// The shells above them get the signal too, and first, or a script would go on to its next line.
func (s Spec) tellToStop(top proc.ID) []proc.ID {
	passed, programs := s.recipients(top, s.StopSignal)
	told := append(passed, programs...)
	signalAll(told, s.StopSignal)
	for _, id := range told {
		if p, _ := proc.Find(id.PID); p.Paused {
			id.Signal(syscall.SIGCONT)
		}
	}
	return told
}

// warn signals the programs that a process stands for, and spares the shells, which would die of it.
func (s Spec) warn(top proc.ID) {
	_, programs := s.recipients(top, s.WarnSignal)
	signalAll(programs, s.WarnSignal)
}

func signalAll(ids []proc.ID, sig syscall.Signal) {
	for _, id := range ids {
		id.Signal(sig)
	}
}

// recipients descends through launchers, and the shells that would not pass a signal on, and no
// further: any other program knows best when its own workers should hear.
func (s Spec) recipients(top proc.ID, sig syscall.Signal) (passed, programs []proc.ID) {
	var below []proc.Process
	if deafShell(top, sig) {
		// The tee in "train | tee log" must live to carry what train still has to say.
		passed, below = []proc.ID{top}, slices.DeleteFunc(proc.LiveChildren(top.PID), func(child proc.Process) bool {
			input := child.Input()
			return strings.HasPrefix(input, "pipe:") && input != top.Input() && !child.Catches(sig)
		})
	} else if below = s.workers(top); len(below) == 0 {
		return nil, []proc.ID{top}
	}
	for _, child := range below {
		moreShells, morePrograms := s.recipients(child.ID, sig)
		passed, programs = append(passed, moreShells...), append(programs, morePrograms...)
	}
	return passed, programs
}

// workers is empty unless the process is a launcher. One that got a signal itself would take a
// warning for a stop, and kill its workers after a time of its own.
func (s Spec) workers(launcher proc.ID) []proc.Process {
	if s.WorkerVariable == "" || launcher.HasVariable(s.WorkerVariable) {
		return nil
	}
	return slices.DeleteFunc(proc.LiveChildren(launcher.PID), func(child proc.Process) bool { return !child.HasVariable(s.WorkerVariable) })
}

func deafShell(id proc.ID, sig syscall.Signal) bool {
	name := strings.TrimPrefix(filepath.Base(id.Program()), "-") // as a login shell is named
	// Shells always catch SIGINT, and count on a terminal to have sent it to their children.
	return slices.Contains(shells, name) && (sig == syscall.SIGINT || !id.Catches(sig))
}
