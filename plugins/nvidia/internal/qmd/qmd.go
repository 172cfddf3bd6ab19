// Package qmd encodes and decodes what describes one launch to a card: the queue meta data (QMD),
// in versions 3 to 5, and constant bank 0.
package qmd

import (
	"fmt"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
)

const (
	// Alignment holds for the address of a QMD, and for the address and size of a constant bank.
	Alignment = 256
	// ProgramAlignment holds for a kernel's first instruction.
	ProgramAlignment = 128
	// ReservedLocalBytes lie above each thread's stack pointer.
	ReservedLocalBytes = 1<<24 - arch.StackPointer

	// TypeGrid is the type of a QMD that describes a grid of blocks. Version 3 has no type.
	TypeGrid = 2
)

// Bank is a constant bank. A size of zero leaves it unbound.
type Bank struct {
	Address, Bytes uint64
}

// QMD is the fields that differ between launches.
type QMD struct {
	Type, Group, ArchitectureWord uint64

	Program             uint64
	Grid, Block         [3]uint64
	Registers, Barriers uint64
	SharedBytes         uint64 // per block, with the reserved bytes
	LocalBytes          uint64 // per thread, with the reserved bytes
	// CarveOuts is the least, the preferred and the most shared memory of an SM, each as CarveOutCode gives it.
	CarveOuts [3]uint64
	Banks     [arch.ConstantBanks]Bank
}

// CarveOutCode is how a QMD writes a shared-memory configuration.
func CarveOutCode(kib uint32) uint64 { return uint64(kib)/4 + 1 }

// Bytes is the size of a QMD of the architecture.
func Bytes(a *arch.Arch) int { return layouts[a.QMDVersion].bytes }

// binding ties a value to its place, so that one list serves encoder and decoder.
type binding struct {
	name string
	scaled
	value *uint64
}

func (q *QMD) bindings(l *layout) []binding {
	all := []binding{
		{"type", scaled{bits: l.kind}, &q.Type},
		{"group id", scaled{bits: l.group}, &q.Group},
		{"architecture word", scaled{bits: l.word}, &q.ArchitectureWord},
		{"program address", l.program, &q.Program},
		{"register count", scaled{bits: l.registers}, &q.Registers},
		{"barrier count", scaled{bits: l.barriers}, &q.Barriers},
		{"shared size", l.shared, &q.SharedBytes},
		{"local size", l.local, &q.LocalBytes},
	}
	for i := range 3 {
		all = append(all,
			binding{"grid size", scaled{bits: l.grid[i]}, &q.Grid[i]},
			binding{"block size", scaled{bits: l.block[i]}, &q.Block[i]},
			binding{"carve-out", scaled{bits: l.carveOut[i]}, &q.CarveOuts[i]})
	}
	for i := range uint(len(q.Banks)) {
		all = append(all,
			binding{"bank address", scaled{l.bankAddress.plus(64 * i), l.bankAddress.shift}, &q.Banks[i].Address},
			binding{"bank size", scaled{l.bankSize.plus(64 * i), l.bankSize.shift}, &q.Banks[i].Bytes})
	}
	return all
}

type constant struct {
	name string
	bits
	value uint64
}

// constants are the same in every launch. They make one kernel's writes visible to the next.
func constants(l *layout, version int) []constant {
	return []constant{
		{"major version", l.major, uint64(version)},
		{"global caching", l.globalCaching, 1},
		{"system memory barrier", l.membar, 1},
		{"call limit", l.callLimit, 1},
		{"data cache invalidation", l.invalidateData, 0xF},
		{"bank 0 invalidation", l.bankInvalidate, 1},
	}
}

// Encode returns the QMD's bytes, or names the first value that its field cannot hold.
func (q QMD) Encode(a *arch.Arch) ([]byte, error) {
	l := layouts[a.QMDVersion]
	out := make([]byte, l.bytes)
	for _, b := range q.bindings(l) {
		if b.absent() {
			continue
		}
		v := *b.value
		if v>>b.shift > b.limit() || v>>b.shift<<b.shift != v {
			return nil, fmt.Errorf("QMD %s is %#x, but version %d holds only multiples of %d up to %#x",
				b.name, v, a.QMDVersion, 1<<b.shift, b.limit()<<b.shift)
		}
		b.put(out, v>>b.shift)
	}
	for _, c := range constants(l, a.QMDVersion) {
		if !c.absent() {
			c.put(out, c.value)
		}
	}
	for i, bank := range q.Banks {
		if bank.Bytes > 0 {
			l.bankValid.plus(uint(i)*l.flagStride).put(out, 1)
		}
	}
	return out, nil
}

// Decode reads a QMD of the architecture from the start of memory.
func Decode(a *arch.Arch, memory []byte) (QMD, error) {
	l := layouts[a.QMDVersion]
	var q QMD
	if len(memory) < l.bytes {
		return q, fmt.Errorf("a version %d QMD has %d bytes, not %d", a.QMDVersion, l.bytes, len(memory))
	}
	for _, c := range constants(l, a.QMDVersion) {
		if got := c.get(memory); !c.absent() && got != c.value {
			return q, fmt.Errorf("QMD %s is %d, but %s needs %d", c.name, got, a, c.value)
		}
	}
	for _, b := range q.bindings(l) {
		if !b.absent() {
			*b.value = b.get(memory) << b.shift
		}
	}
	for i := range q.Banks {
		if l.bankValid.plus(uint(i)*l.flagStride).get(memory) == 0 {
			q.Banks[i] = Bank{}
		}
	}
	return q, nil
}
