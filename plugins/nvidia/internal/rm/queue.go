package rm

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/push"
)

// The push buffer starts with slots for short segments, used in turn; the prepared step follows.
// At most two submissions are in flight, each with at most two slots.
const (
	slotBytes  = 256
	slots      = 16
	stepOffset = slots * slotBytes
)

// Offsets of the semaphores. Each has a payload, and then the card's time unless it is the copy engine's.
const (
	doneSemaphore  = 0
	startSemaphore = 16
	copySemaphore  = 32
	timeOffset     = 8
)

const (
	// A wait spins this long, since a sleep would add some 50 µs to a short launch.
	spinTime = time.Millisecond
	maxPause = time.Millisecond
)

// queue is the CPU's side of a channel.
type queue struct {
	driver                           driver.Driver
	ring, notifier, push, semaphores memory
	entries, token                   uint32
	put, doorbell                    *uint32
	// notice is the notifier's first record, and verdict its word with the status in the upper half.
	// The second record holds the token, and looks dead on a healthy channel.
	notice  abi.Message
	verdict *uint32

	next, slot uint32 // the next free ring entry and slot
	// The latest tickets of the done and the copy semaphores. They may wrap.
	ticket, copies uint32
	segment        [slotBytes]byte

	computeBound, copyBound bool
}

// begin starts a short segment, which end puts in the ring.
func (q *queue) begin() push.Buffer { return q.segment[:0] }

func (q *queue) end(b push.Buffer) {
	offset := q.slot * slotBytes
	q.slot = (q.slot + 1) % slots
	copy(q.push.bytes[offset:offset+slotBytes], b)
	q.add(push.EntryFor(q.push.Device+uint64(offset), len(b)))
}

func (q *queue) add(e push.Entry) {
	*driver.Long(q.ring.bytes, int(q.next)*8) = uint64(e)
	q.next = (q.next + 1) & (q.entries - 1)
}

// submit hands the card all that was added.
func (q *queue) submit() {
	q.driver.Store(q.put, q.next)
	q.driver.Store(q.doorbell, q.token)
}

// finish submits, with a release that follows all earlier work, and returns that release's ticket.
func (q *queue) finish() uint32 {
	q.ticket++
	q.end(q.begin().Release(q.semaphores.Device+doneSemaphore, uint64(q.ticket)))
	q.submit()
	return q.ticket
}

func (q *queue) timestamp(semaphore int) uint64 {
	return atomic.LoadUint64(driver.Long(q.semaphores.bytes, semaphore+timeOffset))
}

// poll waits until a semaphore reaches a ticket, the channel dies or the context ends.
func (q *queue) poll(ctx context.Context, semaphore int, ticket uint32) error {
	payload := driver.Word(q.semaphores.bytes, semaphore)
	for start := time.Now(); ; {
		reached := int32(atomic.LoadUint32(payload)-ticket) >= 0
		if atomic.LoadUint32(q.verdict)>>16 == abi.NotifierDead {
			f := &Fault{Xid: uint32(q.notice.Get("info32"))}
			if e, ok := q.driver.(driver.Explainer); ok {
				f.Detail = e.Explain(q.token)
			}
			return f
		}
		if reached {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the card was stopped before its work ended: %w", context.Cause(ctx))
		}
		var pause time.Duration
		if waited := time.Since(start); waited > spinTime {
			pause = min(waited/32, maxPause)
		}
		q.driver.Pause(pause)
	}
}

// wait polls, and on failure closes the Host: only freeing a channel ends a hung kernel.
func (h *Host) wait(ctx context.Context, semaphore int, ticket uint32) error {
	if err := h.queue.poll(ctx, semaphore, ticket); err != nil {
		return errors.Join(err, h.Close())
	}
	return nil
}

// ready says whether work may start.
func (h *Host) ready(ctx context.Context) error {
	if h.closed {
		return ErrClosed
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return nil
}

// Ping submits a semaphore release alone. It proves ring, push buffer and doorbell without any engine.
func (h *Host) Ping(ctx context.Context) error {
	if err := h.ready(ctx); err != nil {
		return err
	}
	return h.wait(ctx, doneSemaphore, h.queue.finish())
}
