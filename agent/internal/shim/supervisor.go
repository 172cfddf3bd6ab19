package shim

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/cgroup"
	"github.com/sched/sched/agent/internal/proc"
)

const (
	// The most that leftovers get between the end of a task that nobody stopped and the kill.
	leftoverGrace = time.Second
	// How long leftovers are left alone first, so that a tee can drain its pipe.
	settle = 50 * time.Millisecond
)

// A supervisor sees one task to its end. One goroutine owns it, and alone reaps children, so a
// child's pid is good for as long as that goroutine has not waited.
type supervisor struct {
	spec  Spec
	group cgroup.Group // or ""
	main  proc.ID
	exit  Exit

	output *relay // nil for a task that has files of its own

	mainEnded bool
	stopping  bool
	killing   bool
	told      []proc.ID // those last sent the stop signal
	settled   bool      // all of them had gone at the last look
	pause     time.Duration

	childEnded chan os.Signal
	leaseEnded <-chan struct{}
	graceEnded <-chan time.Time
	nextLook   <-chan time.Time
}

func newSupervisor(spec Spec, group cgroup.Group) *supervisor {
	spec.StopSignal = cmp.Or(spec.StopSignal, unix.SIGTERM)
	spec.WarnSignal = cmp.Or(spec.WarnSignal, unix.SIGUSR1)
	s := &supervisor{spec: spec, group: group, childEnded: make(chan os.Signal, 1)}
	signal.Notify(s.childEnded, unix.SIGCHLD)
	return s
}

// run returns when no process of the task is left.
func (s *supervisor) run(control io.Reader) Exit {
	requests := readRequests(control)
	peak := watchMemory()
	var limit, warning <-chan time.Time
	if s.spec.TimeLimit > 0 {
		limit = time.After(s.spec.TimeLimit)
	}
	if s.spec.Warn > 0 && s.spec.Warn < s.spec.TimeLimit {
		warning = time.After(s.spec.TimeLimit - s.spec.Warn)
	}
	for s.reap() {
		if s.killing {
			s.killAll()
		}
		select {
		case <-s.childEnded:
		case request := <-requests:
			s.exit.Stopped = s.exit.Stopped || s.running()
			if request == killRequest {
				s.killing = true
			} else {
				s.stop()
			}
		case <-warning:
			if s.running() && !s.stopping && signalInImage(s.spec, s.spec.WarnSignal) == nil {
				s.spec.warn(s.main)
			}
		case <-limit:
			s.exit.TimedOut = s.running() && !s.stopping && !s.killing
			s.stop()
		case <-s.leaseEnded:
			s.exit.Fenced, s.killing, s.leaseEnded = s.running(), true, nil
		case <-s.graceEnded:
			s.killing = true
		case <-s.nextLook:
			if !s.killing {
				s.stopLeftovers()
			}
		}
	}
	s.exit.PeakMemory, s.exit.CPUTime = reapedUsage()
	s.exit.PeakMemory = max(s.exit.PeakMemory, peak.Load())
	if s.group != "" {
		emptyGroup(s.group)
		s.exit.CPUTime = max(s.exit.CPUTime, s.group.CPUTime())
		s.exit.OutOfMemory = s.exit.Code != 0 && s.group.RanOutOfMemory()
	}
	return s.exit
}

func readRequests(control io.Reader) <-chan byte {
	requests := make(chan byte)
	go func() {
		request := make([]byte, 1)
		for {
			if _, err := control.Read(request); err != nil {
				return
			}
			requests <- request[0]
		}
	}()
	return requests
}

// running looks at the process itself, since its end may not have been reaped yet.
func (s *supervisor) running() bool { return !s.mainEnded && s.main.Alive() }

// reap reports whether any process is left. Every orphan of the task becomes our child, so
// having no child proves that none is.
func (s *supervisor) reap() bool {
	// Bounded, or a task that sheds processes fast enough would keep us from ever killing it.
	const batch = 256
	for range batch {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			return false
		case pid == 0:
			return true
		case pid == s.main.PID && !s.mainEnded:
			s.noteEnd(status)
		}
	}
	select {
	case s.childEnded <- unix.SIGCHLD:
	default:
	}
	return true
}

func (s *supervisor) noteEnd(status unix.WaitStatus) {
	s.mainEnded = true
	s.exit.At, s.exit.Code = time.Now(), status.ExitStatus()
	if sig := status.Signal(); status.Signaled() {
		s.exit.Code = 128 + int(sig)
		s.exit.Signal = cmp.Or(unix.SignalName(sig), "SIG"+strconv.Itoa(int(sig)))
	}
	if !s.stopping {
		s.stopping, s.settled = true, true
		s.graceEnded = time.After(min(s.spec.Grace, leftoverGrace))
	}
	s.nextLook = time.After(settle)
}

func (s *supervisor) stop() {
	if s.stopping || s.killing {
		return
	}
	s.stopping = true
	s.graceEnded = time.After(s.spec.Grace)
	if s.told = signalInImage(s.spec, s.spec.StopSignal); s.told == nil {
		s.told = s.spec.tellToStop(s.main)
	}
	s.nextLook = time.After(settle) // a launcher is told once its workers have ended
}

// stopLeftovers works down the tree a generation at a time: the workers and helpers of a
// process that is saving a checkpoint are left alone until it has ended.
func (s *supervisor) stopLeftovers() {
	s.nextLook = time.After(settle)
	if slices.ContainsFunc(s.told, proc.ID.Alive) {
		return
	}
	if s.settled = !s.settled; s.settled {
		return
	}
	s.told = nil
	for _, orphan := range proc.LiveChildren(os.Getpid()) {
		s.told = append(s.told, s.spec.tellToStop(orphan.ID)...)
	}
}

// killAll is one round of killing; run repeats it until nothing is left.
func (s *supervisor) killAll() {
	if s.group != "" {
		_ = s.group.Kill() // what follows does the same, more slowly
	}
	// Our children first, with no time lost on checks: that is what catches a process that
	// keeps forking and exiting. A process group dies at once, and none reaches outside the task.
	for _, pid := range proc.Children(os.Getpid()) {
		_ = unix.Kill(pid, unix.SIGKILL)
		if group, err := unix.Getpgid(pid); err == nil && group > 1 {
			_ = unix.Kill(-group, unix.SIGKILL)
		}
	}
	// The children of a process that is stuck in a driver never become ours.
	for _, p := range proc.Descendants(os.Getpid()) {
		p.Signal(unix.SIGKILL)
	}
	s.pause = slower(s.pause)
	s.nextLook = time.After(s.pause)
}

// emptyGroup kills every process in a group, and waits until they have gone.
func emptyGroup(g cgroup.Group) {
	for pause := fastestPoll; g.Populated(); pause = slower(pause) {
		_ = g.Kill() // tried again while anything is left
		time.Sleep(pause)
	}
}
