package rm

import (
	"fmt"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/qmd"
)

// programRoom hands out the program region. Code grows from its start and modules' globals
// from its end, so that the card never fetches ahead into memory that kernels write.
type programRoom struct {
	arena.Region
	codeBytes, globalsBytes uint64
	globals                 map[*cubin.Globals]uint64 // offsets
}

// placed is a program that has its addresses.
type placed struct {
	image      []byte
	offset     uint64
	banks      [arch.ConstantBanks]qmd.Bank
	newGlobals bool // no earlier program shares them
}

func (r *programRoom) take(p Program) (at placed, err error) {
	globalsBytes := r.globalsBytes
	globalsOffset, shared := r.globals[p.Globals]
	if at.newGlobals = p.Globals != nil && !shared; at.newGlobals {
		globalsBytes += roundUp(uint64(p.Globals.Bytes), cubin.GlobalsAlignment)
		globalsOffset = r.Bytes - globalsBytes
	}
	if p.Globals != nil {
		p.Banks = p.Globals.Link(p.Banks, r.Device+globalsOffset)
	}
	at.offset = r.codeBytes
	if at.image, at.banks, err = p.image(r.Device + at.offset); err != nil {
		return at, fmt.Errorf("kernel %s: %w", p.Name, err)
	}
	need, free := uint64(len(at.image))+globalsBytes-r.globalsBytes, r.Bytes-prefetchBytes-r.codeBytes-r.globalsBytes
	if need > free {
		return at, fmt.Errorf("kernel %s needs %d bytes for code, constants and globals, but the program region has %d of its %d free",
			p.Name, need, free, r.Bytes)
	}
	r.codeBytes, r.globalsBytes = r.codeBytes+uint64(len(at.image)), globalsBytes
	if at.newGlobals {
		r.globals[p.Globals] = globalsOffset
	}
	return at, nil
}

func newProgramRoom(r arena.Region) programRoom {
	return programRoom{Region: r, globals: map[*cubin.Globals]uint64{}}
}

// launchRoom hands out places for QMDs, each with its bank 0 behind it: in the primary region, and then in the overflow.
type launchRoom struct {
	primary, overflow uint64 // sizes
	overflowed        bool
	used              uint64
}

func bank0Offset(a *arch.Arch) uint64 { return roundUp(uint64(qmd.Bytes(a)), qmd.Alignment) }

func (r *launchRoom) take(a *arch.Arch, paramBytes int) (offset uint64, err error) {
	size := bank0Offset(a) + uint64(qmd.Bank0Bytes(a, paramBytes))
	if !r.overflowed && r.used+size > r.primary {
		r.overflowed, r.used = true, 0
	}
	if r.overflowed && r.used+size > r.overflow {
		return 0, fmt.Errorf("the plan's %d bytes for QMDs and parameters are full; repeat fewer launches in more steps", r.primary+r.overflow)
	}
	r.used += size
	return r.used - size, nil
}

// Room tells, without a card, whether Load and Prepare will find room for a step's launches.
type Room struct {
	arch     *arch.Arch
	programs programRoom
	launches launchRoom
}

// NewRoom starts with the plan's regions empty.
func NewRoom(a *arch.Arch, plan arena.Plan) *Room {
	place := plan.Place()
	return &Room{a, newProgramRoom(place.Program), launchRoom{primary: place.QMD.Bytes, overflow: place.QMDOverflow.Bytes}}
}

// Load counts one more program.
func (r *Room) Load(p Program) error {
	_, err := r.programs.take(p)
	return err
}

// Launch counts one more launch.
func (r *Room) Launch(paramBytes int) error {
	_, err := r.launches.take(r.arch, paramBytes)
	return err
}
