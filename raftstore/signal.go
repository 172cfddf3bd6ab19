package raftstore

import (
	"context"
	"sync"
	"time"
)

// A nudge wakes one goroutine. Sending never blocks, and nudges that pile up count as one.
type nudge chan struct{}

func newNudge() nudge { return make(nudge, 1) }

func (n nudge) send() {
	select {
	case n <- struct{}{}:
	default:
	}
}

// A broadcast wakes everyone who waits. Call next before looking at the state that it announces.
type broadcast struct {
	mu      sync.Mutex
	waiting chan struct{}
}

func (b *broadcast) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}

// until reports whether met became true before ctx ended.
func (b *broadcast) until(ctx context.Context, met func() bool) bool {
	for {
		changed := b.next()
		if met() {
			return true
		}
		if !receive(ctx, changed) {
			return false
		}
	}
}

// receive reports whether c delivered before ctx ended.
func receive[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

func pause(ctx context.Context, d time.Duration) bool { return receive(ctx, time.After(d)) }
