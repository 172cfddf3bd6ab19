package driver

import (
	"errors"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Kernel is the host's NVIDIA kernel driver.
func Kernel() Driver { return kernel{} }

// kernel holds raw descriptors, because an os.File's finalizer could close one that is in use.
type kernel struct{}

func (kernel) Open(path string) (FD, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return FD(fd), err
		}
	}
}

func (kernel) Close(fd FD) error { return unix.Close(int(fd)) }

func (kernel) Ioctl(fd FD, request uint32, arg []byte) error {
	for {
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(request), uintptr(unsafe.Pointer(unsafe.SliceData(arg))))
		if errno == 0 {
			return nil
		}
		if errno != unix.EINTR {
			return errno
		}
	}
}

const inaccessible = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE

func (kernel) Reserve(hint uintptr, bytes int) ([]byte, error) {
	// Without MAP_FIXED the kernel takes the hint if it is free, and never replaces a mapping.
	p, err := unix.MmapPtr(-1, 0, unsafe.Add(nil, hint), uintptr(bytes), unix.PROT_NONE, inaccessible)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(p), bytes), nil
}

func (kernel) Release(window []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(&window[0]), uintptr(len(window)))
}

func (k kernel) Map(fd FD, at []byte) error {
	flags := unix.MAP_SHARED
	if fd == Anonymous {
		flags |= unix.MAP_ANONYMOUS
	}
	if err := replace(fd, at, unix.PROT_READ|unix.PROT_WRITE, flags); err != nil {
		// A failed fixed mapping may leave a hole, which another thread's mmap could take.
		return errors.Join(err, k.Unmap(at))
	}
	return nil
}

func (kernel) Unmap(at []byte) error { return replace(Anonymous, at, unix.PROT_NONE, inaccessible) }

func replace(fd FD, at []byte, protection, flags int) error {
	_, err := unix.MmapPtr(int(fd), 0, unsafe.Pointer(&at[0]), uintptr(len(at)), protection, flags|unix.MAP_FIXED)
	return err
}

func (kernel) Store(at *uint32, value uint32) { fencedStore(at, value) }

func (kernel) Pause(limit time.Duration) {
	if limit > 0 {
		// Go's own timers may oversleep by a millisecond. An interrupted sleep is just a shorter one.
		t := unix.NsecToTimespec(int64(limit))
		_ = unix.Nanosleep(&t, nil)
	}
}

// Address is where b starts, in the form that ioctl parameters hold.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// Word points at the aligned 32-bit word at an offset of mapped memory.
func Word(b []byte, offset int) *uint32 { return (*uint32)(unsafe.Pointer(&b[offset : offset+4][0])) }

// Long points at the aligned 64-bit word at an offset of mapped memory.
func Long(b []byte, offset int) *uint64 { return (*uint64)(unsafe.Pointer(&b[offset : offset+8][0])) }
