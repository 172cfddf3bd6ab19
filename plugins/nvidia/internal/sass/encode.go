package sass

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/x448/float16"
)

// Telemetry describes an encoded program.
type Telemetry struct {
	Instructions int
	Bytes        int
	Registers    int // the count to declare: the highest register used, plus three
	Barriers     int
	Scoreboards  int
	StallCycles  int
}

// Encoding is a program as bytes, without end padding.
type Encoding struct {
	Code      []byte
	Telemetry Telemetry
}

// InstructionError names the instruction that cannot be encoded or breaks a rule.
type InstructionError struct {
	Index int
	Cause error
}

func (e *InstructionError) Error() string { return fmt.Sprintf("instruction %d: %v", e.Index, e.Cause) }
func (e *InstructionError) Unwrap() error { return e.Cause }

// Encode turns a program into bytes, and holds those bytes to the hardware's
// rules. Its error is an *InstructionError; the telemetry then covers what came before.
func (a *Architecture) Encode(program []Instruction) (Encoding, error) {
	var code []byte
	var decoded []Instruction
	for i, in := range program {
		w, err := a.encode(in, len(code))
		if err == nil {
			code = w.appendTo(code)
			in, err = a.Decode(code, i*InstructionBytes)
		}
		if err != nil {
			return Encoding{Telemetry: measure(decoded)}, &InstructionError{i, err}
		}
		decoded = append(decoded, in)
	}
	if err := a.check(decoded); err != nil {
		return Encoding{Telemetry: measure(decoded[:err.Index])}, err
	}
	return Encoding{code, measure(decoded)}, nil
}

func measure(program []Instruction) Telemetry {
	t := Telemetry{Instructions: len(program), Bytes: len(program) * InstructionBytes, Registers: 3}
	scoreboards := 0
	for i := range program {
		in := &program[i]
		t.Registers = max(t.Registers, in.Registers())
		t.StallCycles += in.Control.Stall
		scoreboards |= in.Control.Write.Mask() | in.Control.Read.Mask()
		if in.form.name == "BAR" {
			t.Barriers = max(t.Barriers, int(in.Operand('i').Value)+1)
		}
	}
	t.Scoreboards = bits.OnesCount(uint(scoreboards))
	return t
}

// Pad returns code with the ending that a card's instruction prefetch needs: a
// branch to itself, then at least eight NOPs up to a multiple of 128 bytes.
func (a *Architecture) Pad(code []byte) []byte {
	// The table holds both instructions for every architecture.
	spin, _ := a.encode(Instruction{Mnemonic: "BRA", Operands: []Operand{{Kind: Target}}}, 0)
	nop, _ := a.encode(Instruction{Mnemonic: "NOP"}, 0)
	padded := spin.appendTo(slices.Clone(code))
	for n := 0; n < 8 || len(padded)%128 >= InstructionBytes; n++ {
		padded = nop.appendTo(padded)
	}
	return padded
}

// idioms are names that nvdisasm gives to special cases of IMAD.
var idioms = strings.NewReplacer("IMAD.MOV", "IMAD", "IMAD.SHL", "IMAD", "IMAD.IADD", "IMAD")

func (a *Architecture) encode(in Instruction, offset int) (word, error) {
	forms := a.index().byName[in.Name()]
	if forms == nil {
		return word{}, fmt.Errorf("the instruction table for sm_%d has no %.40q", a.InstructionSet, in.Name())
	}
	suffix := strings.TrimPrefix(idioms.Replace(in.Mnemonic), in.Name())
	var wanted []string
	for _, f := range forms {
		w := &writer{word: f.fixed}
		if !f.encodeModifiers(w, suffix) {
			continue
		}
		operands, ok := f.match(in.Operands)
		if !ok {
			wanted = append(wanted, f.synopsis())
			continue
		}
		f.encodeGuard(w, in.Guard)
		in.Control.encode(w)
		for i, s := range f.slots {
			if s.encode(w, operands[i], offset); w.err != nil {
				return word{}, fmt.Errorf("%s: %w", in.Mnemonic, w.err)
			}
		}
		return w.word, w.err
	}
	if wanted == nil {
		return word{}, fmt.Errorf("%.60s has a modifier that is unknown, missing or out of order; one pattern is %s", in.Mnemonic, nearest(forms, suffix).pattern())
	}
	return word{}, errors.New("the operands do not fit " + in.Mnemonic + ", which takes " + strings.Join(wanted, " or "))
}

// nearest is the form that knows the most of some modifiers.
func nearest(forms []*form, suffix string) *form {
	known := func(f *form) (count int) {
		for _, m := range f.modifiers {
			if slices.ContainsFunc(m.names, func(name string) bool { return strings.Contains(suffix+".", "."+name+".") }) {
				count++
			}
		}
		return count
	}
	return slices.MaxFunc(forms, func(a, b *form) int { return known(a) - known(b) })
}

func (f *form) encodeGuard(w *writer, guard Operand) {
	if guard.Kind == None {
		guard = Operand{Kind: f.guard.kind, Number: True}
	}
	if guard.Kind != f.guard.kind {
		w.failf("the guard must be a %s register", registerPrefixes[f.guard.kind])
	}
	f.guard.encode(w, guard, 0)
}

