package sass

import (
	"slices"
	"strings"
)

// form is one encoding of one instruction on one architecture.
type form struct {
	arch      *Architecture
	name      string
	fixed     word
	variable  word // every bit that a field holds
	modifiers []modifier
	guard     slot
	slots     []slot
	uniform   bool
	queue     trait
}

type modifier struct {
	label string
	bits  field
	names []string
}

// slot says where the parts of an operand lie.
type slot struct {
	role     byte
	kind     Kind
	notation string // the table's kind, where Kind does not say enough
	optional bool
	inverts  bool // negation is bitwise
	width    string

	number, value             field
	negate, absolute, swizzle field
	base, extra, scale        field // extra is a descriptor or a uniform offset
	shift                     int   // value counts units of 1<<shift bytes
	part                      field // picks a byte if it has two bits, and a half if it has one
}

const (
	uniformBit   = 1 << (91 - 64)
	operandFlags = "?-~|hBH"
)

// forms expands a row for an architecture.
func (r row) forms(a *Architecture) []*form {
	if limit := r.traits & (on86 | on90 | on121); limit != 0 && limit&architectureTraits[a.InstructionSet] == 0 {
		return nil
	}
	if r.shapes == "" {
		return []*form{r.form(a, 0)}
	}
	var forms []*form
	for _, digit := range r.shapes {
		if shape := int(digit - '0'); a.constantOperands || shape != 3 && shape != 5 {
			forms = append(forms, r.form(a, shape))
		}
	}
	if r.traits&twinned != 0 {
		r.name, r.opcode, r.high, r.traits = "U"+r.name, r.opcode|0x80, r.high|uniformBit, r.traits&^twinned|uniform
		r.shapes = strings.NewReplacer("3", "", "5", "", "6", "", "7", "").Replace(r.shapes)
		if r.high&0xff == 0xff { // an unused source holds the zero register
			r.high = r.high&^0xff | span(0, a.uniformBits).ones()
		}
		forms = append(forms, r.forms(a)...)
	}
	return forms
}

func (r row) form(a *Architecture, shape int) *form {
	f := &form{arch: a, name: r.name, fixed: word{r.opcode | uint64(shape)<<9, r.high}, uniform: r.traits&uniform != 0, queue: r.traits & queues}
	if shape >= 6 {
		f.fixed[1] |= uniformBit
	}
	if f.queue == viaDouble && a.fixedDoubles {
		f.queue = 0
	}
	f.guard = slot{kind: Predicate, number: span(12, 3), negate: span(15, 1)}
	if f.uniform {
		f.guard.kind = UniformPredicate
	}
	for text := range strings.FieldsSeq(r.modifiers) {
		f.modifiers = append(f.modifiers, parseModifier(text))
	}
	for text := range strings.FieldsSeq(r.operands) {
		if s := r.slot(a, text, shape); s.notation == "H" || s.notation == "BH" {
			f.slots = append(f.slots, r.slot(a, "i="+s.notation+"@48-63", shape), r.slot(a, "j="+s.notation+"@32-47", shape))
		} else {
			f.slots = append(f.slots, s)
		}
	}
	for _, bits := range f.fields() {
		bits.set(&f.variable, bits.ones())
		bits.set(&f.fixed, 0)
	}
	return f
}

func (f *form) fields() []field {
	fields := []field{f.guard.number, f.guard.negate, stallField, yieldField, writeField, readField, waitField, reuseField}
	for _, m := range f.modifiers {
		fields = append(fields, m.bits)
	}
	for _, s := range f.slots {
		fields = append(fields, s.number, s.value, s.negate, s.absolute, s.swizzle, s.base, s.extra, s.scale, s.part)
	}
	return fields
}

func parseModifier(text string) modifier {
	if common, ok := commonModifiers[text]; ok {
		text = common
	}
	var m modifier
	if label, rest, ok := strings.Cut(text, "="); ok {
		m.label, text = label, rest
	}
	if bits, rest, ok := strings.Cut(text, ":"); ok {
		m.bits, text = parseField(bits), rest
	}
	m.names = strings.Split(text, ",")
	return m
}

// usualPlaces gives each role's kind and bits, unless the table says otherwise.
var usualPlaces = map[byte][2]string{
	'd': {"R", "16"}, 'a': {"R", "24"}, 'u': {"P", "81"}, 'v': {"P", "84"}, 'p': {"P", "87"}, 'q': {"P", "77"}, 'r': {"P", "68"},
	'i': {"I", ""}, 'j': {"I", ""}, 'x': {"SR", "72-79"}, 'n': {"B", "16-19"}, 't': {"T", ""},
}

// shapeKinds gives the kind of whichever of b and c lies in bits 32 to 63.
var shapeKinds = [8]string{1: "R", 2: "I", 3: "C", 4: "I", 5: "C", 6: "UR", 7: "UR"}

