package shim

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/limits"
	"github.com/sched/sched/agent/internal/proc"
)

// notStarted is the exit code of a task whose program never ran, as in a shell.
const notStarted = 127

// Main is the shim. Its arguments are those that Start adds to self.
func Main(args []string) int {
	var o orders
	if len(args) != 1 || readOrders(&o) != nil {
		fmt.Fprintln(os.Stderr, "the shim is started by an agent, not by hand")
		return 2
	}
	dir := args[0]
	// The task inherits its signal mask and CPUs from this thread, and is tied to its life.
	runtime.LockOSThread()

	handshake := os.NewFile(handshakeFD, "handshake")
	s, err := begin(dir, o, handshake)
	for fd := stdinFD; fd <= stderrFD; fd++ {
		unix.Close(fd)
	}
	answer := taskStarted
	if err != nil {
		answer = err.Error()
	}
	_, _ = io.WriteString(handshake, answer) // the agent may be dead, and will read the files
	handshake.Close()

	exit := Exit{Code: notStarted, At: time.Now(), Fenced: errors.Is(err, ErrLeaseExpired)}
	if err == nil {
		exit = s.run(os.NewFile(controlFD, "control"))
		s.output.finish()
	} else {
		fmt.Fprintln(os.Stderr, "sched:", err)
	}
	if o.Claim.Cgroup != "" {
		_ = o.Claim.Cgroup.Remove() // or else it goes with the attempt's group
	}
	if err := saveExit(dir, exit); err != nil {
		fmt.Fprintf(os.Stderr, "sched: the task's exit code, %d, cannot be recorded: %v\n", exit.Code, err)
		return 1
	}
	return 0
}

func readOrders(o *orders) error {
	// Run by hand, the descriptor may be one of the runtime's. Only files in memory have seals.
	if _, err := unix.FcntlInt(ordersFD, unix.F_GET_SEALS, 0); err != nil {
		return err
	}
	f := os.NewFile(ordersFD, "orders")
	defer f.Close()
	return gob.NewDecoder(f).Decode(o)
}

// begin starts the task's main process.
func begin(dir string, o orders, handshake io.Reader) (*supervisor, error) {
	s := newSupervisor(o.Spec, o.Claim.Cgroup)
	// Read first: closing a socket with a byte unread would cost the agent our answer.
	synced := make([]byte, 1)
	if n, _ := handshake.Read(synced); string(synced[:n]) != claimSynced {
		if err := syncClaim(dir); err != nil {
			return nil, err
		}
	}
	if o.Version > formatVersion {
		return nil, fmt.Errorf("the agent's orders have format %d, but the installed sched knows only %d; restart the agent", o.Version, formatVersion)
	}
	program, err := o.Spec.resolve()
	if err != nil {
		return nil, err
	}
	if err := prepareInheritance(o.Spec.CPUs); err != nil {
		return nil, err
	}
	sys := attributes(o.Spec)
	if o.Claim.Cgroup != "" {
		leaf, err := o.Claim.Cgroup.MakeLeaf()
		if err != nil {
			return nil, fmt.Errorf("making the task's cgroup: %w", err)
		}
		defer leaf.Close()
		sys.UseCgroupFD, sys.CgroupFD = true, int(leaf.Fd())
	}
	if o.Spec.Lease != "" {
		left := leaseLeft(o.Spec.Lease)
		if left <= 0 {
			return nil, ErrLeaseExpired
		}
		s.leaseEnded = watchLease(o.Spec.Lease, left)
	}
	if err := reserveExit(dir); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	if o.Logged {
		if s.output, err = startRelay(o.Spec); err != nil {
			return nil, fmt.Errorf("making the pipe for the task's output: %w", err)
		}
	}
	pid, err := syscall.ForkExec(program, o.Spec.Command, &syscall.ProcAttr{
		Dir:   o.Spec.Folder,
		Env:   lastOfEach(append(o.Spec.Env, o.Claim.variable())),
		Files: []uintptr{stdinFD, stdoutFD, stderrFD},
		Sys:   sys,
	})
	if err != nil {
		return nil, o.Spec.cannotRun(program, explainExec(err))
	}
	main, _ := proc.Find(pid) // it stays listed until we reap it
	s.main = proc.ID{PID: pid, Birth: main.Birth}
	_ = os.WriteFile(filepath.Join(dir, processFile), encode(s.main), 0o600) // one more way to find it, if we die
	return s, nil
}

// prepareInheritance sets up this process and thread as the task is to find its own.
func prepareInheritance(cpus []int) error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	for _, fd := range proc.Descriptors() {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		switch inherited := err == nil && flags&unix.FD_CLOEXEC == 0; {
		case inherited && fd > stderrFD: // whoever started the agent may be waiting for it to close
			unix.Close(fd)
		case inherited && fd > unix.Stderr:
			unix.CloseOnExec(fd)
		}
	}
	// A caught signal goes back to its default in the task; an ignored one would stay ignored.
	// And so the shim outlives a signal meant for every sched process, or for the whole host.
	signal.Notify(make(chan os.Signal, 1),
		unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE,
		unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil); err != nil {
		return fmt.Errorf("unblocking signals: %w", err)
	}
	limits.Raise()
	if len(cpus) == 0 {
		return nil
	}
	var set unix.CPUSet
	for _, cpu := range cpus {
		if cpu >= 0 {
			set.Set(cpu)
		}
	}
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("binding the task to CPUs %v: %w", cpus, err)
	}
	return nil
}

func attributes(spec Spec) *syscall.SysProcAttr {
	sys := &syscall.SysProcAttr{Setsid: true, Setctty: spec.Terminal}
	if a := spec.Account; !a.IsCurrent() {
		sys.Credential = &syscall.Credential{Uid: a.UID, Gid: a.GID, Groups: a.Groups}
	}
	if spec.Lease != "" {
		sys.Pdeathsig = unix.SIGKILL // nobody would be left to fence it
	}
	return sys
}

// explainExec adds to the kernel's words, for a file that was there a moment ago.
func explainExec(err error) error {
	switch {
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("its interpreter or loader is missing; check its #! line, also for Windows line endings: %w", err)
	case errors.Is(err, unix.ENOEXEC):
		return fmt.Errorf("it is a script without a #! line, or built for another kind of machine: %w", err)
	}
	return err
}
