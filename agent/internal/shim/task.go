package shim

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// The requests that a shim takes.
const (
	stopRequest = 's'
	killRequest = 'k'
)

// Task is the agent's handle on a task. It is safe for concurrent use.
type Task struct {
	dir      string
	claim    claim
	alive    *os.File // nil if it cannot be opened; the lock then tells alone
	released atomic.Bool
	done     chan struct{}
	exit     Exit // set before done is closed
}

// Recover finds the task that was started in dir, running or ended. The error is
// fs.ErrNotExist only if none ever was; Start may then be called.
func Recover(dir string) (*Task, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	c, err := load[claim](filepath.Join(dir, claimFile))
	// Only a power cut damages a claim, and then no process is left for it to find.
	if _, unread := errors.AsType[*fs.PathError](err); unread || errors.Is(err, errNewerFormat) {
		return nil, fmt.Errorf("recovering a task: %w", err)
	}
	if _, err := load[Exit](filepath.Join(dir, exitFile)); errors.Is(err, errNewerFormat) {
		return nil, fmt.Errorf("recovering a task: %w", err)
	}
	if withdraw(dir, c) {
		return nil, fmt.Errorf("no task ran in %s: %w", dir, fs.ErrNotExist)
	}
	return watch(dir, c, nil), nil
}

// watch follows a shim, which is our child unless it is nil.
func watch(dir string, c claim, child *exec.Cmd) *Task {
	t := &Task{dir: dir, claim: c, done: make(chan struct{})}
	t.alive, _ = os.OpenFile(filepath.Join(dir, aliveFile), os.O_RDONLY|unix.O_NONBLOCK, 0)
	go func() {
		// Unlike waiting for the lock, this takes no thread, and Release can end it.
		_, _ = io.Copy(io.Discard, t.alive)
		t.alive.Close()
		if child != nil {
			_ = child.Wait() // the exit file tells how things went
		}
		if !t.released.Load() {
			t.exit = t.outcome()
			close(t.done)
		}
	}()
	return t
}

func (t *Task) outcome() Exit {
	for {
		exit, err := t.readExit()
		if err == nil {
			return exit
		}
		if !passing(err) {
			break
		}
		time.Sleep(slowestPoll)
	}
	killRemains(t.dir, t.claim)
	exit := Exit{Code: 128 + int(unix.SIGKILL), At: time.Now(), Lost: true}
	_ = saveExit(t.dir, exit) // without it, the next Recover comes to the same end
	return exit
}

// readExit waits until the shim has gone.
func (t *Task) readExit() (Exit, error) {
	lock, err := os.Open(filepath.Join(t.dir, claimFile))
	if err != nil {
		return Exit{}, err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_SH); err != nil {
		return Exit{}, err
	}
	return load[Exit](filepath.Join(t.dir, exitFile))
}

// passing tells a shortage in the agent, which says nothing about the task, from other errors.
func passing(err error) bool {
	errno, _ := errors.AsType[unix.Errno](err)
	return errno.Temporary() || errno == unix.ENOMEM || errno == unix.ENOLCK
}

// StartedAt is when Start was called.
func (t *Task) StartedAt() time.Time { return t.claim.StartedAt }

// Stop sends the task its stop signal, and kills it after its grace. It does not wait.
func (t *Task) Stop() { t.request(stopRequest) }

// Kill kills every process of the task. It does not wait.
func (t *Task) Kill() { t.request(killRequest) }

// request names no pid, so it cannot reach a stranger. With the shim gone it reaches nobody.
func (t *Task) request(what byte) {
	fd, err := unix.Open(filepath.Join(t.dir, controlFile), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		if passing(err) {
			time.AfterFunc(slowestPoll, func() { t.request(what) })
		}
		return
	}
	defer unix.Close(fd)
	_, _ = unix.Write(fd, []byte{what}) // fails only behind thousands of unread requests
}

// Done is closed once every process of the task is gone.
func (t *Task) Done() <-chan struct{} { return t.done }

// Exit waits for Done, and says how the task ended.
func (t *Task) Exit() Exit {
	<-t.done
	return t.exit
}

// Release stops watching the task, which runs on. Done may then never be closed.
func (t *Task) Release() {
	t.released.Store(true)
	t.alive.Close()
}
