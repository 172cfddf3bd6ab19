// Package targetgather generates the kernel that copies, for each row of a
// matrix of logits, the word at that row's target: output[r] = logits[r][targets[r]].
package targetgather

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// Name is the kernel's entry point in a cubin.
const Name = "target_gather"

const (
	wordBytes     = 4
	addressBytes  = 8
	maxBlockWidth = 1024
	maxParameters = 4096
)

// Spec is one instance of the kernel.
type Spec struct {
	InstructionSet int
	// Byte offsets, in constant bank 0, of the three buffers' addresses.
	OutputOffset, LogitsOffset, TargetsOffset int

	Vocabulary, Rows, BlockWidth uint64
}

// Coppelius is the instance of 1024 rows of 12288 tokens in blocks of 256, with
// the arguments in the order output, logits, targets.
func Coppelius(instructionSet int) (Spec, error) {
	arch, err := sass.Lookup(instructionSet)
	if err != nil {
		return Spec{}, err
	}
	base := arch.ParameterBase
	return Spec{
		InstructionSet: instructionSet,
		OutputOffset:   base, LogitsOffset: base + addressBytes, TargetsOffset: base + 2*addressBytes,
		Vocabulary: 12288, Rows: 1024, BlockWidth: 256,
	}, nil
}

// Validate checks the preconditions that depend on the instance alone.
func (s Spec) Validate() error {
	arch, err := sass.Lookup(s.InstructionSet)
	if err != nil {
		return err
	}
	switch {
	case s.Rows == 0:
		return errors.New("rows is 0; target-gather needs at least one row")
	case s.Vocabulary == 0:
		return errors.New("vocabulary is 0; target-gather needs at least one token")
	case s.BlockWidth == 0 || s.BlockWidth > maxBlockWidth:
		return fmt.Errorf("the block width is %d; choose one from 1 to %d", s.BlockWidth, maxBlockWidth)
	case s.Vocabulary > math.MaxUint32/wordBytes:
		return fmt.Errorf("a single row of vocabulary %d × 4 bytes does not fit 32 bits; the largest vocabulary is %d", s.Vocabulary, math.MaxUint32/wordBytes)
	case s.Rows > math.MaxUint32/wordBytes/s.Vocabulary:
		return fmt.Errorf("%d rows × vocabulary %d × 4 bytes does not fit 32 bits; split the rows over several launches (at most %d each)",
			s.Rows, s.Vocabulary, math.MaxUint32/wordBytes/s.Vocabulary)
	}
	first, last := arch.ParameterBase, arch.ParameterBase+maxParameters-addressBytes
	names := [...]string{"output", "logits", "targets"}
	taken := map[int]string{}
	for i, offset := range s.offsets() {
		if offset < first || offset > last || offset%addressBytes != 0 {
			return fmt.Errorf("the %s offset is %#x; on sm_%d it must be a multiple of 8 from %#x to %#x",
				names[i], offset, s.InstructionSet, first, last)
		}
		if other, ok := taken[offset]; ok {
			return fmt.Errorf("%s and %s share the offset %#x; give each its own", other, names[i], offset)
		}
		taken[offset] = names[i]
	}
	return nil
}

func (s Spec) offsets() [3]int { return [3]int{s.OutputOffset, s.LogitsOffset, s.TargetsOffset} }

// Blocks is the smallest grid that covers the rows of a valid instance.
func (s Spec) Blocks() uint32 { return uint32((s.Rows + s.BlockWidth - 1) / s.BlockWidth) }

