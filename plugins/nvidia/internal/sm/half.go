package sm

import (
	"math"
	"math/big"

	"github.com/x448/float16"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

const halfSigns = 0x80008000

func widen16(v uint32) float64 { return float64(float16.Frombits(uint16(v)).Float32()) }

func widenBrain(v uint32) float64 { return widen(v << 16) }

// oddSingle narrows to a float32 that a second rounding leaves correct.
func oddSingle(v float64) uint32 {
	odd := narrow(v, big.ToZero)
	return odd | when(widen(odd) != v, 1)
}

func narrow16(v float64) uint32 {
	if math.IsNaN(v) {
		return nan16
	}
	return uint32(float16.Fromfloat32(math.Float32frombits(oddSingle(v))).Bits())
}

func narrowBrain(v float64) uint32 {
	if math.IsNaN(v) {
		return nan16
	}
	odd := oddSingle(v)
	return (odd + 0x7fff + odd>>16&1) >> 16
}

// halves reads a pair of 16-bit floats, and gives the function that picks one of them.
func (c *compiler) halves(role byte) (source, func(v uint32, half int) float64) {
	pair, swizzle, value := c.signed(role, halfSigns), c.Operand(role).Swizzle, widen16
	if c.Operand(role).Kind == sass.None {
		pair = filled(uint32(c.Operand('i').Value<<16 | c.Operand('j').Value))
	}
	if c.Has("BF16_V2") {
		value = widenBrain
	}
	return pair, func(v uint32, half int) float64 {
		if swizzle != 0 {
			half = swizzle & 1
		}
		return value(v >> (16 * half))
	}
}

func (c *compiler) halfRounding() func(float64) uint32 {
	round, value := narrow16, widen16
	if c.Has("BF16_V2") || c.Has("BF16") {
		round, value = narrowBrain, widenBrain
	}
	switch mode := c.rounding(); {
	case mode != big.ToNearestEven:
		return func(v float64) uint32 {
			bits := round(v)
			switch near := value(bits); {
			case !wrongSide(near, v, mode):
				return bits
			case math.Abs(near) > math.Abs(v):
				return bits - 1
			}
			return bits + 1
		}
	case c.Has("SAT"):
		return func(v float64) uint32 { return when(v > 0, round(min(v, 1))) }
	case c.Has("RELU"):
		return func(v float64) uint32 { return round(max(v, 0)) }
	}
	return round
}

func arithmetic16(c *compiler) action {
	a, halfA := c.halves('a')
	b, halfB := c.halves('b')
	addend, halfC := c.halves('c')
	name, widens, keepsNaN, round, none := c.Name(), c.Has("F32"), c.Has("NAN"), c.halfRounding(), c.word(0, 0)
	return c.lanewise64(wide{a, none}, wide{b, none}, wide{addend, none}, func(as, bs, cs uint64, least bool) (pair uint64) {
		for half := range 2 {
			var result float64
			switch x, y := halfA(uint32(as), half), halfB(uint32(bs), half); name {
			case "HADD2":
				result = oddSum(x, y)
			case "HMUL2":
				result = x * y
			case "HFMA2":
				result = oddSum(float64(x*y), halfC(uint32(cs), half))
			default:
				result = pickExtreme(x, y, least, keepsNaN)
			}
			if widens {
				return uint64(narrow(result, big.ToNearestEven))
			}
			pair |= uint64(round(result)) << (16 * half)
		}
		return pair
	})
}

func compareHalves(c *compiler) action {
	a, halfA := c.halves('a')
	b, halfB := c.halves('b')
	relation, store, d, truth := relations[c.Option("compare")], c.verdicts(), c.destination(0), uint32(0xffff)
	if c.Has("BF") {
		truth = narrow16(1)
	}
	return func(w *warp, mask uint32) {
		x, y := a(w), b(w)
		var low, high outcomes
		for l := range lanes {
			low.record(l, halfA(x[l], 0), halfB(y[l], 0))
			high.record(l, halfA(x[l], 1), halfB(y[l], 1))
		}
		first, second := store(w, mask, low.satisfy(relation), high.satisfy(relation))
		for ; mask != 0; mask &= mask - 1 {
			l := lowest(mask)
			w.rows[d][l] = truth * (first>>l&1 | second>>l&1<<16)
		}
	}
}
