package rm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/qmd"
)

// Program is one kernel's code, and what it declares.
type Program struct {
	Name        string
	Code        []byte // Load adds end padding where it is missing
	Registers   uint32
	Barriers    uint32
	SharedBytes uint32 // static, without the reserved bytes
	StackBytes  uint32
	Banks       map[int][]byte // constant banks 1 to 7
	Globals     *cubin.Globals // of its module, if it uses them
}

// Kernel is a program in a card's memory.
type Kernel struct {
	host    *Host
	program Program
	address uint64
	banks   [arch.ConstantBanks]qmd.Bank
}

const (
	instructionBytes = 16
	// prefetchBytes must stay mapped past the last program, because the card fetches ahead.
	prefetchBytes = arena.PageBytes
	// maxStackBytes is CUDA's own limit for a thread.
	maxStackBytes = 512 << 10
)

// nop is the same instruction on every architecture.
var nop = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, 0x7918), 0x000FC00000000000)

// Load puts a program, its constant banks and its module's globals in the program region.
func (h *Host) Load(p Program) (*Kernel, error) {
	if h.closed {
		return nil, ErrClosed
	}
	at, err := h.programRoom.take(p)
	if err != nil {
		return nil, err
	}
	copy(h.program.bytes[at.offset:], at.image)
	if at.newGlobals {
		globals := h.program.bytes[h.programRoom.globals[p.Globals]:][:p.Globals.Bytes]
		clear(globals[copy(globals, p.Globals.Initial):])
	}
	if h.prepared != nil {
		h.prepared.warm = false // the card may have fetched ahead into what is now code
	}
	return &Kernel{h, p, h.program.Device + at.offset, at.banks}, nil
}

// image is the code and then the banks, for a program at the given address.
func (p Program) image(address uint64) (image []byte, banks [arch.ConstantBanks]qmd.Bank, err error) {
	if len(p.Code) == 0 || len(p.Code)%instructionBytes != 0 {
		return nil, banks, fmt.Errorf("its code has %d bytes, which is no whole number of instructions", len(p.Code))
	}
	if p.StackBytes > maxStackBytes {
		return nil, banks, fmt.Errorf("its stack has %d bytes per thread; the most is %d", p.StackBytes, maxStackBytes)
	}
	// An all-zero word is an illegal instruction, so fetching ahead should meet none.
	image = slices.Clone(p.Code)
	for len(image) < len(p.Code)+qmd.ProgramAlignment || len(image)%qmd.Alignment != 0 {
		image = append(image, nop...)
	}
	for _, i := range slices.Sorted(maps.Keys(p.Banks)) {
		data := p.Banks[i]
		if i < 1 || i >= arch.ConstantBanks || len(data) > arch.BankBytes {
			return nil, banks, fmt.Errorf("it has a constant bank %d of %d bytes; banks run from 1 to %d, with at most %d bytes each",
				i, len(data), arch.ConstantBanks-1, arch.BankBytes)
		}
		size := roundUp(uint64(len(data)), qmd.Alignment)
		banks[i] = qmd.Bank{Address: address + uint64(len(image)), Bytes: size}
		image = append(append(image, data...), make([]byte, int(size)-len(data))...)
	}
	return image, banks, nil
}

// localBytesPerTPC is the local memory of all the threads that one pair of SMs can hold.
func (h *Host) localBytesPerTPC(perThread uint64) uint64 {
	return roundUp(roundUp(perThread*32, 0x200)*uint64(h.device.warpsPerSM)*uint64(h.device.smsPerTPC), 0x8000)
}

// provideStacks grows local memory until every thread on the card can have a stack of this size.
func (h *Host) provideStacks(stackBytes uint32) error {
	perThread := roundUp(uint64(stackBytes)+qmd.ReservedLocalBytes, 32)
	if perThread <= h.localPerThread {
		return nil
	}
	r := h.place.Local
	need := roundUp(h.localBytesPerTPC(perThread)*uint64(h.device.tpcs), arena.Alignment)
	if need > r.Bytes {
		return fmt.Errorf("a stack of %d bytes per thread needs %d bytes of local memory on this card, but the plan has room for %d",
			stackBytes, need, r.Bytes)
	}
	r.Bytes, h.localPerThread = need, 0
	if err := h.undoLocal.unwind(); err != nil {
		return errors.Join(err, h.Close())
	}
	if _, err := h.provide(&h.undoLocal, r, bulkVideo); err != nil {
		return errors.Join(err, h.undoLocal.unwind())
	}
	h.localPerThread = perThread
	return nil
}

func roundUp(n, to uint64) uint64 { return (n + to - 1) / to * to }