// flagBits gives, by a source's lowest bit, those of its negation, absolute value and swizzle.
var flagBits = map[uint8][3]int{24: {72, 73, 74}, 32: {63, 62, 60}, 40: {63, 62, 60}, 64: {75, 74, 81}}

// place finds a role's kind and bits in one shape of the row.
func (r row) place(role byte, shape int) (kind, at string) {
	if role != 'b' && role != 'c' {
		return usualPlaces[role][0], usualPlaces[role][1]
	}
	hasC := slices.ContainsFunc(strings.Fields(r.operands), func(o string) bool { return strings.TrimLeft(o, operandFlags)[0] == 'c' })
	if swapped := hasC && (shape == 2 || shape == 3 || shape == 7); swapped == (role == 'b') {
		return "R", "64"
	}
	switch kind = shapeKinds[shape]; {
	case kind == "C":
		return kind, "40-53"
	case kind != "I":
		return kind, "32"
	case r.traits&single != 0:
		kind = "F"
	case r.traits&double != 0:
		kind = "D"
	case r.traits&half != 0:
		kind = "H"
	case r.traits&brain != 0:
		kind = "BH"
	}
	return kind, "32-63"
}

func (r row) slot(a *Architecture, text string, shape int) slot {
	body := strings.TrimLeft(text, operandFlags)
	flags := text[:len(text)-len(body)]
	body, width, _ := strings.Cut(body, "*")
	body, negation, _ := strings.Cut(body, "/")
	body, at, placed := strings.Cut(body, "@")
	_, kind, typed := strings.Cut(body, "=")
	s := slot{role: body[0], width: width, optional: strings.Contains(flags, "?"), inverts: strings.Contains(flags, "~")}
	usualKind, usualAt := r.place(s.role, shape)
	if !typed {
		kind = usualKind
	}
	if !placed {
		at = usualAt
	}
	if r.traits&uniform != 0 && (kind == "R" || kind == "P") {
		kind = "U" + kind
	}
	s.notation = kind
	s.layOut(a, at, r)
	if s.kind == Register || s.kind == UniformRegister || kind == "C" {
		bits := flagBits[parseField(at)[0]]
		if negation != "" {
			bits[0] = tableNumber(negation)
		} else if at == "64" && r.traits&(half|brain) != 0 {
			bits = [3]int{84, 83, 81}
		}
		if strings.ContainsAny(flags, "-~") {
			s.negate = span(bits[0], 1)
		}
		if strings.Contains(flags, "|") {
			s.absolute = span(bits[1], 1)
		}
		if strings.Contains(flags, "h") {
			s.swizzle = span(bits[2], 2)
		}
		s.part = span(bits[2], 2*strings.Count(flags, "B")+strings.Count(flags, "H"))
	}
	return s
}

func (s *slot) layOut(a *Architecture, at string, r row) {
	switch s.notation {
	case "R":
		s.kind, s.number = Register, span(tableNumber(at), 8)
	case "UR":
		s.kind, s.number = UniformRegister, span(tableNumber(at), a.uniformBits)
	case "P", "UP":
		s.kind, s.number = Predicate, span(tableNumber(at), 3)
		if s.notation == "UP" {
			s.kind = UniformPredicate
		}
		if s.role != 'u' && s.role != 'v' {
			s.negate = span(tableNumber(at)+3, 1)
		}
	case "SR":
		s.kind, s.number = Special, parseField(at)
	case "B":
		s.kind, s.number = ConvergenceBarrier, parseField(at)
	case "PR":
		s.kind = Immediate
	case "I", "SB":
		s.kind, s.value = Immediate, parseField(at)
	case "H", "BH", "F", "D":
		s.kind, s.value = Real, parseField(at)
	case "C", "k":
		s.kind, s.number, s.value = Constant, span(54, 5), parseField(at)
		s.shift = max(0, 16-len(s.value))
		if s.notation == "k" {
			s.base = span(24, 8)
		}
	case "g", "s":
		s.kind, s.base, s.value = Address, span(24, 8), span(40, 24)
		if r.opcode&shortOffset != 0 {
			s.value = span(40, 23)
		}
		if at != "" {
			s.extra = span(tableNumber(at), a.uniformBits)
		}
		if r.traits&viaShared != 0 && a.ReservedShared == 0 {
			s.scale = span(78, 2)
		}
	case "N": // a signed number; without a place, a distance in the bits of a target
		if s.kind, s.value, s.shift = Immediate, a.distanceField(), 2; at != "" {
			s.value, s.shift = parseField(at), 0
		}
	case "T":
		if s.kind, s.value, s.shift = Target, a.distanceField(), 2; at != "" {
			s.value = parseField(at)
		}
	default:
		panic("sass: instruction table: " + r.name + " has an operand of kind " + s.notation)
	}
}

func (a *Architecture) distanceField() field {
	if a.wordBranches {
		return append(span(16, 8), span(34, 48)...)
	}
	return span(34, 48)
}

// partBytes is the size of the pieces that a slot can pick from a word.
func (s *slot) partBytes() int { return 4 >> len(s.part) }
