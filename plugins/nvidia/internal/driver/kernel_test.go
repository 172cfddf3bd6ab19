package driver

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// An ordinary file stands in for a device node: it can be opened, mapped and sent an ioctl.
func TestKernelOnAFile(t *testing.T) {
	k, page := Kernel(), os.Getpagesize()
	path := filepath.Join(t.TempDir(), "node")
	if _, err := k.Open(path); !errors.Is(err, syscall.ENOENT) {
		t.Fatalf("opening a missing node gave %v", err)
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(os.WriteFile(path, make([]byte, page), 0o600))
	fd, err := k.Open(path)
	must(err)
	window, err := k.Reserve(0x10_0000_0000, 2*page)
	must(err)
	scratch, mapped := window[:page], window[page:]
	must(k.Map(Anonymous, scratch))
	must(k.Map(fd, mapped))

	k.Store(Word(mapped, 0x90), 0x04030201)
	if got, _ := os.ReadFile(path); string(got[0x8F:0x95]) != "\x00\x01\x02\x03\x04\x00" {
		t.Errorf("the store left %x", got[0x8F:0x95])
	}
	must(k.Ioctl(fd, unix.TIOCINQ, scratch))
	if got := *Word(scratch, 0); int(got) != page {
		t.Errorf("the ioctl counted %d bytes to read, want %d", got, page)
	}
	if err := k.Ioctl(fd, unix.TIOCGWINSZ, scratch); !errors.Is(err, syscall.ENOTTY) {
		t.Errorf("a terminal's ioctl gave %v", err)
	}

	second, err := k.Reserve(uintptr(Address(window)), page)
	must(err)
	if Address(second) == Address(window) || int(*Word(scratch, 0)) != page {
		t.Error("a second window replaced the first")
	}
	must(k.Unmap(scratch))
	if err := k.Ioctl(fd, unix.TIOCINQ, scratch); !errors.Is(err, syscall.EFAULT) {
		t.Errorf("unmapped memory gave %v", err)
	}
	must(errors.Join(k.Release(second), k.Release(window), k.Close(fd)))
}
