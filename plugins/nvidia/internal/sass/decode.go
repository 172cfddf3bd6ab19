package sass

import (
	"fmt"
	"math"
	"strings"

	"github.com/x448/float16"
)

// UnknownError is an instruction that the table has no form for. It may be valid.
type UnknownError struct {
	Name string
}

func (e *UnknownError) Error() string { return "the instruction table lacks " + e.Name }

// Decode reads the instruction at a byte offset in a program. Every bit must be
// accounted for: an encoding that is not in the table is an *UnknownError, and any
// other error is an instruction that the hardware rejects.
func (a *Architecture) Decode(code []byte, offset int) (Instruction, error) {
	if offset < 0 || len(code)-offset < InstructionBytes {
		return Instruction{}, fmt.Errorf("the code has %d bytes, which is no whole instruction at offset %#x", len(code), offset)
	}
	w := readWord(code[offset:])
	opcode := opcodeField.get(w)
	if opcode == 0 {
		return Instruction{}, fmt.Errorf("opcode 0 is no instruction")
	}
	forms := a.index().byOpcode[opcode]
	for _, f := range forms {
		if in, ok := f.decode(w, offset); ok {
			return in, in.legal()
		}
	}
	name, named := unlisted[opcode&0x1ff]
	switch {
	case len(forms) > 0:
		name = fmt.Sprintf("this form of %s (%#016x %#016x)", forms[0].name, w[0], w[1])
	case !named:
		name = fmt.Sprintf("opcode %#03x", opcode)
	}
	return Instruction{}, &UnknownError{name}
}

func (f *form) decode(w word, offset int) (Instruction, bool) {
	if w[0]&^f.variable[0] != f.fixed[0] || w[1]&^f.variable[1] != f.fixed[1] {
		return Instruction{}, false
	}
	in := Instruction{Mnemonic: f.name, form: f, Operands: make([]Operand, 0, len(f.slots))}
	for _, m := range f.modifiers {
		v := m.bits.get(w)
		if v >= uint64(len(m.names)) || m.names[v] == "?" {
			return in, false
		}
		if !silent(m.names[v]) {
			in.Mnemonic += "." + m.names[v]
		}
		in.choices = append(in.choices, strings.Trim(m.names[v], "(_)"))
	}
	in.Guard = f.guard.decode(w, offset, 1)
	for _, s := range f.slots {
		o := s.decode(w, offset, in.width(s.width))
		if o.Kind == Special && !f.arch.hasSpecial(o.Number) || o.Swizzle == 1 || o.Scale != 0 && o.Base.Number == Zero {
			return in, false
		}
		in.Operands = append(in.Operands, o)
	}
	in.Control = Control{
		Stall: int(stallField.get(w)), Yield: yieldField.get(w) == 1,
		Write: Scoreboard(writeField.get(w)+1) % 8, Read: Scoreboard(readField.get(w)+1) % 8,
		Wait: int(waitField.get(w)), Reuse: int(reuseField.get(w)),
	}
	return in, true
}

func silent(modifier string) bool { return modifier == "_" || modifier[0] == '(' }

func (in *Instruction) width(notation string) int {
	if notation == "" {
		return 1
	}
	switch size := in.Option(notation); {
	case size == "128":
		return 4
	case notation == "2" || strings.Contains(size, "64"):
		return 2
	}
	return 1
}

func registerNumber(f field, w word) int {
	if n := f.get(w); n != f.ones() {
		return int(n)
	}
	return Zero
}

