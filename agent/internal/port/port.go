// Package port reserves rendezvous ports. Two jobs that share one may silently train together.
package port

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/internal/wire"
)

// The range lies below the ports that the kernel gives to outgoing connections.
const first, count = wire.FirstPort, wire.Ports

// Reservation keeps every agent on the host from handing out a port. The port itself stays free for the job.
type Reservation struct {
	Number uint32
	lock   int
}

// Reserve finds a port that is neither reserved nor in use.
func Reserve() (*Reservation, error) {
	start := rand.Uint32N(count)
	for i := range uint32(count) {
		r, err := Hold(first + (start+i)%count)
		if errors.Is(err, unix.EADDRINUSE) {
			continue
		} else if err != nil {
			return nil, err
		}
		if !inUse(int(r.Number)) {
			return r, nil
		}
		r.Release()
	}
	return nil, fmt.Errorf("every port from %d to %d is taken", first, first+count-1)
}

// Hold reserves a given port, which its job may be using already.
func Hold(number uint32) (*Reservation, error) {
	// An abstract socket has the scope of a port, the network namespace, and goes with its process.
	lock, err := bind(unix.AF_UNIX, &unix.SockaddrUnix{Name: fmt.Sprintf("@sched-port-%d", number)})
	if err != nil {
		return nil, fmt.Errorf("reserving port %d: %w", number, err)
	}
	return &Reservation{Number: number, lock: lock}, nil
}

// Release may be called twice, and on nil.
func (r *Reservation) Release() {
	if r != nil && r.lock >= 0 {
		unix.Close(r.lock)
		r.lock = -1
	}
}

func inUse(number int) bool {
	for family, address := range map[int]unix.Sockaddr{
		unix.AF_INET:  &unix.SockaddrInet4{Port: number},
		unix.AF_INET6: &unix.SockaddrInet6{Port: number},
	} {
		if fd, err := bind(family, address); err == nil {
			unix.Close(fd)
		} else if errors.Is(err, unix.EADDRINUSE) {
			return true
		}
	}
	return false
}

func bind(family int, address unix.Sockaddr) (int, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if family != unix.AF_UNIX {
		// A child between fork and exec may hold a copy of this probe. Thus it keeps nobody from binding.
		err = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	}
	if err == nil {
		err = unix.Bind(fd, address)
	}
	if err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
