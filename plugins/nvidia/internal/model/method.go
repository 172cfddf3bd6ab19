package model

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/push"
)

// engines is the state that methods build up.
type engines struct {
	bound               [8]uint32 // the class on each subchannel
	host, compute, copy registers
	// busy says that nothing has waited for the last kernel. The model has finished it, but a card
	// may not have, so whatever could overtake it is a fault.
	busy bool
	// The code and the QMDs that the card has fetched since the last invalidation, by address.
	cachedCode, cachedQMDs map[uint64]string
}

// registers holds the last word sent to each method that only sets state.
type registers map[uint32]uint32

// The methods that only set state.
var (
	hostState    = []uint32{push.SemaphoreAddress, push.SemaphoreAddress + 4, push.SemaphorePayload, push.SemaphorePayload + 4}
	computeState = []uint32{
		push.SharedWindow, push.SharedWindow + 4, push.LocalWindow, push.LocalWindow + 4, push.SendQMD,
		push.LocalMemory, push.LocalMemory + 4, push.LocalPerTPC, push.LocalPerTPC + 4, push.LocalPerTPC + 8,
	}
	copyState = []uint32{
		push.CopyFrom, push.CopyFrom + 4, push.CopyTo, push.CopyTo + 4, push.CopyBytes,
		push.CopySemaphore, push.CopySemaphore + 4, push.CopyPayload,
	}
)

func (r *registers) set(known []uint32, method, data uint32) error {
	if !slices.Contains(known, method) {
		return faultf(abi.XidClassError, "method %#x is unknown to the model", method)
	}
	if *r == nil {
		*r = registers{}
	}
	(*r)[method] = data
	return nil
}

func (r registers) highLow(method uint32) uint64 { return uint64(r[method])<<32 | uint64(r[method+4]) }
func (r registers) lowHigh(method uint32) uint64 { return uint64(r[method+4])<<32 | uint64(r[method]) }

func (c *channel) execute(ctx context.Context, subchannel, method, data uint32) error {
	switch {
	case method == push.SetObject:
		return c.bind(subchannel, data)
	case method == push.SemaphoreExecute:
		return c.release(data)
	case method < push.FirstEngineMethod:
		return c.host.set(hostState, method, data)
	case c.bound[subchannel] == 0:
		return faultf(abi.XidClassError, "method %#x went to subchannel %d, which has no class", method, subchannel)
	case subchannel == push.SubCopy && method == push.CopyLaunch:
		return c.transfer(ctx, data)
	case subchannel == push.SubCopy:
		return c.copy.set(copyState, method, data)
	case method == push.ScheduleQMD:
		return c.launch(ctx, data)
	case method == push.WaitForIdle:
		c.busy = false
	case method == push.InvalidateCaches:
		if data == push.AllCaches {
			c.cachedCode = nil
		}
	case method == push.InvalidateQMDs:
		c.cachedQMDs = nil
	default:
		return c.compute.set(computeState, method, data)
	}
	return nil
}

func (c *channel) bind(subchannel, class uint32) error {
	fixed := map[uint32]uint32{push.SubCompute: c.card.arch.ComputeClass, push.SubCopy: c.card.arch.CopyClass}
	if fixed[subchannel] != class || !slices.Contains(c.classes, class) {
		return faultf(abi.XidClassError, "class %#x has no object on this channel, or does not belong on subchannel %d", class, subchannel)
	}
	c.bound[subchannel] = class
	return nil
}

func (c *channel) release(flags uint32) error {
	if flags&^push.AfterIdle != push.Release|push.Payload64|push.Timestamped {
		return faultf(abi.XidPushBuffer, "semaphore operation %#x is unknown to the model", flags)
	}
	if c.busy = c.busy && flags&push.AfterIdle == 0; c.busy {
		return faultf(abi.XidPushBuffer, "a semaphore release could overtake the kernel before it")
	}
	semaphore, err := c.semaphore(c.host.lowHigh(push.SemaphoreAddress), 16)
	if err != nil {
		return err
	}
	atomic.StoreUint64(driver.Long(semaphore, 8), c.now())
	atomic.StoreUint64(driver.Long(semaphore, 0), c.host.lowHigh(push.SemaphorePayload))
	signal(c.model.progress)
	return nil
}

func (c *channel) semaphore(address, size uint64) ([]byte, error) {
	if address%size != 0 || address >= commandLimit {
		return nil, faultf(abi.XidPushBuffer, "the semaphore at %#x is not aligned to %d bytes, or lies past 40 bits", address, size)
	}
	return c.memory("a semaphore", address, size)
}

// transfer is the copy engine.
func (c *channel) transfer(ctx context.Context, flags uint32) error {
	if flags != push.CopyLinear|push.CopyFlush|push.CopyRelease {
		return faultf(abi.XidClassError, "copy %#x is unknown to the model", flags)
	}
	if c.busy {
		return faultf(abi.XidPushBuffer, "a copy could overtake the kernel before it")
	}
	n := uint64(c.copy[push.CopyBytes])
	from, err := c.memory("the source of a copy", c.copy.highLow(push.CopyFrom), n)
	if err != nil {
		return err
	}
	to, err := c.memory("the target of a copy", c.copy.highLow(push.CopyTo), n)
	if err != nil {
		return err
	}
	semaphore, err := c.semaphore(c.copy.highLow(push.CopySemaphore), 4)
	if err != nil {
		return err
	}
	if err := c.perform(ctx, func(Condition) (time.Duration, error) { return time.Duration(copy(to, from) / copiedPerTick), nil }); err != nil {
		return err
	}
	atomic.StoreUint32(driver.Word(semaphore, 0), c.copy[push.CopyPayload])
	signal(c.model.progress)
	return nil
}
