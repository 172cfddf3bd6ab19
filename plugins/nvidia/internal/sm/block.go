package sm

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// turn is how many instructions a warp runs before the others, and the context, get a look.
const turn = 1 << 13

// block is one worker's thread block, reused for each that it runs.
type block struct {
	*machine
	id            [3]uint32
	warps         []warp
	shared, local []byte
	mappings      []mapping // by instruction: the one that it last touched
	instructions  uint64
	places        [lanes]unsafe.Pointer // of the memory access in progress
}

// group is lanes of a warp that are at the same instruction.
type group struct {
	pc     int
	active uint32
	waits  waitKind
	on     uint32 // the number of the barrier, or the lanes awaited
}

type waitKind int

const (
	ready    waitKind = iota
	atRegion          // BSYNC
	atWarpSync
	atBarrier
)

type warp struct {
	*block
	group              // the lanes that are running
	parked     []group // the rest
	first      int     // the thread in lane 0
	alive      uint32
	rows       []row
	predicates [sinkPredicate + 1]uint32
	regions    [16]uint32 // convergence barriers: the lanes that are to meet
	thread     [3]row
	yielded    bool

	barrierMode        string
	barrierVotes       uint32
	votesFor, votesAll int // over the block, at the last barrier
}

func newBlock(m *machine) *block {
	b := &block{machine: m, shared: alignedBytes(m.SharedBytes), mappings: make([]mapping, len(m.program.ops))}
	b.warps = make([]warp, (volume(m.Block)+lanes-1)/lanes)
	for i := range b.warps {
		w := &b.warps[i]
		w.block, w.first, w.rows = b, i*lanes, make([]row, m.program.rows)
		for l := range lanes {
			for axis, v := range coordinates(uint64(w.first+l), m.Block) {
				w.thread[axis][l] = v
			}
		}
	}
	return b
}

// fault stops the launch. Unwinding keeps error checks out of every lane's loop.
func (w *warp) fault(kind FaultKind, lane int, address uint64, format string, args ...any) {
	at := w.pc - 1
	f := &Fault{Kind: kind, PC: uint64(at * sass.InstructionBytes), Instruction: "no instruction", Block: w.id,
		Thread: coordinates(uint64(w.first+lane), w.Block), Address: address, Detail: fmt.Sprintf(format, args...)}
	if ops := w.program.ops; at >= 0 && at < len(ops) && ops[at].in != nil {
		f.Instruction = ops[at].in.String()
	}
	panic(f)
}

func (b *block) run(ctx context.Context, id [3]uint32) (err error) {
	defer func() {
		if r := recover(); r != nil {
			f, ok := r.(*Fault)
			if !ok {
				panic(r)
			}
			err = f
		}
	}()
	b.reset(id)
	for {
		busy := false
		for i := range b.warps {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			busy = b.warps[i].takeTurn() || busy
		}
		if !busy && !b.openBarrier() {
			return nil
		}
	}
}

// reset clears what the last block left, so that results do not depend on which worker ran what.
func (b *block) reset(id [3]uint32) {
	b.id = id
	clear(b.shared)
	clear(b.local)
	for i := range b.warps {
		w := &b.warps[i]
		w.alive = uint32(uint64(1)<<min(lanes, int(volume(b.Block))-w.first) - 1)
		w.group, w.parked, w.regions = group{active: w.alive}, w.parked[:0], [16]uint32{}
		w.predicates = [sinkPredicate + 1]uint32{sass.True: allLanes, uniformPredicates + sass.True: allLanes}
		clear(w.rows[firstRegisterRow:])
	}
}

// takeTurn runs a warp for a while, and reports whether it could go on.
func (w *warp) takeTurn() bool {
	ops, declared := w.program.ops, w.Registers
	w.yielded = false
	for n := range uint64(turn) {
		if w.active == 0 && !w.resume() {
			w.instructions += n
			return false
		}
		w.pc++
		if uint(w.pc-1) >= uint(len(ops)) {
			w.fault(IllegalInstruction, lowest(w.active), 0, "control has left the program")
		}
		o := &ops[w.pc-1]
		if o.registers > declared {
			w.fault(UndeclaredRegister, lowest(w.active), 0, "this needs a count of %d registers, and the launch declares %d", o.registers, declared)
		}
		if mask := w.active & o.guard.read(w); mask != 0 {
			o.run(w, mask)
		}
	}
	w.instructions += turn
	if w.yielded {
		w.abandonRegions()
	}
	w.park(w.active, w.pc, ready, 0)
	return true
}

// abandonRegions lets lanes leave a convergence barrier without those that yield or
// are blocked, which may be waiting for the first ones to free a lock or to exit.
func (w *warp) abandonRegions() (released bool) {
	for i := range w.parked {
		if g := &w.parked[i]; g.waits == atRegion {
			g.waits, released = ready, true
			w.regions[g.on] &^= g.active
		}
	}
	return released
}

// park sets some of the running lanes aside, with any that wait at the same place.
func (w *warp) park(mask uint32, pc int, waits waitKind, on uint32) {
	if mask == 0 {
		return
	}
	w.active &^= mask
	for i := range w.parked {
		if g := &w.parked[i]; g.pc == pc && g.waits == waits && g.on == on {
			g.active |= mask
			return
		}
	}
	w.parked = append(w.parked, group{pc, mask, waits, on})
}

// resume picks the next lanes to run, if any can.
func (w *warp) resume() bool {
	for _, g := range w.parked {
		if g.waits != atRegion && g.waits != atWarpSync {
			continue
		}
		awaited := g.on
		if g.waits == atRegion {
			awaited = w.regions[g.on]
		}
		together := func(other group) bool { return other.waits == g.waits && other.on == g.on }
		for _, other := range w.parked {
			awaited &^= when(together(other), other.active)
		}
		for i := range w.parked {
			if awaited&w.alive == 0 && together(w.parked[i]) {
				w.parked[i].waits = ready
			}
		}
		if awaited&w.alive == 0 && g.waits == atRegion {
			w.regions[g.on] = 0
		}
	}
	i := slices.IndexFunc(w.parked, func(g group) bool { return g.waits == ready })
	if i < 0 {
		return false
	}
	w.group = w.parked[i]
	w.parked = slices.Delete(w.parked, i, i+1)
	return true
}

// openBarrier is called when no warp can run. It releases the barrier at which
// all living threads wait, or reports that there are none.
func (b *block) openBarrier() bool {
	abandoned := false
	for i := range b.warps {
		abandoned = b.warps[i].abandonRegions() || abandoned
	}
	if abandoned {
		return true
	}
	number, votesFor, votesAll := -1, 0, 0
	for i := range b.warps {
		w := &b.warps[i]
		for _, g := range w.parked {
			if g.waits != atBarrier || number >= 0 && number != int(g.on) {
				w.pc = g.pc
				w.fault(Deadlock, lowest(g.active), 0, "threads wait here for others, which wait at another barrier")
			}
			number = int(g.on)
			votesFor += bits.OnesCount32(g.active & w.barrierVotes)
			votesAll += bits.OnesCount32(g.active)
		}
	}
	for i := range b.warps {
		w := &b.warps[i]
		w.votesFor, w.votesAll = votesFor, votesAll
		for j := range w.parked {
			w.parked[j].waits = ready
		}
	}
	return number >= 0
}
