// Package limits raises the resource limits that collective libraries run into.
package limits

import "golang.org/x/sys/unix"

// Unlimited is the amount of a limit that is not set.
const Unlimited = unix.RLIM_INFINITY

// Some hosts allow a billion descriptors, and a program that closes each in turn then takes minutes to start.
const mostOpenFiles = 1 << 20

// Limits are the soft limits of a process.
type Limits struct {
	LockedBytes, OpenFiles uint64
}

// Raise lifts the limits of this process, and so of its later children, as far as it is allowed to.
func Raise() Limits {
	return Limits{
		LockedBytes: raise(unix.RLIMIT_MEMLOCK, Unlimited),
		OpenFiles:   raise(unix.RLIMIT_NOFILE, mostOpenFiles),
	}
}

func raise(resource int, wanted uint64) uint64 {
	var had unix.Rlimit
	if unix.Getrlimit(resource, &had) != nil {
		return 0
	}
	for _, hard := range []uint64{max(had.Max, wanted), had.Max} {
		limit := unix.Rlimit{Cur: min(wanted, hard), Max: hard}
		if unix.Setrlimit(resource, &limit) == nil {
			return limit.Cur
		}
	}
	return had.Cur
}