// CheckLaunch checks that a launch gives every row exactly one thread.
func (s Spec) CheckLaunch(grid, block [3]uint32) error {
	if err := s.Validate(); err != nil {
		return err
	}
	threads := uint64(grid[0]) * s.BlockWidth
	switch {
	case block != [3]uint32{uint32(s.BlockWidth), 1, 1}:
		return fmt.Errorf("the block is %d, but the kernel is encoded for [%d 1 1]", block, s.BlockWidth)
	case grid[1] != 1 || grid[2] != 1:
		return fmt.Errorf("the grid is %d, but target-gather uses only its first dimension", grid)
	case threads < s.Rows:
		return fmt.Errorf("the launch misses rows: %d blocks of %d threads cover %d of %d rows; use %d blocks",
			grid[0], s.BlockWidth, threads, s.Rows, s.Blocks())
	case threads > 1<<32:
		return fmt.Errorf("%d blocks of %d threads overflow the 32-bit row number; use %d blocks", grid[0], s.BlockWidth, s.Blocks())
	}
	return nil
}

// CheckBuffers checks the sizes, in bytes, of the three arguments.
func (s Spec) CheckBuffers(output, logits, targets uint64) error {
	if err := s.Validate(); err != nil {
		return err
	}
	for _, b := range []struct {
		name       string
		has, words uint64
	}{{"output", output, s.Rows}, {"logits", logits, s.Rows * s.Vocabulary}, {"targets", targets, s.Rows}} {
		if b.has < b.words*wordBytes {
			return fmt.Errorf("the %s buffer has %d bytes, but %d rows of vocabulary %d need %d",
				b.name, b.has, s.Rows, s.Vocabulary, b.words*wordBytes)
		}
	}
	return nil
}

// TargetError is a target that names no token.
type TargetError struct {
	Row, Vocabulary uint64
	Target          uint32
}

func (e *TargetError) Error() string {
	value := fmt.Sprint(e.Target)
	if signed := int32(e.Target); signed < 0 {
		value = fmt.Sprintf("%d (%d if signed)", e.Target, signed)
	}
	return fmt.Sprintf("the target of row %d is %s, past the vocabulary of %d; targets run from 0 to %d",
		e.Row, value, e.Vocabulary, e.Vocabulary-1)
}

// CheckTargets checks the targets, little-endian 32-bit words, which the kernel
// itself does not. It returns a *TargetError for the first that is too large.
func (s Spec) CheckTargets(targets []byte) error {
	if err := s.CheckBuffers(math.MaxUint64, math.MaxUint64, uint64(len(targets))); err != nil {
		return err
	}
	for row := range s.Rows {
		if t := binary.LittleEndian.Uint32(targets[row*wordBytes:]); uint64(t) >= s.Vocabulary {
			return &TargetError{Row: row, Target: t, Vocabulary: s.Vocabulary}
		}
	}
	return nil
}

// Reference computes on the CPU the bytes that the kernel must store.
func (s Spec) Reference(logits, targets []byte) ([]byte, error) {
	if err := s.CheckBuffers(math.MaxUint64, uint64(len(logits)), uint64(len(targets))); err != nil {
		return nil, err
	}
	if err := s.CheckTargets(targets); err != nil {
		return nil, err
	}
	output := make([]byte, 0, s.Rows*wordBytes)
	for row := range s.Rows {
		at := (row*s.Vocabulary + uint64(binary.LittleEndian.Uint32(targets[row*wordBytes:]))) * wordBytes
		output = append(output, logits[at:at+wordBytes]...)
	}
	return output, nil
}

// Kernel is the padded program with its resources. Its parameters are the
// output, the logits and the targets, in that order whatever their offsets.
func (s Spec) Kernel() (cubin.Kernel, error) {
	encoding, err := s.Encode()
	if err != nil {
		return cubin.Kernel{}, err
	}
	k, err := cubin.FromListing(Name, &sass.Listing{Encoding: encoding, InstructionSet: s.InstructionSet})
	if err != nil {
		return cubin.Kernel{}, err
	}
	k.RequiredBlock = [3]uint32{uint32(s.BlockWidth), 1, 1}
	for _, offset := range s.offsets() {
		k.Parameters = append(k.Parameters, cubin.Parameter{Offset: offset - k.ParameterBase, Size: addressBytes})
		k.ParameterBytes = max(k.ParameterBytes, offset-k.ParameterBase+addressBytes)
	}
	return k, nil
}