func (c Control) encode(w *writer) {
	w.put("the stall count", stallField, int64(c.Stall))
	w.putFlag("yield", yieldField, c.Yield)
	w.put("the wait mask", waitField, int64(c.Wait))
	w.put("the reuse mask", reuseField, int64(c.Reuse))
	if min(c.Write, c.Read) < NoScoreboard || max(c.Write, c.Read) > SB5 {
		w.failf("scoreboards run from 0 to 5")
	}
	writeField.set(&w.word, uint64(c.Write+7)%8)
	readField.set(&w.word, uint64(c.Read+7)%8)
}

func (f *form) encodeModifiers(w *writer, suffix string) bool {
	for _, m := range f.modifiers {
		choice := slices.IndexFunc(m.names, func(name string) bool { return name != "?" && strings.HasPrefix(suffix+".", "."+name+".") })
		if choice >= 0 {
			suffix = suffix[1+len(m.names[choice]):]
		} else if choice = slices.IndexFunc(m.names, silent); choice < 0 {
			return false
		}
		m.bits.set(&w.word, uint64(choice))
	}
	return suffix == ""
}

// match gives each slot an operand, supplying those that may go unwritten.
func (f *form) match(given []Operand) ([]Operand, bool) {
	operands := make([]Operand, len(f.slots))
	for i, s := range f.slots {
		switch {
		case len(given) > 0 && s.accepts(given[0]) && (!s.optional || len(given) > f.required(i+1)):
			operands[i], given = given[0], given[1:]
		case s.optional:
			operands[i] = Operand{Kind: s.kind, Number: s.unwritten()}
		default:
			return nil, false
		}
	}
	return operands, len(given) == 0
}

func (f *form) required(from int) (count int) {
	for _, s := range f.slots[from:] {
		if !s.optional {
			count++
		}
	}
	return count
}

func (s *slot) unwritten() int {
	switch s.kind {
	case Predicate, UniformPredicate:
		return True
	case Immediate:
		return 0
	}
	return Zero
}

func (s *slot) accepts(o Operand) bool {
	switch s.kind {
	case Real:
		return o.Kind == Real || o.Kind == Immediate
	case Target:
		return o.Kind == Target || o.Kind == Immediate
	case Immediate:
		return o.Kind == Immediate || o.Kind == Real && o.Float == float64(o.Value) && o.Swizzle == 0
	case Constant:
		return o.Kind == Constant && (o.Base == nil || s.base != nil && s.uniformIndex() == (o.Base.Kind == UniformRegister))
	case Address:
		extra, other := o.Uniform, o.Descriptor
		if s.notation == "g" {
			extra, other = other, extra
		}
		return o.Kind == Address && other == nil && (extra != nil) == (s.extra != nil)
	}
	return o.Kind == s.kind
}

func (w *writer) putRegister(f field, o *Operand) {
	switch {
	case o == nil || o.Number == Zero:
		f.set(&w.word, f.ones())
	case o.Number < 0 || uint64(o.Number) >= f.ones():
		w.failf("there is no %s; the last is number %d", o.registerName(), f.ones()-1)
	default:
		f.set(&w.word, uint64(o.Number))
	}
}

func (s *slot) encode(w *writer, o Operand, offset int) {
	w.putFlag("negation", s.negate, o.Negate)
	w.putFlag("an absolute value", s.absolute, o.Absolute)
	w.put("the swizzle", s.swizzle, int64(o.Swizzle))
	if o.Part%s.partBytes() != 0 {
		w.failf("byte %d of a register cannot be picked here", o.Part)
	}
	w.put("the byte", s.part, int64(o.Part/s.partBytes()))
	switch s.kind {
	case Register, UniformRegister:
		w.putRegister(s.number, &o)
	case Immediate:
		if s.notation == "N" {
			w.putSigned("the immediate", s.value, o.Value, s.shift)
			return
		}
		if len(s.value) == 32 && o.Value < 0 && o.Value >= math.MinInt32 {
			o.Value += 1 << 32
		}
		w.put("the immediate", s.value, o.Value)
	case Real:
		if o.Kind == Real {
			o.Value = realBits(w, s.notation, o.Float)
		}
		w.put("the immediate", s.value, o.Value)
	case Target:
		w.putSigned("the branch distance", s.value, o.Value-int64(offset)-InstructionBytes, s.shift)
	case Constant, Address:
		w.put("the bank", s.number, int64(o.Number))
		if o.unindexed() {
			w.put("the address", s.value, o.Value)
		} else {
			w.putSigned("the offset", s.value, o.Value, s.shift)
		}
		w.put("the scale", s.scale, int64(o.Scale))
		w.putRegister(s.base, o.Base)
		if o.Descriptor != nil {
			o.Uniform = o.Descriptor
		}
		w.putRegister(s.extra, o.Uniform)
	default:
		w.put("the register's number", s.number, int64(o.Number))
	}
}

func realBits(w *writer, notation string, v float64) int64 {
	var bits uint64
	switch notation {
	case "H":
		bits = uint64(float16.Fromfloat32(float32(v)).Bits())
	case "BH":
		single := uint64(math.Float32bits(float32(v)))
		bits = (single + 0x7fff + single>>16&1) >> 16
	case "F":
		bits = uint64(math.Float32bits(float32(v)))
	default:
		if bits = math.Float64bits(v) >> 32; math.Float64bits(v)<<32 != 0 {
			w.failf("%v needs more than the 32 high bits of a double; load it into registers", v)
		}
	}
	if math.IsInf(realValue(notation, bits), 0) && !math.IsInf(v, 0) {
		w.failf("%v is too large for the operand", v)
	}
	return int64(bits)
}
