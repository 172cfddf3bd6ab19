// Package sass encodes, decodes, lists and checks NVIDIA machine code. One table
// of instruction forms serves all four.
package sass

import (
	"fmt"
	"sync"
)

// Architecture is what differs between instruction sets, apart from the forms
// that the table limits to some of them.
type Architecture struct {
	InstructionSet int
	// Byte offsets in constant bank 0.
	ParameterBase, Descriptor, StackPointer, BlockSize, GridSize int
	// ReservedShared is the number of bytes at the start of shared memory that code leaves alone.
	ReservedShared int

	uniformBits      int  // width of a uniform register's number
	wordBranches     bool // branch distances count 4-byte words, in two fields
	constantOperands bool // arithmetic may read a constant bank
	fixedDoubles     bool // float64 arithmetic takes a fixed time, and no scoreboard
	staggeredPairs   bool // IMAD.WIDE and IMAD.HI read and write the two registers of a pair in different cycles

	expand   sync.Once
	byOpcode map[uint64][]*form
	byName   map[string][]*form
}

var architectures = []*Architecture{
	{InstructionSet: 86, ParameterBase: 0x160, Descriptor: 0x118, StackPointer: 0x28, GridSize: 0xc,
		uniformBits: 6, constantOperands: true},
	{InstructionSet: 90, ParameterBase: 0x210, Descriptor: 0x208, StackPointer: 0x28, GridSize: 0xc,
		ReservedShared: 1024, uniformBits: 6, wordBranches: true, constantOperands: true, fixedDoubles: true, staggeredPairs: true},
	{InstructionSet: 121, ParameterBase: 0x380, Descriptor: 0x358, StackPointer: 0x37c, BlockSize: 0x360, GridSize: 0x370,
		ReservedShared: 1024, uniformBits: 8, wordBranches: true, staggeredPairs: true},
}

// Lookup finds an architecture by its number, such as 86.
func Lookup(instructionSet int) (*Architecture, error) {
	for _, a := range architectures {
		if a.InstructionSet == instructionSet {
			return a, nil
		}
	}
	return nil, fmt.Errorf("there is no encoder for instruction set %d; choose one of %d", instructionSet, InstructionSets())
}

// InstructionSets lists the numbers that Lookup knows.
func InstructionSets() []int {
	sets := make([]int, len(architectures))
	for i, a := range architectures {
		sets[i] = a.InstructionSet
	}
	return sets
}

// index expands the table on first use, which keeps that work out of every command's start.
func (a *Architecture) index() *Architecture {
	a.expand.Do(func() {
		a.byOpcode, a.byName = map[uint64][]*form{}, map[string][]*form{}
		for _, r := range table {
			for _, f := range r.forms(a) {
				opcode := opcodeField.get(f.fixed)
				a.byOpcode[opcode] = append(a.byOpcode[opcode], f)
				a.byName[f.name] = append(a.byName[f.name], f)
			}
		}
	})
	return a
}
