package shim

import (
	"cmp"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/cgroup"
)

// The descriptors that a shim is started with.
const (
	lockFD = 3 + iota
	controlFD
	aliveFD
	ordersFD
	handshakeFD
	stdinFD
	stdoutFD
	stderrFD
)

// The bytes of the handshake. Any other answer is the text of an error.
const (
	claimSynced   = "y"
	claimUnsynced = "n"
	taskStarted   = "\x00"
)

// orders reach the shim in memory, so that the job's secrets are on no disk and no command
// line, and whole, so that it does not matter when the agent dies. Gob leaves bytes that are
// not UTF-8 as they are.
type orders struct {
	Version int
	Spec    Spec
	Claim   claim
	Logged  bool // the task's output goes to its log, and not to files of its own
}

// Start runs a task under a new shim, and returns once the task's process has started. The
// command self must reach Main. The folder dir is the task's own; if a task may ever have run
// there, the error is fs.ErrExist. With no stdio the task reads nothing and writes to
// LogPath(dir); otherwise stdio is its three files, which the caller still has to close.
func Start(self []string, dir string, spec Spec, stdio []*os.File) (*Task, error) {
	if err := spec.validate(); err != nil {
		return nil, err
	}
	if len(stdio) != 3 && (stdio != nil || spec.Terminal) {
		return nil, fmt.Errorf("the task needs three files for its input and output, not %d", len(stdio))
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if spec.Lease != "" {
		if spec.Lease, err = filepath.Abs(spec.Lease); err != nil {
			return nil, err
		}
		if leaseLeft(spec.Lease) <= 0 {
			return nil, ErrLeaseExpired
		}
	}
	for _, f := range stdio {
		handOver(f, spec)
	}
	c := claim{StartedAt: time.Now(), Boot: BootID(), Mark: rand.Text()}
	if spec.Cgroup != "" {
		c.Cgroup = cgroup.Group(spec.Cgroup).Child("task-" + c.Mark)
	}
	shim, handshake, err := spawn(self, dir, orders{formatVersion, spec, c, stdio == nil}, stdio)
	if err != nil {
		return nil, fmt.Errorf("starting the shim for %q: %w", spec.Command[0], err)
	}
	defer handshake.Close()

	// The disk works while the shim loads. Unless told that it has, the shim syncs by itself.
	news := claimSynced
	if syncClaim(dir) != nil {
		news = claimUnsynced
	}
	_, _ = io.WriteString(handshake, news) // a dead shim shows in its answer
	task := watch(dir, c, shim)
	answer, _ := io.ReadAll(handshake)
	if string(answer) == taskStarted {
		return task, nil
	}
	<-task.Done()
	if cause, ok := strings.CutPrefix(string(answer), ErrUnwritable.Error()); ok {
		return nil, fmt.Errorf("%w%s", ErrUnwritable, cause)
	}
	return nil, errors.New(cmp.Or(string(answer), fmt.Sprintf("the shim died while it started %q", spec.Command[0])))
}

func spawn(self []string, dir string, o orders, stdio []*os.File) (_ *exec.Cmd, _ *os.File, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, nil, err
	}
	lock, err := stake(dir, o.Claim)
	if err != nil {
		return nil, nil, err
	}
	passed := []*os.File{lock}
	defer func() {
		if err != nil { // nothing ran, so the folder may be used again
			os.Remove(filepath.Join(dir, claimFile))
		}
		for _, f := range passed {
			f.Close()
		}
	}()
	var handshake *os.File
	openers := []func() (*os.File, error){
		func() (*os.File, error) { return makeFIFO(filepath.Join(dir, controlFile)) },
		func() (*os.File, error) { return makeFIFO(filepath.Join(dir, aliveFile)) },
		func() (*os.File, error) { return inMemory(o) },
		func() (theirs *os.File, err error) {
			handshake, theirs, err = socketPair()
			return theirs, err
		},
	}
	if stdio == nil {
		openers = append(openers,
			func() (*os.File, error) { return os.Open(os.DevNull) },
			func() (*os.File, error) { return openLog(dir) },
		)
	}
	defer func() {
		if err != nil {
			handshake.Close()
		}
	}()
	for _, open := range openers {
		f, err := open()
		if err != nil {
			return nil, nil, err
		}
		passed = append(passed, f)
	}

	cmd := exec.Command(self[0], append(slices.Clone(self[1:]), dir)...)
	if cmd.Path, err = filepath.Abs(cmd.Path); err != nil {
		return nil, nil, err
	}
	cmd.Dir = "/"
	cmd.Env = append(os.Environ(), "GOMAXPROCS=2") // the runtime's threads and caches grow with it
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.ExtraFiles = slices.Concat(passed, stdio)
	if stdio == nil {
		log := passed[len(passed)-1]
		cmd.Stderr, cmd.ExtraFiles = log, append(cmd.ExtraFiles, log)
	}
	return cmd, handshake, cmd.Start()
}

// stake puts the claim in place, already whole and locked, unless there is one.
func stake(dir string, c claim) (*os.File, error) {
	f, err := os.CreateTemp(dir, claimFile+draftSuffix)
	if err != nil {
		return nil, err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(encode(c))
	if err = errors.Join(err, unix.Flock(int(f.Fd()), unix.LOCK_EX)); err == nil {
		err = os.Link(f.Name(), filepath.Join(dir, claimFile))
	}
	if err == nil {
		return f, nil
	}
	f.Close()
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("a task was started in %s before: %w", dir, fs.ErrExist)
	}
	return nil, err
}

// makeFIFO opens both ends at once, which never blocks.
func makeFIFO(path string) (*os.File, error) {
	if err := unix.Mkfifo(path, 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, &fs.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}

func inMemory(o orders) (*os.File, error) {
	fd, err := unix.MemfdCreate("orders", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "orders")
	if err = gob.NewEncoder(f).Encode(o); err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func socketPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "handshake"), os.NewFile(uintptr(fds[1]), "handshake"), nil
}

func openLog(dir string) (*os.File, error) {
	return os.OpenFile(LogPath(dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// handOver lets the task open a file of its own again, as /dev/stderr or /dev/tty. If we may
// not, we may not become its account either, and the start fails with a better message.
func handOver(f *os.File, spec Spec) {
	if !spec.Account.IsCurrent() {
		_ = f.Chown(int(spec.Account.UID), -1)
	}
}
