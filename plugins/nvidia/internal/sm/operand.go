package sm

import (
	"encoding/binary"
	"math/bits"
	"strings"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

const (
	lanes    = 32
	allLanes = 1<<lanes - 1
	signBit  = 1 << 31
)

// row is one register across a warp. A uniform register is a row whose lanes
// agree, so one action serves both datapaths.
type row [lanes]uint32

// A warp's rows are RZ, a sink for discarded results, scratch, then the registers in use.
const (
	zeroRow = iota
	sinkRow
	firstScratchRow
	firstRegisterRow = firstScratchRow + 12
)

func lowest(mask uint32) int { return bits.TrailingZeros32(mask) & (lanes - 1) }

func (r *row) fill(v uint32) {
	for l := range r {
		r[l] = v
	}
}

// compiler builds the action of one instruction at a time.
type compiler struct {
	*sass.Instruction
	rows    map[[2]int]int
	scratch int
}

// operation is the name that an instruction shares with its uniform twin.
func (c *compiler) operation() string { return strings.TrimPrefix(c.Name(), "U") }

func (c *compiler) newScratch() int {
	c.scratch++
	return firstScratchRow + c.scratch - 1
}

// rowOf places the nth register of an operand.
func (c *compiler) rowOf(o *sass.Operand, n, ifAbsent int) int {
	if o == nil || o.Kind == sass.None || o.Number == sass.Zero || n >= o.Width {
		return ifAbsent
	}
	key := [2]int{int(o.Kind), o.Number + n}
	if _, ok := c.rows[key]; !ok {
		c.rows[key] = firstRegisterRow + len(c.rows)
	}
	return c.rows[key]
}

// destination is the row of the result's nth word.
func (c *compiler) destination(n int) int { return c.rowOf(new(c.Operand('d')), n, sinkRow) }

type source func(*warp) *row

// word reads an operand's nth word, ignoring negation. What is absent reads as zero.
func (c *compiler) word(role byte, n int) source {
	o := c.Operand(role)
	switch {
	case n >= o.Width:
	case o.Kind == sass.Immediate || o.Kind == sass.Real:
		v := o.Value
		if o.Kind == sass.Real && o.Width == 2 {
			v <<= 32
		} else if c.operation() != "MOV" && c.operation() != "SEL" {
			v = int64(int32(v)) // also where the operation is unsigned
		}
		r := new(row)
		r.fill(uint32(v >> (32 * n)))
		return func(*warp) *row { return r }
	case o.Kind == sass.Constant:
		scratch := c.newScratch()
		return func(w *warp) *row {
			r := &w.rows[scratch]
			r.fill(binary.LittleEndian.Uint32(w.constant(o.Number, lowest(w.active), uint64(o.Value)+uint64(4*n), 4)))
			return r
		}
	}
	index := c.rowOf(&o, n, zeroRow)
	return func(w *warp) *row { return &w.rows[index] }
}

func (c *compiler) masked(s source, keep, flip uint32) source {
	if keep == allLanes && flip == 0 {
		return s
	}
	scratch := c.newScratch()
	return func(w *warp) *row {
		r := &w.rows[scratch]
		for l, v := range s(w) {
			r[l] = v&keep ^ flip
		}
		return r
	}
}

func when(condition bool, v uint32) uint32 {
	if condition {
		return v
	}
	return 0
}

// inverted reads an integer's nth word, with its bits flipped if it is negated.
func (c *compiler) inverted(role byte, n int) source {
	return c.masked(c.word(role, n), allLanes, when(c.Operand(role).Negate, allLanes))
}

// bias is what completes the negation of inverted operands. With .X the carry does.
func (c *compiler) bias(roles string) (n uint64) {
	for _, role := range []byte(roles) {
		n += uint64(when(c.Operand(role).Negate && !c.Has("X"), 1))
	}
	return n
}

// signed reads the word of a float that holds its sign, with |x| and -x applied.
func (c *compiler) signed(role byte, signs uint32) source {
	o := c.Operand(role)
	return c.masked(c.word(role, max(o.Width, 1)-1), ^when(o.Absolute, signs), when(o.Negate, signs))
}

// wide is an operand of up to 64 bits.
type wide struct{ low, high source }

type wideRow struct{ low, high *row }

func (c *compiler) wide(role byte) wide { return wide{c.word(role, 0), c.word(role, 1)} }
func (s wide) read(w *warp) wideRow     { return wideRow{s.low(w), s.high(w)} }
func (r wideRow) at(l int) uint64       { return uint64(r.low[l]) | uint64(r.high[l])<<32 }

// predicate indexes a warp's predicates, which hold a bit for each lane.
type predicate struct {
	index int
	flip  uint32
}

const (
	uniformPredicates = 8
	sinkPredicate     = 16
)

var always = predicate{index: sass.True}

// predicateOf gives an operand's predicate. One that is absent is false.
func predicateOf(o sass.Operand) predicate {
	p := predicate{o.Number, when(o.Negate, allLanes)}
	switch o.Kind {
	case sass.None:
		return predicate{sass.True, allLanes}
	case sass.UniformPredicate:
		p.index += uniformPredicates
	}
	return p
}

func (p predicate) read(w *warp) uint32 { return w.predicates[p.index] ^ p.flip }

func (p predicate) write(w *warp, mask, v uint32) {
	w.predicates[p.index] = w.predicates[p.index]&^mask | v&mask
}

func (c *compiler) predicate(role byte) predicate { return predicateOf(c.Operand(role)) }

func (c *compiler) predicateResult(role byte) predicate {
	if p := c.predicate(role); p.index%uniformPredicates != sass.True {
		return p
	}
	return predicate{index: sinkPredicate}
}

// lanewise builds the action that stores f of three words in the destination.
func (c *compiler) lanewise(a, b, third source, f func(a, b, c uint32) uint32) action {
	d := c.destination(0)
	return func(w *warp, mask uint32) {
		x, y, z, out := a(w), b(w), third(w), &w.rows[d]
		for ; mask != 0; mask &= mask - 1 {
			l := lowest(mask)
			out[l] = f(x[l], y[l], z[l])
		}
	}
}

func (c *compiler) plain(f func(a, b, c uint32) uint32) action {
	return c.lanewise(c.inverted('a', 0), c.inverted('b', 0), c.inverted('c', 0), f)
}

// lanewise64 is lanewise for operands of either width. f also gets the lane's bit of predicate p.
func (c *compiler) lanewise64(a, b, third wide, f func(a, b, c uint64, p bool) uint64) action {
	low, high, p := c.destination(0), c.destination(1), c.predicate('p')
	return func(w *warp, mask uint32) {
		x, y, z, flags := a.read(w), b.read(w), third.read(w), p.read(w)
		for ; mask != 0; mask &= mask - 1 {
			l := lowest(mask)
			v := f(x.at(l), y.at(l), z.at(l), flags>>l&1 != 0)
			w.rows[low][l], w.rows[high][l] = uint32(v), uint32(v>>32)
		}
	}
}
