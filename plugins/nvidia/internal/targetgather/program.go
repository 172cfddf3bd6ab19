package targetgather

import "github.com/sched/sched/plugins/nvidia/internal/sass"

// Registers. An address takes the named one and the next.
const (
	row           = 0
	block         = 1
	wordSize      = 2
	targetAddress = 4
	target        = 6
	outputAddress = 8
	logitIndex    = 10
	logitAddress  = 12
	logit         = 14
	descriptor    = 4 // uniform
)

// Scoreboards.
const (
	indices    = sass.SB0
	loads      = sass.SB1
	parameters = sass.SB2
)

// descriptorLoads names the instruction that loads the memory descriptor. Where
// there is none, arithmetic reads parameters directly and accesses take no descriptor.
var descriptorLoads = map[int]struct {
	mnemonic   string
	scoreboard sass.Scoreboard
}{
	90:  {"ULDC.64", sass.NoScoreboard},
	121: {"LDCU.64", parameters},
}

// Encode validates the instance and returns its checked program, without end padding.
func (s Spec) Encode() (sass.Encoding, error) {
	if err := s.Validate(); err != nil {
		return sass.Encoding{}, err
	}
	arch, err := sass.Lookup(s.InstructionSet)
	if err != nil {
		return sass.Encoding{}, err
	}
	load, described := descriptorLoads[s.InstructionSet]
	b := builder{described: described}
	p0, always := sass.Operand{Kind: sass.Predicate}, sass.Operand{Kind: sass.Predicate, Number: sass.True}

	b.add("S2R", r(row), sass.Operand{Kind: sass.Special, Number: sass.ThreadX}).Control.Write = indices
	b.add("S2R", r(block), sass.Operand{Kind: sass.Special, Number: sass.BlockX}).Control.Write = indices
	b.add("IMAD", r(row), r(block), immediate(s.BlockWidth), r(row)).Control.Wait = indices.Mask()
	// Unsigned, so that no surplus row passes for a negative one.
	b.add("ISETP.GT.U32.AND", p0, always, r(row), immediate(s.Rows-1), always)
	b.add("EXIT").Guard = p0
	if described {
		b.add(load.mnemonic, sass.Operand{Kind: sass.UniformRegister, Number: descriptor}, constant(arch.Descriptor)).Control.Write = load.scoreboard
	} else {
		b.add("MOV", r(wordSize), immediate(wordBytes))
	}
	b.address(targetAddress, row, s.TargetsOffset)
	b.add("LDG.E", r(target), b.at(targetAddress)).Control.Write = loads
	b.address(outputAddress, row, s.OutputOffset)
	b.add("IMAD", r(logitIndex), r(row), immediate(s.Vocabulary), r(target)).Control.Wait = loads.Mask()
	b.address(logitAddress, logitIndex, s.LogitsOffset)
	b.add("LDG.E", r(logit), b.at(logitAddress)).Control.Write = loads
	b.add("STG.E", b.at(outputAddress), r(logit)).Control.Wait = loads.Mask()
	b.add("EXIT")
	return arch.Encode(b.program)
}

type builder struct {
	program   []sass.Instruction
	described bool
}

// add appends an instruction with the longest stall, which covers every fixed latency here.
func (b *builder) add(mnemonic string, operands ...sass.Operand) *sass.Instruction {
	b.program = append(b.program, sass.Instruction{Mnemonic: mnemonic, Operands: operands, Control: sass.Control{Stall: 15}})
	return &b.program[len(b.program)-1]
}

// address computes the address of a word in the buffer that a parameter points to.
func (b *builder) address(pair, index, parameter int) {
	if !b.described {
		b.add("IMAD.WIDE.U32", r(pair), r(index), r(wordSize), constant(parameter))
		return
	}
	b.add("LDC.64", r(pair), constant(parameter)).Control.Write = parameters
	b.add("IMAD.WIDE.U32", r(pair), r(index), immediate(wordBytes), r(pair)).Control.Wait = parameters.Mask()
}

func (b *builder) at(pair int) sass.Operand {
	o := sass.Operand{Kind: sass.Address, Base: new(r(pair))}
	if b.described {
		o.Descriptor = &sass.Operand{Kind: sass.UniformRegister, Number: descriptor}
	}
	return o
}

func r(number int) sass.Operand       { return sass.Operand{Kind: sass.Register, Number: number} }
func immediate(v uint64) sass.Operand { return sass.Operand{Kind: sass.Immediate, Value: int64(v)} }
func constant(offset int) sass.Operand {
	return sass.Operand{Kind: sass.Constant, Value: int64(offset)}
}
