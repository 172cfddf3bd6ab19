package model

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/push"
)

// channel consumes a GPFIFO, in a goroutine of its own while it is scheduled.
type channel struct {
	model       *Model
	card        *card
	space       *space
	token       uint32
	ringAddress uint64
	entries     uint32
	notifier    []byte
	put         *uint32

	// The driver's side changes these under the model's lock, and classes only while stopped.
	classes    []uint32
	registered bool
	cancel     context.CancelFunc
	stopped    chan struct{}

	bell     chan struct{}
	rungAt   atomic.Uint32 // GPPut at the last doorbell: the card does not look of its own accord
	inKernel atomic.Bool
	fault    atomic.Pointer[fault]

	// The goroutine's own.
	get  uint32
	owed time.Duration // the wait that a slow card has yet to make
	engines
}

// fault is what kills a channel.
type fault struct {
	xid   uint32
	cause error
}

func (f *fault) Error() string { return f.cause.Error() }

func faultf(xid uint32, format string, args ...any) error {
	return &fault{xid, fmt.Errorf(format, args...)}
}

func (c *channel) start() {
	if c.cancel != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	c.cancel, c.stopped = cancel, stopped
	go func() {
		defer close(stopped)
		c.serve(ctx)
	}()
}

// stop ends even a hung kernel, and returns once the channel touches no more memory.
func (c *channel) stop() {
	if c.cancel != nil {
		c.cancel()
		<-c.stopped
		c.cancel = nil
	}
}

func (m *Model) freeChannel(c *channel) {
	c.stop()
	delete(m.channels, c.token)
	c.space.channels = slices.DeleteFunc(c.space.channels, func(other *channel) bool { return other == c })
}

func (c *channel) ring() {
	c.rungAt.Store(atomic.LoadUint32(c.put))
	signal(c.bell)
}

func signal(to chan struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (c *channel) serve(ctx context.Context) {
	for ctx.Err() == nil && c.fault.Load() == nil {
		put := c.rungAt.Load()
		if put == c.get {
			select {
			case <-c.bell:
			case <-ctx.Done():
			}
			continue
		}
		if err := c.consume(ctx, put); err != nil && ctx.Err() == nil {
			f, ok := errors.AsType[*fault](err)
			if !ok {
				f = &fault{abi.XidPushBuffer, err}
			}
			c.kill(f)
		}
	}
}

// consume runs the segment of the next ring entry.
func (c *channel) consume(ctx context.Context, put uint32) error {
	if put >= c.entries {
		return fmt.Errorf("GPPut is %d, but the ring has %d entries", put, c.entries)
	}
	c.space.mu.RLock()
	defer c.space.mu.RUnlock()
	slot, err := c.memory("a ring entry", c.ringAddress+8*uint64(c.get), 8)
	if err != nil {
		return err
	}
	entry := push.Entry(binary.LittleEndian.Uint64(slot))
	c.get = (c.get + 1) % c.entries
	segment, err := c.memory("a push buffer segment", entry.Address(), entry.Bytes())
	if err != nil {
		return err
	}
	return push.Buffer(segment).Walk(func(subchannel, method, data uint32) error {
		return c.execute(ctx, subchannel, method, data)
	})
}

// memory is an access by the card, which faults unless one mapping holds it all.
func (c *channel) memory(what string, address, n uint64) ([]byte, error) {
	span := c.space.Span(address)
	if span == nil || uint64(len(span)) < n {
		return nil, faultf(abi.XidPageFault, "%s (%d bytes at %#x) is not mapped", what, n, address)
	}
	return span[:n], nil
}

func (c *channel) kill(f *fault) {
	if c.fault.CompareAndSwap(nil, f) {
		c.notify(0, f.xid)
		signal(c.model.progress)
	}
}

// notify writes a record of the error notifier, its status last.
func (c *channel) notify(index int, info uint32) {
	layout := c.model.branch.Layout(abi.Notification)
	record := layout.At(c.notifier[index*layout.Size:]).Fill(abi.Values{"timeStamp": c.now(), "info32": uint64(info)})
	atomic.StoreUint32(driver.Word(record.Field("info16")[:4], 0), abi.NotifierDead<<16|abi.EngineGraphics)
}

// now is the card's clock, in nanoseconds.
func (c *channel) now() uint64 { return uint64(time.Since(c.model.start)) }
