package sass

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// MaxListingBytes is the size of the longest listing that Assemble reads.
const MaxListingBytes = 8 << 20

const (
	maxInstructions   = 1 << 16
	maxParameterBytes = 4096
)

// Listing is an assembled and checked text listing.
type Listing struct {
	Encoding
	InstructionSet int   // from .target
	Parameters     []int // sizes in bytes, from .params; nil if the listing does not say
	SharedBytes    int   // from .shared, without reserved bytes
	StackBytes     int   // from .stack
}

type assembler struct {
	Listing
	program    []Instruction
	lines      []int    // of each instruction
	references []string // the label that each instruction names, if any
	labels     map[string]int
	directives map[string]bool
}

// Assemble parses, encodes and checks a listing. The instruction set may be zero
// if the listing has a .target line. Errors start with "file:line:".
func Assemble(file string, text []byte, instructionSet int) (*Listing, error) {
	if len(text) > MaxListingBytes {
		return nil, fmt.Errorf("%s: the listing has %d bytes, and the limit is %d; compile a kernel this large to a cubin", file, len(text), MaxListingBytes)
	}
	if bytes.IndexByte(text, 0) >= 0 || !utf8.Valid(text) {
		return nil, fmt.Errorf("%s: this is no UTF-8 text; save a listing as UTF-8, or load compiled code as a cubin", file)
	}
	a := assembler{Listing: Listing{InstructionSet: instructionSet}, labels: map[string]int{}, directives: map[string]bool{}}
	number := 0
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		number++
		if err := a.line(line, number); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", file, number, err)
		}
	}
	err := a.finish()
	if failed, ok := errors.AsType[*InstructionError](err); ok {
		return nil, fmt.Errorf("%s:%d: %w", file, a.lines[failed.Index], failed.Cause)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return &a.Listing, nil
}

func stripComments(line string) (string, error) {
	var kept strings.Builder
	for {
		at := strings.IndexAny(line, "/#")
		if at < 0 {
			return strings.TrimSpace(kept.String() + line), nil
		}
		kept.WriteString(line[:at] + " ")
		switch line = line[at:]; {
		case strings.HasPrefix(line, "/*"):
			var closed bool
			if _, line, closed = strings.Cut(line[2:], "*/"); !closed {
				return "", errors.New("a /* comment must end on its own line")
			}
		case strings.HasPrefix(line, "//"), line[0] == '#':
			line = ""
		default:
			return "", errors.New("a comment starts with //, /* or #")
		}
	}
}

func (a *assembler) line(text string, number int) error {
	text, err := stripComments(text)
	if err != nil {
		return err
	}
	if name, rest, ok := strings.Cut(text, ":"); ok && isLabel(name) {
		if _, twice := a.labels[name]; twice {
			return fmt.Errorf("the label %.40q is defined twice", name)
		}
		a.labels[name], text = len(a.program), strings.TrimSpace(rest)
	}
	text = strings.TrimSpace(strings.TrimSuffix(text, ";"))
	switch {
	case text == "":
		return nil
	case strings.Contains(text, ";"):
		return errors.New("text follows the semicolon; write one instruction to a line, with its annotations before the semicolon")
	case text[0] == '.':
		return a.directive(cutWord(strings.ToLower(text)))
	case len(a.program) == maxInstructions:
		return fmt.Errorf("a listing holds at most %d instructions; compile a kernel this large to a cubin", maxInstructions)
	}
	in, label, err := parseInstruction(text)
	a.program, a.lines, a.references = append(a.program, in), append(a.lines, number), append(a.references, label)
	return err
}

func (a *assembler) directive(name, value string) error {
	if a.directives[name] {
		return fmt.Errorf("%s is given twice", name)
	}
	a.directives[name] = true
	switch name {
	case ".target":
		n, ok := parseInteger(strings.TrimPrefix(strings.TrimPrefix(value, "sm"), "_"))
		if !ok {
			return fmt.Errorf("%.40q is no target; write one such as sm_86", value)
		}
		if a.InstructionSet != 0 && a.InstructionSet != int(n) {
			return fmt.Errorf("the listing is for sm_%d, but instruction set %d is wanted", n, a.InstructionSet)
		}
		a.InstructionSet = int(n)
		_, err := Lookup(a.InstructionSet)
		return err
	case ".params":
		a.Parameters = []int{}
		total := 0
		for item := range strings.FieldsSeq(strings.ReplaceAll(value, ",", " ")) {
			n, ok := parseInteger(item)
			if !ok || !slices.Contains([]int64{1, 2, 4, 8, 16}, n) {
				return fmt.Errorf("%.40q is no parameter size; write 1, 2, 4, 8 or 16", item)
			}
			size := int(n)
			if total = (total+size-1)/size*size + size; total > maxParameterBytes {
				return fmt.Errorf("the parameters exceed %d bytes; pass a buffer instead", maxParameterBytes)
			}
			a.Parameters = append(a.Parameters, size)
		}
		return nil
	case ".shared":
		return parseSize(&a.SharedBytes, name, value)
	case ".stack":
		return parseSize(&a.StackBytes, name, value)
	}
	return fmt.Errorf("%.40q is no directive; there are .target, .params, .shared and .stack", name)
}

func parseSize(size *int, name, value string) error {
	const limit = 512 << 10
	n, ok := parseInteger(value)
	if !ok || n < 0 || n > limit {
		return fmt.Errorf("%s is %.40q; give a number of bytes from 0 to %d", name, value, limit)
	}
	*size = int(n)
	return nil
}

func (a *assembler) finish() error {
	if len(a.program) == 0 {
		return errors.New("the listing has no instructions")
	}
	if a.InstructionSet == 0 {
		return errors.New("the listing names no instruction set; add a line such as .target sm_86")
	}
	arch, err := Lookup(a.InstructionSet)
	if err != nil {
		return err
	}
	for i, label := range a.references {
		index, defined := a.labels[label]
		if label != "" && !defined {
			return &InstructionError{i, fmt.Errorf("the label %.40q is not defined", label)}
		}
		for j := range a.program[i].Operands {
			if o := &a.program[i].Operands[j]; o.Kind == Target {
				o.Value = int64(index * InstructionBytes)
			}
		}
	}
	a.Encoding, err = arch.Encode(a.program)
	return err
}
