package rm

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/push"
	"github.com/sched/sched/plugins/nvidia/internal/qmd"
)

// Launch is one run of a kernel.
type Launch struct {
	Kernel        *Kernel
	Grid, Block   [3]uint32
	DynamicShared uint32
	Params        []byte // as they lie in bank 0, from the first parameter on
}

// Timing is how long a run took.
type Timing struct {
	Device time.Duration // between the card's own timestamps
	Wall   time.Duration
}

// Sequence is launches that lie ready in the card's memory, each to start when the one before has
// ended. It is valid until its Host prepares another.
type Sequence struct {
	host *Host
	step push.Entry
	warm bool
}

// Run prepares the launches and runs them so many times over.
func (h *Host) Run(ctx context.Context, launches []Launch, repeats int) (Timing, error) {
	s, err := h.Prepare(launches)
	if err != nil {
		return Timing{}, err
	}
	return s.Run(ctx, repeats)
}

// Prepare checks the launches, and writes their QMDs, their banks and the methods that start them.
func (h *Host) Prepare(launches []Launch) (*Sequence, error) {
	if h.closed {
		return nil, ErrClosed
	}
	if len(launches) == 0 {
		return nil, errors.New("there are no launches to run")
	}
	var stack uint32
	for i, l := range launches {
		if l.Kernel == nil || l.Kernel.host != h {
			return nil, fmt.Errorf("launch %d: its kernel was not loaded on this card", i+1)
		}
		if err := l.check(h.device.Arch); err != nil {
			return nil, fmt.Errorf("launch %d (%s): %w", i+1, l.Kernel.program.Name, err)
		}
		stack = max(stack, l.Kernel.program.StackBytes)
	}
	h.prepared = nil
	if err := h.provideStacks(stack); err != nil {
		return nil, err
	}

	action := uint32(push.InvalidateCopySchedule)
	if h.options.Prefetch {
		action = push.PrefetchSchedule
	}
	var step push.Buffer
	room := launchRoom{primary: h.place.QMD.Bytes, overflow: h.place.QMDOverflow.Bytes}
	for i, l := range launches {
		address, err := h.writeLaunch(&room, l)
		if err != nil {
			return nil, fmt.Errorf("launch %d of %d (%s): %w", i+1, len(launches), l.Kernel.program.Name, err)
		}
		step = step.Launch(address, action)
	}
	q := &h.queue
	if copy(q.push.bytes[stepOffset:], step) < len(step) {
		return nil, fmt.Errorf("%d launches do not fit the push buffer's %d bytes", len(launches), q.push.Bytes)
	}
	h.prepared = &Sequence{host: h, step: push.EntryFor(q.push.Device+stepOffset, len(step))}
	return h.prepared, nil
}

func (l Launch) sharedBytes() uint64 {
	return uint64(l.Kernel.program.SharedBytes) + uint64(l.DynamicShared)
}

func (l Launch) check(a *arch.Arch) error {
	if room := arch.BankBytes - a.Bank0.Params; len(l.Params) > room {
		return fmt.Errorf("its parameters have %d bytes, but bank 0 has room for %d", len(l.Params), room)
	}
	p := l.Kernel.program
	return a.Check(arch.Shape{Grid: l.Grid, Block: l.Block, Registers: p.Registers, Barriers: p.Barriers, SharedBytes: l.sharedBytes()})
}

// writeLaunch writes a launch's QMD with its bank 0 behind it, and returns the QMD's address.
func (h *Host) writeLaunch(room *launchRoom, l Launch) (uint64, error) {
	a, region := h.device.Arch, &h.qmds
	offset, err := room.take(a, len(l.Params))
	if err == nil && room.overflowed {
		region, err = &h.overflow, h.provideOverflow()
	}
	if err != nil {
		return 0, err
	}
	bank0 := qmd.Bank0{
		Grid: l.Grid, Block: l.Block, SharedWindow: arena.SharedWindow, LocalWindow: arena.LocalWindow,
		DynamicShared: l.DynamicShared, SMCount: h.device.tpcs * h.device.smsPerTPC, Params: l.Params,
	}.Encode(a)
	q := h.describeLaunch(l)
	q.Banks[0] = qmd.Bank{Address: region.Device + offset + bank0Offset(a), Bytes: uint64(len(bank0))}
	encoded, err := q.Encode(a)
	if err != nil {
		return 0, err
	}
	copy(region.bytes[offset:], encoded)
	copy(region.bytes[offset+bank0Offset(a):], bank0)
	return region.Device + offset, nil
}

