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
func tellToStop(top proc.ID, sig syscall.Signal) []proc.ID {
	passed, programs := recipients(top, sig)
	told := append(passed, programs...)
	signalAll(told, sig)
	for _, id := range told {
		if p, _ := proc.Find(id.PID); p.Paused {
			id.Signal(syscall.SIGCONT)
		}
	}
	return told
}

// warn signals the programs that a process stands for, and spares the shells, which would die of it.
func warn(top proc.ID, sig syscall.Signal) {
	_, programs := recipients(top, sig)
	signalAll(programs, sig)
}

func signalAll(ids []proc.ID, sig syscall.Signal) {
	for _, id := range ids {
		id.Signal(sig)
	}
}

// recipients descends through the shells that would not pass a signal on, and no further: a
// program knows best when its own workers should hear.
func recipients(top proc.ID, sig syscall.Signal) (passed, programs []proc.ID) {
	if !deafShell(top, sig) {
		return nil, []proc.ID{top}
	}
	passed = []proc.ID{top}
	for _, child := range proc.LiveChildren(top.PID) {
		// The tee in "train | tee log" must live to carry what train still has to say.
		if input := child.Input(); strings.HasPrefix(input, "pipe:") && input != top.Input() && !child.Catches(sig) {
			continue
		}
		moreShells, morePrograms := recipients(child.ID, sig)
		passed, programs = append(passed, moreShells...), append(programs, morePrograms...)
	}
	return passed, programs
}

func deafShell(id proc.ID, sig syscall.Signal) bool {
	name := strings.TrimPrefix(filepath.Base(id.Program()), "-") // as a login shell is named
	// Shells always catch SIGINT, and count on a terminal to have sent it to their children.
	return slices.Contains(shells, name) && (sig == syscall.SIGINT || !id.Catches(sig))
}
