package sass

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Disassemble prints code as a listing that Assemble reads.
func (a *Architecture) Disassemble(code []byte) (string, error) {
	var text strings.Builder
	fmt.Fprintf(&text, ".target sm_%d\n", a.InstructionSet)
	for offset := 0; offset < len(code); offset += InstructionBytes {
		in, err := a.Decode(code, offset)
		if err != nil {
			return "", &InstructionError{offset / InstructionBytes, err}
		}
		fmt.Fprintf(&text, "/*%04x*/ %-52s%s ;\n", offset, in.String(), in.Control)
	}
	return text.String(), nil
}

// String prints a decoded instruction as nvdisasm does, without its control fields.
func (in *Instruction) String() string {
	var text strings.Builder
	if in.Guarded() {
		text.WriteString("@" + in.form.guard.format(in.Guard) + " ")
	}
	text.WriteString(in.Mnemonic)
	separator := " "
	for i, s := range in.form.slots {
		// IADD3's first carry must be written if its second is.
		holdsPlace := s.role == 'u' && in.Operand('v').Kind != None && in.Operand('v').Number != True
		if o := in.Operands[i]; !s.optional || o.Number != s.unwritten() || o.Value != 0 || o.Negate || holdsPlace {
			text.WriteString(separator + s.format(o))
			separator = ", "
		}
	}
	return text.String()
}

// String prints the annotations of a listing, each after a space.
func (c Control) String() string {
	text := fmt.Sprintf(" &stall=%d", c.Stall)
	if c.Yield {
		text += " &yield"
	}
	if c.Write != NoScoreboard {
		text += fmt.Sprintf(" &write=%d", c.Write-SB0)
	}
	if c.Read != NoScoreboard {
		text += fmt.Sprintf(" &read=%d", c.Read-SB0)
	}
	separator := " &wait="
	for s := SB0; s <= SB5; s++ {
		if c.Wait&s.Mask() != 0 {
			text += fmt.Sprintf("%s%d", separator, s-SB0)
			separator = ","
		}
	}
	if c.Reuse != 0 {
		text += fmt.Sprintf(" &reuse=%d", c.Reuse)
	}
	return text
}

var registerPrefixes = map[Kind]string{Register: "R", UniformRegister: "UR", Predicate: "P", UniformPredicate: "UP", ConvergenceBarrier: "B"}

func (o *Operand) registerName() string {
	prefix := registerPrefixes[o.Kind]
	switch {
	case strings.HasSuffix(prefix, "R") && o.Number == Zero:
		return prefix + "Z"
	case strings.HasSuffix(prefix, "P") && o.Number == True:
		return prefix + "T"
	}
	return prefix + strconv.Itoa(o.Number)
}

var swizzleNames = [4]string{2: ".H0_H0", 3: ".H1_H1"}

func (s *slot) format(o Operand) string {
	var text string
	switch {
	case s.notation == "PR":
		return "PR"
	case s.notation == "SB":
		return fmt.Sprintf("SB%d", o.Value)
	case o.Kind == Special:
		return specialNames[o.Number]
	case o.Kind == Immediate, o.Kind == Target, o.Kind == Real && math.IsNaN(o.Float):
		return fmt.Sprintf("%#x", o.Value)
	case o.Kind == Real && s.notation == "D":
		return strconv.FormatFloat(o.Float, 'g', -1, 64)
	case o.Kind == Real:
		return strconv.FormatFloat(o.Float, 'g', -1, 32)
	case o.Kind == Constant:
		text = fmt.Sprintf("c[%#x][%s]", o.Number, o.sum())
	case o.Descriptor != nil:
		text = fmt.Sprintf("desc[%s][%s]", o.Descriptor.registerName(), o.sum())
	case o.Kind == Address:
		text = "[" + o.sum() + "]"
	default:
		text = o.registerName()
	}
	if o.Absolute {
		text = "|" + text + "|"
	}
	switch {
	case !o.Negate:
	case o.Kind == Predicate || o.Kind == UniformPredicate:
		text = "!" + text
	case s.inverts:
		text = "~" + text
	default:
		text = "-" + text
	}
	if o.Part != 0 {
		text += fmt.Sprintf(".%c%d", "BH"[s.partBytes()/2], o.Part/s.partBytes())
	}
	return text + swizzleNames[o.Swizzle]
}

func (o *Operand) sum() string {
	var terms []string
	if o.Base != nil && (o.Base.Number != Zero || o.Scale != 0) {
		term := o.Base.registerName() + [4]string{"", ".X4", ".X8", ".X16"}[o.Scale]
		if o.Descriptor != nil {
			term += ".64"
		}
		terms = append(terms, term)
	}
	if o.Uniform != nil {
		terms = append(terms, o.Uniform.registerName())
	}
	if o.Value != 0 || terms == nil {
		terms = append(terms, fmt.Sprintf("%#x", o.Value))
	}
	return strings.Join(terms, "+")
}

// synopsis shows the kinds of a form's operands.
func (f *form) synopsis() string {
	kinds := map[Kind]string{Special: "SR_…", Immediate: "integer", Real: "number", Constant: "c[…][…]", Address: "[R+…]", Target: "label"}
	parts := make([]string, len(f.slots))
	for i, s := range f.slots {
		parts[i] = kinds[s.kind] + registerPrefixes[s.kind]
		if s.extra != nil {
			parts[i] = map[string]string{"g": "desc[UR][R.64+…]", "s": "[R+UR+…]"}[s.notation]
		}
		if s.optional {
			parts[i] += "?"
		}
	}
	return "(" + strings.Join(parts, ", ") + ")"
}

// pattern shows a form's modifiers.
func (f *form) pattern() string {
	text := f.name
	for _, m := range f.modifiers {
		written := slices.DeleteFunc(slices.Clone(m.names), func(name string) bool { return name == "?" || silent(name) })
		switch choices := "." + strings.Join(written, "|"); {
		case len(written) == 0:
		case slices.ContainsFunc(m.names, silent):
			text += "[" + choices + "]"
		default:
			text += choices
		}
	}
	return text
}
