package attempt

import (
	"context"
	"sync"
	"time"

	"github.com/sched/sched/agent/internal/shim"
)

const leaseFile = "lease"

// Lease says until when the node may start tasks, and run fenced ones. It is safe for concurrent use,
// and touches no disk: each fenced attempt passes it on to its own shims, for as long as it is wanted.
type Lease struct {
	mu      sync.Mutex
	until   time.Duration
	renewed chan struct{}
}

// NewLease makes a lease that has run out.
func NewLease() *Lease { return &Lease{renewed: make(chan struct{})} }

// Extend makes the lease last until shim.Uptime reaches until. It never shortens it.
func (l *Lease) Extend(until time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until > l.until {
		close(l.renewed)
		l.until, l.renewed = until, make(chan struct{})
	}
}

func (l *Lease) current() (until time.Duration, renewed <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.until, l.renewed
}

// passLease reports whether the node's lease is good, and if so passes it on to a fenced job's shims.
func (a *Attempt) passLease() (good bool, renewed <-chan struct{}, err error) {
	a.leasing.Lock()
	defer a.leasing.Unlock()
	until, renewed := a.node.Lease.current()
	// In this order: the message that abandons an attempt may also extend the lease.
	if until <= shim.Uptime() || a.wanted.Err() != nil {
		return false, renewed, nil
	}
	if a.spec.GetFence() {
		err = shim.RenewLease(a.path(leaseFile), until)
	}
	return true, renewed, err
}

func (a *Attempt) keepLease() {
	if !a.spec.GetFence() || a.leased {
		return
	}
	a.leased = true
	a.helpers.Go(func() {
		for {
			_, renewed, err := a.passLease()
			if err != nil {
				a.log.Error("cannot renew the lease of a fenced job", "error", err)
			}
			select {
			case <-renewed:
			case <-a.wanted.Done():
				return
			}
		}
	})
}

// awaitLease returns once the lease is good.
func (a *Attempt) awaitLease(ctx context.Context) error {
	for {
		good, renewed, err := a.passLease()
		if err != nil {
			return broken(err)
		} else if good {
			return nil
		}
		select {
		case <-renewed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
