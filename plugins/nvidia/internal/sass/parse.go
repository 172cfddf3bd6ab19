package sass

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// parseInstruction reads a line without its label, comments and semicolon. A
// branch's label is returned for the caller to resolve.
func parseInstruction(text string) (in Instruction, label string, err error) {
	text, annotations, _ := strings.Cut(text, "&")
	if in.Control, err = parseControl(annotations); err != nil {
		return in, "", err
	}
	first, rest := cutWord(text)
	if guard, ok := strings.CutPrefix(first, "@"); ok {
		if in.Guard, ok = parseOperand(strings.ToUpper(guard)); !ok {
			return in, "", fmt.Errorf("the guard %.40q is no predicate; write @P0 or @!P0", first)
		}
		first, rest = cutWord(rest)
	}
	if in.Mnemonic = strings.ReplaceAll(strings.ToUpper(first), "16X2", "16x2"); !isLabel(first) {
		return in, "", fmt.Errorf("%.40q is no mnemonic; write an instruction as [@P0] NAME.MODIFIER OPERAND, …", first)
	}
	if rest == "" {
		return in, "", nil
	}
	if in.Name() == "RET" || strings.HasPrefix(in.Name(), "BRX") { // nvdisasm writes no comma before their last operand
		rest = strings.Join(strings.Fields(strings.ReplaceAll(rest, ",", " ")), ",")
	}
	const maxOperands = 10
	for _, part := range strings.SplitN(rest, ",", maxOperands) {
		part = strings.TrimSpace(part)
		o, ok := parseOperand(strings.ToUpper(part))
		if name := strings.TrimSuffix(strings.TrimPrefix(part, "`("), ")"); !ok && label == "" && branches[in.Name()] && isLabel(name) {
			o, ok, label = Operand{Kind: Target}, true, name
		}
		if !ok {
			return in, "", fmt.Errorf("%.40q is no operand; write one such as R0, UR4, P0, 0x10, 1.5, c[0x0][0x160] or [R2+0x4]", part)
		}
		in.Operands = append(in.Operands, o)
	}
	return in, label, nil
}

var branches = map[string]bool{"BRA": true, "BSSY": true, "CALL": true, "RET": true, "WARPSYNC": true}

func cutWord(text string) (first, rest string) {
	text = strings.TrimSpace(text)
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}

func isLabel(name string) bool {
	return name != "" && (name[0] < '0' || name[0] > '9') &&
		strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789_.$") == ""
}

func parseControl(annotations string) (Control, error) {
	c := Control{Stall: 15}
	if annotations == "" {
		return c, nil
	}
	seen := map[string]bool{}
	for text := range strings.SplitSeq(annotations, "&") {
		text = strings.TrimSpace(text)
		key, value, valued := strings.Cut(strings.ToLower(text), "=")
		if seen[key] {
			return c, fmt.Errorf("&%s is given twice", key)
		}
		seen[key] = true
		n, ok := parseInteger(value)
		switch {
		case key == "yield" && !valued:
			c.Yield, ok = true, true
		case key == "stall":
			c.Stall = int(n)
		case key == "reuse":
			c.Reuse = int(n)
		case key == "write":
			c.Write, ok = parseScoreboard(value)
		case key == "read":
			c.Read, ok = parseScoreboard(value)
		case key == "wait":
			ok = true
			for item := range strings.SplitSeq(value, ",") {
				s, valid := parseScoreboard(item)
				c.Wait, ok = c.Wait|s.Mask(), ok && valid
			}
		default:
			ok = false
		}
		if !ok {
			return c, fmt.Errorf("%.40q is no annotation; write &stall=0…15, &yield, &write=0…5, &read=0…5, &wait=0,1,… or &reuse=0…15", "&"+text)
		}
	}
	return c, nil
}

func parseScoreboard(text string) (Scoreboard, bool) {
	if n, ok := parseInteger(text); ok && n >= 0 && n <= int64(SB5-SB0) {
		return SB0 + Scoreboard(n), true
	}
	return NoScoreboard, false
}

// parseInteger reads decimal or hexadecimal. A leading zero does not mean octal.
func parseInteger(text string) (int64, bool) {
	digits, negative := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), "-")
	base := 10
	if hex, ok := strings.CutPrefix(digits, "0x"); ok {
		digits, base = hex, 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if negative {
		return -int64(n), err == nil && n <= 1<<63
	}
	return int64(n), err == nil
}

// cutSelector removes the suffix, inside or outside |…|, that picks pieces of a word, and gives its index.
func cutSelector(text string, names []string) (string, int) {
	for i, name := range names {
		if before, after, found := strings.Cut(text, name); found && name != "" && (after == "" || after == "|") {
			return before + after, i
		}
	}
	return text, 0
}