func (s *slot) decode(w word, offset, width int) Operand {
	o := Operand{
		Kind: s.kind, Role: s.role, Width: width, Written: s.role == 'd' || s.role == 'u' || s.role == 'v',
		Number: int(s.number.get(w)), Value: int64(s.value.get(w)),
		Negate: s.negate.get(w) == 1, Absolute: s.absolute.get(w) == 1, Swizzle: int(s.swizzle.get(w)), Scale: int(s.scale.get(w)),
	}
	o.Part = int(s.part.get(w)) * s.partBytes()
	switch s.kind {
	case Immediate:
		if s.notation == "N" {
			o.Value = s.value.getSigned(w) << s.shift
		}
	case Register, UniformRegister:
		o.Number = registerNumber(s.number, w)
	case Real:
		o.Float = realValue(s.notation, uint64(o.Value))
	case Target:
		o.Value = int64(offset) + InstructionBytes + s.value.getSigned(w)<<s.shift
	case Constant, Address:
		o.Value = s.value.getSigned(w) << s.shift
	}
	if s.base != nil {
		o.Base = &Operand{Kind: Register, Number: registerNumber(s.base, w), Width: 1}
		if s.notation == "g" {
			o.Base.Width = 2
		} else if s.uniformIndex() {
			o.Base.Kind = UniformRegister
		}
	}
	if s.extra != nil {
		extra := &Operand{Kind: UniformRegister, Number: registerNumber(s.extra, w), Width: o.Base.Width}
		if s.notation == "g" {
			o.Descriptor = extra
		} else {
			o.Uniform = extra
		}
	}
	if o.unindexed() {
		o.Value = int64(s.value.get(w))
	}
	return o
}

// unindexed reports whether an address is its offset alone, which then has no sign.
func (o *Operand) unindexed() bool {
	return o.Kind == Address && (o.Base == nil || o.Base.Number == Zero) && o.Uniform == nil && o.Descriptor == nil
}

// uniformIndex tells LDCU's constant, with its longer offset, from LDC's.
func (s *slot) uniformIndex() bool { return s.notation == "k" && len(s.value) > 16 }

func realValue(notation string, bits uint64) float64 {
	switch notation {
	case "H":
		return float64(float16.Frombits(uint16(bits)).Float32())
	case "BH":
		return float64(math.Float32frombits(uint32(bits << 16)))
	case "F":
		return float64(math.Float32frombits(uint32(bits)))
	}
	return math.Float64frombits(bits << 32)
}

// legal checks the rules that concern one instruction alone.
func (in *Instruction) legal() (err error) {
	c, m := in.Control, in.Operand('m')
	switch {
	case c.Yield && (c.Stall < 1 || c.Stall > 11):
		return fmt.Errorf("the yield bit goes with stalls from 1 to 11, not %d", c.Stall)
	case c.Write > SB5 || c.Read > SB5:
		return fmt.Errorf("there is no scoreboard 6; use 0 to 5")
	case in.form.name == "DEPBAR" && in.Operand('i').Value > int64(SB5-SB0):
		return fmt.Errorf("there is no scoreboard %d; use 0 to 5", in.Operand('i').Value)
	case strings.HasPrefix(in.form.name, "ATOM") && m.Descriptor != nil && m.Base.Number == Zero:
		return fmt.Errorf("%s with a descriptor needs its address in registers", in.form.name)
	case c.Write != NoScoreboard && writesNothing[in.form.name]:
		return fmt.Errorf("%s has no result, so it cannot set a write scoreboard", in.form.name)
	}
	in.registers(func(o Operand) {
		if o.Number%o.Width != 0 {
			err = fmt.Errorf("%s starts a group of %d registers, so its number must be a multiple of %d", o.registerName(), o.Width, o.Width)
		}
	})
	return err
}

var writesNothing = map[string]bool{"STG": true, "STS": true, "STL": true, "ST": true, "RED": true, "REDG": true, "EXIT": true, "BRA": true}

// ConstantRead finds the constant that the first instruction of some code reads.
// These bits are the same on every architecture, so it needs no table.
func ConstantRead(code []byte) (bank, offset int, ok bool) {
	const ldcu = 0x7ac
	low := readWord(code)[0]
	bank, offset = int(low>>54&31), int(low>>38&0xffff)
	if low&0xfff == ldcu {
		offset = int(low >> 37 & 0x1ffff)
	}
	return bank, offset, shapeKinds[low>>9&7] == "C"
}