// provideOverflow maps the overflow region the first time that it is needed.
func (h *Host) provideOverflow() (err error) {
	if h.overflow.bytes != nil {
		return nil
	}
	var u undo
	if h.overflow, err = h.provide(&u, h.place.QMDOverflow, smallVideo); err != nil {
		return errors.Join(err, u.unwind())
	}
	h.undoBase.push(u.unwind)
	return nil
}

func (h *Host) describeLaunch(l Launch) qmd.QMD {
	a, k := h.device.Arch, l.Kernel
	shared := uint32(roundUp(l.sharedBytes()+arch.ReservedSharedBytes, qmd.Alignment))
	q := qmd.QMD{
		Type: qmd.TypeGrid, Group: 0x3F, ArchitectureWord: uint64(arch.QMDWordOf(h.device.smVersion)),
		Program: k.address, Registers: uint64(k.program.Registers), Barriers: uint64(k.program.Barriers),
		SharedBytes: uint64(shared), LocalBytes: h.localPerThread, Banks: k.banks,
	}
	if h.options.FlipQMDType {
		q.Type = 0
	}
	if h.options.GroupID != nil {
		q.Group = uint64(*h.options.GroupID)
	}
	// The preferred carve-out holds as many blocks as an SM has threads for; the least, only one.
	resident := a.ThreadsPerSM / uint32(roundUp(uint64(l.Block[0]*l.Block[1]*l.Block[2]), 32))
	for i, bytes := range []uint32{shared, shared * resident, a.MaxSharedBytes} {
		q.CarveOuts[i] = qmd.CarveOutCode(a.CarveOutKiB(bytes))
	}
	for i := range 3 {
		q.Grid[i], q.Block[i] = uint64(l.Grid[i]), uint64(l.Block[i])
	}
	return q
}

// Replaced reports whether the Host has begun to prepare another since.
func (s *Sequence) Replaced() bool { return s.host.prepared != s }

// Run runs the sequence so many times over. It makes no ioctl, and a repeat costs one ring entry.
func (s *Sequence) Run(ctx context.Context, repeats int) (Timing, error) {
	h, q := s.host, &s.host.queue
	if err := h.ready(ctx); err != nil {
		return Timing{}, err
	}
	if s.Replaced() {
		return Timing{}, errors.New("the sequence has been replaced by a later one")
	}
	if repeats < 1 {
		return Timing{}, fmt.Errorf("the launches must run at least once, not %d times", repeats)
	}
	start := time.Now()
	b := q.begin()
	if !q.computeBound {
		b, q.computeBound = b.BindCompute(h.device.Arch.ComputeClass, arena.SharedWindow, arena.LocalWindow), true
	}
	if !s.warm {
		b, s.warm = b.SetLocalMemory(h.place.Local.Device, h.localBytesPerTPC(h.localPerThread)).Invalidate(), true
	}
	q.end(b.Stamp(q.semaphores.Device + startSemaphore))

	// Two submissions are in flight, so the card never waits for the CPU. With their own entries,
	// and the one that must stay empty, they fit the ring.
	most := int(q.entries)/2 - 2
	for left := repeats; left > 0; left -= most {
		for range min(left, most) {
			q.add(s.step)
		}
		if err := h.wait(ctx, doneSemaphore, q.finish()-1); err != nil {
			return Timing{}, err
		}
	}
	if err := h.wait(ctx, doneSemaphore, q.ticket); err != nil {
		return Timing{}, err
	}
	return Timing{Device: time.Duration(q.timestamp(doneSemaphore) - q.timestamp(startSemaphore)), Wall: time.Since(start)}, nil
}
