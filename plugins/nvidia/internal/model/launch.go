package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/push"
	"github.com/sched/sched/plugins/nvidia/internal/qmd"
	"github.com/sched/sched/plugins/nvidia/internal/sm"
)

// prefetchBytes is how far the model's card fetches ahead of a kernel's first instruction.
const prefetchBytes = 4096

// launch runs the QMD that the channel was last sent.
func (c *channel) launch(ctx context.Context, action uint32) error {
	if action != push.InvalidateCopySchedule && action != push.PrefetchSchedule {
		return faultf(abi.XidClassError, "QMD action %d is unknown to the model", action)
	}
	if c.busy {
		return faultf(abi.XidException, "a kernel could overtake the one before it")
	}
	a, address := c.card.arch, uint64(c.compute[push.SendQMD])<<8
	memory, err := c.fetch(&c.cachedQMDs, "a QMD", address, uint64(qmd.Bytes(a)))
	if err != nil {
		return err
	}
	q, err := qmd.Decode(a, memory)
	if err != nil {
		return &fault{abi.XidException, err}
	}
	l := sm.Launch{
		InstructionSet: a.Encoding, Program: q.Program, Registers: int(q.Registers), Barriers: int(q.Barriers),
		SharedBytes: int(q.SharedBytes), LocalBytes: int(q.LocalBytes) - qmd.ReservedLocalBytes,
		SharedWindow: c.compute.highLow(push.SharedWindow), LocalWindow: c.compute.highLow(push.LocalWindow),
	}
	for i := range 3 {
		l.Grid[i], l.Block[i] = uint32(q.Grid[i]), uint32(q.Block[i])
	}
	for i, b := range q.Banks {
		l.Banks[i] = sm.Bank{Address: b.Address, Size: uint32(b.Bytes)}
	}
	if err := errors.Join(c.checkQMD(q, l), c.checkWindows(l)); err != nil {
		return &fault{abi.XidException, err}
	}
	if err := c.checkMemory(q); err != nil {
		return err
	}

	c.inKernel.Store(true)
	err = c.perform(ctx, func(condition Condition) (time.Duration, error) {
		l.Flip = condition.Flip
		stats, err := sm.Run(ctx, c.space, l)
		return launchCost + time.Duration(stats.WarpInstructions)*instructionCost, err
	})
	c.inKernel.Store(false)
	c.busy = true
	if ill, ok := errors.AsType[*fault](err); ok {
		return ill
	} else if f, ok := errors.AsType[*sm.Fault](err); ok && f.Kind == sm.StrayAddress {
		return &fault{abi.XidPageFault, err}
	} else if err != nil {
		return &fault{abi.XidException, err}
	}
	return nil
}

// fetch reads through a cache. Where a card might use the stale bytes, the model faults.
func (c *channel) fetch(cache *map[uint64]string, what string, address, n uint64) ([]byte, error) {
	memory, err := c.memory(what, address, n)
	if err != nil {
		return nil, err
	}
	if *cache == nil {
		*cache = map[uint64]string{}
	}
	if cached, ok := (*cache)[address]; !ok {
		(*cache)[address] = string(memory)
	} else if cached != string(memory) {
		return nil, faultf(abi.XidException, "%s at %#x was rewritten, but its cache was not invalidated", what, address)
	}
	return memory, nil
}

func (c *channel) checkQMD(q qmd.QMD, l sm.Launch) error {
	a := c.card.arch
	for _, code := range q.CarveOuts {
		i := slices.IndexFunc(a.CarveOutsKiB, func(kib uint32) bool { return qmd.CarveOutCode(kib) == code })
		if i < 0 || uint64(a.CarveOutsKiB[i])<<10 < q.SharedBytes || !slices.IsSorted(q.CarveOuts[:]) {
			return fmt.Errorf("the QMD's carve-outs %d are not rising sizes of %s that hold %d bytes", q.CarveOuts, a, q.SharedBytes)
		}
	}
	word := uint64(arch.QMDWordOf(a.SMVersions[0]))
	switch {
	case q.ArchitectureWord != 0 && q.ArchitectureWord != word:
		return fmt.Errorf("the QMD is for instruction set %d, but the card is %s", arch.InstructionSetOf(uint32(q.ArchitectureWord)), a)
	case q.Type != 0 && q.Type != qmd.TypeGrid:
		return fmt.Errorf("QMD type %d is unknown to the model", q.Type)
	case q.Program%qmd.ProgramAlignment != 0:
		return fmt.Errorf("the program at %#x is not aligned to %d bytes", q.Program, qmd.ProgramAlignment)
	case q.SharedBytes < arch.ReservedSharedBytes || l.LocalBytes < 0:
		return fmt.Errorf("the QMD's shared (%d) or local (%d) bytes leave out the reserved ones", q.SharedBytes, q.LocalBytes)
	}
	return a.Check(arch.Shape{
		Grid: l.Grid, Block: l.Block, Registers: uint32(q.Registers), Barriers: uint32(q.Barriers),
		SharedBytes: q.SharedBytes - arch.ReservedSharedBytes,
	})
}

func (c *channel) checkWindows(l sm.Launch) error {
	const size = 4 << 30
	for _, w := range []uint64{l.SharedWindow, l.LocalWindow} {
		if w == 0 || w%size != 0 || l.SharedWindow == l.LocalWindow || c.space.overlaps(w, size) {
			return fmt.Errorf("the shared (%#x) and local (%#x) windows need 4 GiB each, aligned and unmapped", l.SharedWindow, l.LocalWindow)
		}
	}
	return nil
}

// checkMemory makes sure that all that a launch may touch is mapped, apart from the kernel's own data.
func (c *channel) checkMemory(q qmd.QMD) error {
	if _, err := c.fetch(&c.cachedCode, "a program", q.Program, prefetchBytes); err != nil {
		return err
	}
	for _, b := range q.Banks {
		if b.Address%qmd.Alignment != 0 || b.Bytes > arch.BankBytes {
			return faultf(abi.XidException, "the constant bank of %d bytes at %#x is misaligned or too large", b.Bytes, b.Address)
		}
		if _, err := c.memory("a constant bank", b.Address, b.Bytes); b.Bytes > 0 && err != nil {
			return err
		}
	}
	perTPC := c.compute.highLow(push.LocalPerTPC)
	if need := q.LocalBytes * uint64(c.card.arch.ThreadsPerSM) * smsPerTPC; perTPC < need {
		return faultf(abi.XidException, "local memory has %d bytes per TPC, but the launch needs %d", perTPC, need)
	}
	gpcs, tpcsPerGPC := c.card.geometry()
	_, err := c.memory("local memory", c.compute.highLow(push.LocalMemory), perTPC*uint64(gpcs*tpcsPerGPC))
	return err
}
