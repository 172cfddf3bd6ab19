package nvidia

import (
	"cmp"

	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
	"github.com/sched/sched/plugins/nvidia/internal/targetgather"
)

// TargetGather is an instance of the kernel that picks each row's logit at its target.
type TargetGather struct {
	Arch                         string // such as "sm86"
	Rows, Vocabulary, BlockWidth uint64
	// Offsets of the arguments in constant bank 0. Zero stands for the architecture's first three parameters.
	OutputOffset, LogitsOffset, TargetsOffset int
}

// Coppelius is the instance that the Coppelius training artifact uses.
func Coppelius() TargetGather {
	spec, _ := targetgather.Coppelius(86)
	return TargetGather{Arch: "sm86", Rows: spec.Rows, Vocabulary: spec.Vocabulary, BlockWidth: spec.BlockWidth}
}

// Encoded is a kernel's machine code.
type Encoded struct {
	InstructionSet int `json:"instruction_set"`
	Instructions   int `json:"instructions"`
	Bytes          int `json:"bytes"`
	Registers      int `json:"registers"`
	Blocks         int `json:"blocks"` // the smallest grid that covers the rows
	// Listing is the code as text, which a plan can name under "sass".
	Listing string `json:"listing"`
	// Code has no end padding.
	Code []byte `json:"-"`
}

// Encode checks the instance's preconditions, and encodes it.
func (t TargetGather) Encode() (Encoded, error) {
	set, err := program.ParseInstructionSet(t.Arch)
	if err != nil {
		return Encoded{}, err
	}
	a, err := sass.Lookup(set)
	if err != nil {
		return Encoded{}, err
	}
	spec, err := targetgather.Coppelius(set)
	if err != nil {
		return Encoded{}, err
	}
	spec.Rows, spec.Vocabulary, spec.BlockWidth = t.Rows, t.Vocabulary, t.BlockWidth
	spec.OutputOffset = cmp.Or(t.OutputOffset, spec.OutputOffset)
	spec.LogitsOffset = cmp.Or(t.LogitsOffset, spec.LogitsOffset)
	spec.TargetsOffset = cmp.Or(t.TargetsOffset, spec.TargetsOffset)
	encoding, err := spec.Encode()
	if err != nil {
		return Encoded{}, err
	}
	listing, err := a.Disassemble(encoding.Code)
	return Encoded{
		InstructionSet: set, Instructions: encoding.Telemetry.Instructions, Bytes: len(encoding.Code),
		Registers: encoding.Telemetry.Registers, Blocks: int(spec.Blocks()), Listing: listing, Code: encoding.Code,
	}, err
}
