package shim

import (
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const relayBytes = 64 << 10

// A relay stands between a task and its log file. Given the file itself, a task would empty it
// by "echo >/dev/stderr", and die of a full disk.
type relay struct {
	pipe, log *os.File
	stopped   chan struct{}
}

// startRelay takes the log from the task's output descriptors, and puts a pipe there.
func startRelay(spec Spec) (*relay, error) {
	log, err := unix.FcntlInt(stdoutFD, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	handOver(theirs, spec)
	blocking := int(theirs.Fd())
	if err := errors.Join(unix.SetNonblock(blocking, false), unix.Dup3(blocking, stdoutFD, unix.O_CLOEXEC), unix.Dup3(blocking, stderrFD, unix.O_CLOEXEC)); err != nil {
		return nil, err
	}
	r := &relay{pipe: ours, log: os.NewFile(uintptr(log), "log"), stopped: make(chan struct{})}
	go func() {
		defer close(r.stopped)
		r.copy(r.pipe)
	}()
	return r, nil
}

func (r *relay) copy(from io.Reader) {
	buffer := make([]byte, relayBytes)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		_, _ = r.log.Write(buffer[:n]) // on a full disk the output is lost, and the task runs on
	}
}

// finish is for when the task's processes are gone. It does not wait for the pipe's end, which a
// process outside the task may have been handed.
func (r *relay) finish() {
	if r == nil {
		return
	}
	_ = r.pipe.SetReadDeadline(time.Now())
	<-r.stopped
	_ = r.pipe.SetReadDeadline(time.Time{})
	var unread int
	if raw, err := r.pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	r.copy(io.LimitReader(r.pipe, int64(unread)))
}
