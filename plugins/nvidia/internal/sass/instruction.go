package sass

import (
	"slices"
	"strings"
)

// InstructionBytes is the size of every instruction.
const InstructionBytes = 16

// Instruction is one machine instruction. Decode fills in more than Encode needs.
type Instruction struct {
	Guard    Operand // the zero value means always
	Mnemonic string  // with its modifiers, such as IMAD.WIDE.U32
	Operands []Operand
	Control  Control

	form    *form
	choices []string // for each of the form's modifiers, its name even if it is a silent default
}

// Control is the scheduling that the hardware leaves to the compiler.
type Control struct {
	Stall       int  // cycles before the next instruction issues
	Yield       bool // bit 109, which only goes with stalls from 1 to 11
	Write, Read Scoreboard
	Wait        int // one bit for each scoreboard that must drain first
	Reuse       int // one bit for each of operands A, B and C
}

// Scoreboard counts results, or reads of operands, that are still in flight.
type Scoreboard int

// The zero value is no scoreboard.
const (
	NoScoreboard Scoreboard = iota
	SB0
	SB1
	SB2
	SB3
	SB4
	SB5
)

// Mask is the scoreboard's bit in Control.Wait.
func (s Scoreboard) Mask() int { return 1 << s >> 1 }

// Kind is the sort of an operand.
type Kind int

// The kinds of operand.
const (
	None Kind = iota
	Register
	UniformRegister
	Predicate
	UniformPredicate
	ConvergenceBarrier
	Special
	Immediate // Value holds the bits
	Real      // Float holds the number
	Constant  // c[Number][Base+Value]
	Address   // desc[Descriptor][Base*Scale+Uniform+Value]
	Target    // Value is a byte offset from the program's start
)

// Zero is the number of RZ and URZ, and True that of PT and UPT.
const (
	Zero = 255
	True = 7
)

// Operand is a source or destination.
type Operand struct {
	Kind             Kind
	Number           int
	Value            int64
	Float            float64
	Negate, Absolute bool
	Swizzle          int // halves: 0 as they are, 2 both low, 3 both high
	Part             int // the byte at which a narrow source starts

	Base                *Operand // index register of an address or constant
	Uniform, Descriptor *Operand
	Scale               int // 1, 2 or 3 multiply the base by 4, 8 or 16

	// Decode fills these in. The table explains the roles.
	Role    byte
	Width   int // consecutive registers
	Written bool
}

// Name is the mnemonic without modifiers.
func (in *Instruction) Name() string {
	name, _, _ := strings.Cut(in.Mnemonic, ".")
	return name
}

// Has reports whether a decoded instruction has a modifier, written or implied.
func (in *Instruction) Has(modifier string) bool { return slices.Contains(in.choices, modifier) }

// Option is a decoded instruction's choice for a modifier that the table labels.
func (in *Instruction) Option(label string) string {
	for i, m := range in.form.modifiers {
		if m.label == label {
			return in.choices[i]
		}
	}
	return ""
}

// Operand finds a decoded instruction's operand by role. Its kind is None if there is none.
func (in *Instruction) Operand(role byte) Operand {
	for _, o := range in.Operands {
		if o.Role == role {
			return o
		}
	}
	return Operand{}
}

// Uniform reports whether a decoded instruction runs once for its whole warp.
func (in *Instruction) Uniform() bool { return in.form.uniform }

// Guarded reports whether a predicate can switch the instruction off.
func (in *Instruction) Guarded() bool {
	return in.Guard.Kind != None && (in.Guard.Number != True || in.Guard.Negate)
}

// registers visits every register operand, those inside addresses included.
func (in *Instruction) registers(visit func(Operand)) {
	each := func(o *Operand) {
		switch {
		case o == nil:
		case (o.Kind == Register || o.Kind == UniformRegister) && o.Number != Zero,
			(o.Kind == Predicate || o.Kind == UniformPredicate) && o.Number != True:
			visit(*o)
		}
	}
	each(&in.Guard)
	for i := range in.Operands {
		o := &in.Operands[i]
		each(o)
		each(o.Base)
		each(o.Uniform)
		each(o.Descriptor)
	}
}

// Registers is the count that a kernel must declare for a decoded instruction:
// the hardware keeps two registers above the highest one in use.
func (in *Instruction) Registers() int {
	count := 0
	in.registers(func(o Operand) {
		if o.Kind == Register {
			count = max(count, o.Number+o.Width+2)
		}
	})
	return count
}

// Special registers.
const (
	LaneID       = 0x00
	ThreadX      = 0x21 // then Y and Z
	BlockX       = 0x25 // then Y and Z
	SharedWindow = 0x2f // the high word of its base
	StackLimit   = 0x37 // the lowest address of a thread's stack
	LaneMaskEQ   = 0x38 // then LT, LE, GT and GE
	Clock        = 0x50
	ClusterBlock = 0x88
	SpecialZero  = 0xff
)

var specialNames = map[int]string{
	LaneID: "SR_LANEID", ThreadX: "SR_TID.X", ThreadX + 1: "SR_TID.Y", ThreadX + 2: "SR_TID.Z",
	BlockX: "SR_CTAID.X", BlockX + 1: "SR_CTAID.Y", BlockX + 2: "SR_CTAID.Z", SharedWindow: "SR_SWINHI", StackLimit: "SR_LMEMHIOFF",
	LaneMaskEQ: "SR_EQMASK", LaneMaskEQ + 1: "SR_LTMASK", LaneMaskEQ + 2: "SR_LEMASK", LaneMaskEQ + 3: "SR_GTMASK",
	LaneMaskEQ + 4: "SR_GEMASK", Clock: "SR_CLOCKLO", ClusterBlock: "SR_CgaCtaId", SpecialZero: "SRZ",
}

func (a *Architecture) hasSpecial(number int) bool {
	return specialNames[number] != "" && (number != ClusterBlock || a.InstructionSet >= 90)
}
