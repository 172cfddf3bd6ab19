package shim

import (
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/proc"
)

const (
	fastestPoll = 100 * time.Microsecond
	slowestPoll = 100 * time.Millisecond
	// A scan misses a process that is in the middle of an exec, or has just handed over to a child.
	cleanScans = 3
)

// slower spaces out the checks on processes that are stuck in the kernel, as they may be for long.
func slower(pause time.Duration) time.Duration {
	return min(max(pause+pause/4, fastestPoll), slowestPoll)
}

// killRemains kills what a dead shim left of its task, and waits until that has gone.
func killRemains(dir string, c claim) {
	if c.Mark == "" || c.Boot != BootID() {
		return
	}
	if c.Cgroup != "" {
		emptyGroup(c.Cgroup)
		_ = c.Cgroup.Remove() // or else it goes with the attempt's group
	}
	// Even with a cgroup: a container runtime may have moved processes out of it.
	main, _ := loadMain(dir)
	doomed := map[proc.ID]bool{main: true}
	for clean, pause := 0, fastestPoll; clean < cleanScans; pause = slower(pause) {
		findMarked(c.variable(), doomed)
		// A dying process loses its environment before it lets go of its cards, so it stays listed.
		maps.DeleteFunc(doomed, func(id proc.ID, _ bool) bool { return !id.Alive() })
		for id := range doomed {
			id.Signal(unix.SIGKILL)
		}
		if clean++; len(doomed) > 0 {
			clean = 0
		}
		time.Sleep(pause)
	}
}

// findMarked adds the processes that carry the variable, and those beneath any doomed one,
// which may have been started without it.
func findMarked(variable string, doomed map[proc.ID]bool) {
	for _, pid := range proc.All() {
		p, ok := proc.Find(pid)
		if !ok || !doomed[p.ID] && !p.HasVariable(variable) {
			continue
		}
		// Paused, it forks no more, and its children stay beneath it until they are listed.
		p.Signal(unix.SIGSTOP)
		doomed[p.ID] = true
		for _, below := range proc.Descendants(pid) {
			doomed[below.ID] = true
		}
	}
}
