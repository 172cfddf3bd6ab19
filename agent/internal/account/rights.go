package account

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Do runs f with the account's rights to files. They hold for f's own goroutine alone: not for
// those that it starts, nor for programs. Only root can act for another account.
func (a Account) Do(f func() error) error {
	if a.IsCurrent() {
		return f()
	}
	return onSpareThread(func() error {
		if err := a.assume(); err != nil {
			return fmt.Errorf("cannot act as account %q, which takes an agent run by root: %w", a.Name, err)
		}
		return f()
	})
}

// onSpareThread runs f on a thread that ends with it, so that no other goroutine inherits its rights.
func onSpareThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		defer close(result)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- f()
			return
		}
		// The first thread cannot end. Holding it makes the next goroutine take another.
		defer runtime.UnlockOSThread()
		result <- onSpareThread(f)
	}()
	return <-result
}

func (a Account) assume() error {
	// The library's Setgroups may change every thread.
	groups := unsafe.Pointer(unsafe.SliceData(a.Groups))
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(a.Groups)), uintptr(groups), 0); errno != 0 {
		return errno
	}
	if err := setFileID(unix.SetfsgidRetGid, a.GID); err != nil {
		return err
	}
	return setFileID(unix.SetfsuidRetUid, a.UID)
}

// setFileID calls twice, because these calls report a failure only by what the next one returns.
func setFileID(set func(int) (int, error), id uint32) error {
	if _, err := set(int(id)); err != nil {
		return err
	}
	if now, err := set(int(id)); err != nil || uint32(now) != id {
		return unix.EPERM
	}
	return nil
}
