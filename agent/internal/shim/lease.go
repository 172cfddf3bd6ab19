package shim

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Timers stand still while the host is suspended, so the lease is read at least this often.
	leaseCheck = time.Second
	// How long past its last known deadline a lease may take to read.
	leaseReadLimit = 500 * time.Millisecond
)

// ErrLeaseExpired is why a fenced task is not started.
var ErrLeaseExpired = errors.New("the node's lease has run out, so a fenced task may not start")

type lease struct {
	Boot  string        `json:"boot"`
	Until time.Duration `json:"until"`
}

// Uptime is the time since boot, suspension included. Nobody can set it.
func Uptime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		panic(err) // every kernel that Go runs on has this clock
	}
	return time.Duration(now.Nano())
}

// RenewLease lets the tasks that name path as their lease run until Uptime reaches until. It
// does not sync, since no lease outlives a boot.
func RenewLease(path string, until time.Duration) error {
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+draftSuffix)
	if err != nil {
		return err
	}
	_, err = draft.Write(encode(lease{Boot: BootID(), Until: until}))
	if err = errors.Join(err, draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		os.Remove(draft.Name())
	}
	return err
}

// leaseLeft takes a lease that cannot be read for one that has run out.
func leaseLeft(path string) time.Duration {
	l, err := load[lease](path)
	if err != nil || l.Boot != BootID() {
		return 0
	}
	return l.Until - Uptime()
}

// watchLease returns a channel that is closed when the lease runs out, even if the disk hangs.
func watchLease(path string, left time.Duration) <-chan struct{} {
	ctx, expire := context.WithCancel(context.Background())
	overdue := time.AfterFunc(left+leaseReadLimit, expire)
	go func() {
		defer expire()
		for ; left > 0; left = leaseLeft(path) {
			overdue.Reset(left + leaseReadLimit)
			time.Sleep(min(left, leaseCheck))
		}
	}()
	return ctx.Done()
}