// parseOperand reads an operand in upper case.
func parseOperand(text string) (o Operand, ok bool) {
	if o, ok = parseNumber(text); ok {
		return o, true
	}
	text = strings.Replace(text, ".REUSE", "", 1) // a hint that is safe to drop
	text, swizzle := cutSelector(text, swizzleNames[:])
	text, part := cutSelector(text, []string{1: ".B1", 2: ".B2", 3: ".B3"})
	if part == 0 {
		text, part = cutSelector(text, []string{2: ".H1"})
	}
	negate := text != "" && strings.Contains("-~!", text[:1])
	if negate {
		text = text[1:]
	}
	absolute := len(text) > 2 && text[0] == '|' && text[len(text)-1] == '|'
	if absolute {
		text = text[1 : len(text)-1]
	}
	if strings.HasSuffix(text, "]") {
		o, ok = parseMemory(strings.ReplaceAll(text, " ", ""))
	} else {
		o, ok = parseRegister(text)
	}
	o.Negate, o.Absolute, o.Swizzle, o.Part = negate, absolute, swizzle, part
	return o, ok
}

func parseNumber(text string) (Operand, bool) {
	n, whole := parseInteger(text)
	switch {
	case strings.Contains(text, "0X"):
		return Operand{Kind: Immediate, Value: n}, whole
	case text == "PR":
		return Operand{Kind: Immediate}, true
	case len(text) == 3 && strings.HasPrefix(text, "SB"):
		s, ok := parseScoreboard(text[2:])
		return Operand{Kind: Immediate, Value: int64(s - SB0)}, ok
	case text == "+QNAN":
		return Operand{Kind: Real, Float: math.Float64frombits(0x7ff8 << 48)}, true
	case text == "-QNAN":
		return Operand{Kind: Real, Float: math.Float64frombits(0xfff8 << 48)}, true
	}
	// A decimal serves as an integer too if it is one.
	v, err := strconv.ParseFloat(text, 64)
	if !whole {
		n = 0
	}
	return Operand{Kind: Real, Float: v, Value: n}, err == nil && !math.IsNaN(v)
}

func parseRegister(text string) (Operand, bool) {
	if strings.HasPrefix(text, "SR") {
		for number, name := range specialNames {
			if strings.EqualFold(text, name) {
				return Operand{Kind: Special, Number: number}, true
			}
		}
	}
	for kind := Register; kind <= ConvergenceBarrier; kind++ {
		digits, ok := strings.CutPrefix(strings.TrimSuffix(text, ".64"), registerPrefixes[kind])
		if !ok {
			continue
		}
		last, named := Zero, "Z"
		if kind == Predicate || kind == UniformPredicate {
			last, named = True, "T"
		}
		if digits == named {
			return Operand{Kind: kind, Number: last}, true
		}
		n, err := strconv.ParseUint(digits, 10, 8)
		return Operand{Kind: kind, Number: int(n)}, err == nil && int(n) < last
	}
	return Operand{}, false
}

func parseMemory(text string) (Operand, bool) {
	o := Operand{Kind: Address}
	prefix, inner, ok := strings.Cut(strings.TrimSuffix(text, "]"), "[")
	if prefix != "" {
		var selector string
		selector, inner, ok = strings.Cut(inner, "][")
		if bank, valid := parseInteger(selector); prefix == "C" && valid {
			o.Kind, o.Number = Constant, int(bank)
		} else if r, valid := parseRegister(selector); prefix == "DESC" && valid && r.Kind == UniformRegister {
			o.Descriptor = &r
		} else {
			return o, false
		}
	}
	if !strings.Contains(inner, "+-") && !strings.HasPrefix(inner, "-") {
		inner = strings.Replace(inner, "-", "+-", 1)
	}
	offsets := 0
	for term := range strings.SplitSeq(inner, "+") {
		if n, valid := parseInteger(term); valid {
			o.Value = n
			offsets++
			continue
		}
		name, suffix, _ := strings.Cut(term, ".")
		r, valid := parseRegister(name)
		scale, known := map[string]int{"": 0, "64": 0, "X4": 1, "X8": 2, "X16": 3}[suffix]
		switch {
		case !valid || !known:
			return o, false
		case o.Base == nil && (r.Kind == Register || r.Kind == UniformRegister && o.Kind == Constant):
			o.Base, o.Scale = &r, scale
		case o.Uniform == nil && r.Kind == UniformRegister && o.Kind == Address && suffix == "":
			o.Uniform = &r
		default:
			return o, false
		}
	}
	return o, ok && offsets <= 1
}
