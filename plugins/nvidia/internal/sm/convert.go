package sm

import (
	"math"
	"strconv"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// integerType reads a name such as S32.
func integerType(name string) (signed bool, width int) {
	width, _ = strconv.Atoi(name[1:])
	return name[0] == 'S', width
}

func integerToReal(c *compiler) action {
	signed, width := integerType(c.Option("from"))
	mode, double, b := c.rounding(), c.Has("F64"), c.wide('b')
	half, round, shift := c.Has("F16"), c.halfRounding(), 8*c.Operand('b').Part
	return c.lanewise64(b, b, b, func(v, _, _ uint64, _ bool) uint64 {
		// Two parts that are each exact in a float64.
		v = v >> shift << (64 - width)
		high, low := float64(v>>(64-width)&^math.MaxUint32), float64(uint32(v>>(64-width)))
		if n := int64(v) >> (64 - width); signed {
			high, low = float64(n&^math.MaxUint32), float64(uint32(n))
		}
		if double {
			return math.Float64bits(fused64(high, 1, low, mode))
		} else if half {
			return uint64(round(oddSum(high, low)))
		}
		return uint64(narrow(oddSum(high, low), mode))
	})
}

var integrals = map[string]func(float64) float64{"RN": math.RoundToEven, "FLOOR": math.Floor, "CEIL": math.Ceil, "TRUNC": math.Trunc}

func realToInteger(c *compiler) action {
	signed, width := integerType(c.Option("to"))
	if c.Name() == "F2IP" && (signed || c.Operand('a').Number != sass.Zero || c.Operand('c').Number != sass.Zero) {
		return nil // only the form that converts a single number
	}
	b, value := c.real('b')
	round, magnitude := integrals[c.Option("round")], width-int(when(signed, 1))
	limit, ifNaN := math.Ldexp(1, magnitude), uint64(0)
	if width == 64 || c.Has("F64") {
		ifNaN = 1 << (width - 1)
	}
	return c.lanewise64(b, b, b, func(v, _, _ uint64, _ bool) uint64 {
		switch x := round(value(v)); {
		case math.IsNaN(x):
			return ifNaN
		case x >= limit:
			return 1<<magnitude - 1
		case signed:
			return uint64(int64(max(x, -limit)))
		default:
			return uint64(max(x, 0))
		}
	})
}

// realResult builds the action that stores f of a float as a float of the destination's width.
func (c *compiler) realResult(f func(float64) float64) action {
	b, value := c.real('b')
	double, flushes, mode := c.Operand('d').Width == 2, c.Has("FTZ"), c.rounding()
	half, round := c.Has("F16") || c.Has("BF16"), c.halfRounding()
	return c.lanewise64(b, b, b, func(v, _, _ uint64, _ bool) uint64 {
		switch x := f(value(v)); {
		case half:
			return uint64(round(x))
		case double:
			return math.Float64bits(x)
		case flushes:
			return uint64(flush(narrow(x, mode)))
		default:
			return uint64(narrow(x, mode))
		}
	})
}

func resize(c *compiler) action { return c.realResult(func(x float64) float64 { return x }) }

func roundToIntegral(c *compiler) action { return c.realResult(integrals[c.Option("round")]) }

func packHalves(c *compiler) action {
	round := c.halfRounding()
	return c.plain(func(a, b, _ uint32) uint32 { return round(widen(a))<<16 | round(widen(b)) })
}
