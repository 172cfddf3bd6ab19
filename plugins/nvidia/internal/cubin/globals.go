package cubin

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// GlobalsAlignment holds for the device address of a module's globals.
const GlobalsAlignment = 256

// Globals is a module's __device__ variables, and tables such as that of sinf.
// Code finds their addresses in a constant bank.
type Globals struct {
	Bytes   int
	Initial []byte // the first bytes; the rest start as zero
	slots   map[slot]relocation
}

// slot is the place of an address in a bank that all kernels share.
type slot struct{ bank, offset int }

type relocation struct {
	name     []byte
	linkable bool   // it is a plain address within the globals
	offset   uint64 // from their start
}

// Link returns a kernel's banks for its module's globals at a device address.
func (g *Globals) Link(banks map[int][]byte, address uint64) map[int][]byte {
	linked, copied := maps.Clone(banks), map[int]bool{}
	for s, r := range g.slots {
		if !r.linkable || s.offset+8 > len(linked[s.bank]) {
			continue
		}
		if !copied[s.bank] {
			linked[s.bank], copied[s.bank] = slices.Clone(linked[s.bank]), true
		}
		word := linked[s.bank][s.offset:]
		binary.LittleEndian.PutUint64(word, binary.LittleEndian.Uint64(word)+address+r.offset)
	}
	return linked
}

// readGlobals lays out the module's data, and reads the relocations of its banks.
func (p *parser) readGlobals() error {
	p.globals = &Globals{slots: map[slot]relocation{}}
	starts := map[uint16]uint64{} // by section
	for _, name := range []string{".nv.global.init", ".nv.global"} {
		i := slices.IndexFunc(p.sections, func(s section) bool { return string(s.name) == name })
		if i < 0 || p.patched[uint32(i)] != "" || p.sections[i].Size > math.MaxInt32 || p.sections[i].Addralign > GlobalsAlignment {
			continue
		}
		start := roundUp(p.globals.Bytes, GlobalsAlignment)
		starts[uint16(i)], p.globals.Bytes = uint64(start), start+int(p.sections[i].Size)
		if start == 0 {
			p.globals.Initial = p.sections[i].data
		}
	}
	for _, table := range p.bankRelocations {
		bank, _ := p.sections[table.Info].bank()
		size := binary.Size(elf.Rel64{})
		if elf.SectionType(table.Type) != elf.SHT_REL {
			size = binary.Size(elf.Rela64{})
		}
		for data := table.data; len(data) >= size; data = data[size:] {
			var entry [24]byte // an addend of zero if it has none
			copy(entry[:], data[:size])
			offset, info, addend := binary.LittleEndian.Uint64(entry[:]), binary.LittleEndian.Uint64(entry[8:]), binary.LittleEndian.Uint64(entry[16:])
			if int(elf.R_SYM64(info)) >= len(p.symbols) || offset >= maxBankBytes {
				return damaged("a relocation names nothing")
			}
			const address64 = 2
			target := p.symbols[elf.R_SYM64(info)]
			start, placed := starts[target.Shndx]
			p.globals.slots[slot{bank, int(offset) &^ 7}] = relocation{
				target.name, placed && elf.R_TYPE64(info) == address64 && offset%8 == 0, start + target.Value + addend}
		}
	}
	return nil
}

// findAddresses notes what a kernel reads from the slots that a loader must fill.
func (g *Globals) findAddresses(k *Kernel) {
	var global []byte
	for code := k.Code; len(g.slots) > 0 && len(code) >= sass.InstructionBytes; code = code[sass.InstructionBytes:] {
		bank, offset, ok := sass.ConstantRead(code)
		r, patched := g.slots[slot{bank, offset &^ 7}]
		switch {
		case !ok || !patched:
		case r.linkable:
			global = r.name
		default:
			k.NeedsLoader = cmp.Or(k.NeedsLoader, fmt.Sprintf("the address of %.80q", r.name))
		}
	}
	if global != nil && k.NeedsLoader == "" {
		k.NeedsLoader, k.Globals = fmt.Sprintf("the module global %.80q", global), g
	}
}
