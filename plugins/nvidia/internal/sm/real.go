package sm

import (
	"math"
	"math/big"
	"strings"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

const (
	nan32      = 0x7fffffff // the only NaN that the hardware produces
	nan16      = 0x7fff
	exponent32 = 0x7f800000
)

var roundings = map[string]big.RoundingMode{"RM": big.ToNegativeInf, "RP": big.ToPositiveInf, "RZ": big.ToZero}

func (c *compiler) rounding() big.RoundingMode { return roundings[c.Option("round")] }

func widen(v uint32) float64 { return float64(math.Float32frombits(v)) }

func flush(v uint32) uint32 {
	if v&exponent32 == 0 {
		return v & signBit
	}
	return v
}

// single reads a float32, as zero if it is subnormal and the instruction flushes.
func (c *compiler) single(role byte) source {
	s := c.signed(role, signBit)
	if !c.Has("FTZ") {
		return s
	}
	scratch := c.newScratch()
	return func(w *warp) *row {
		out := &w.rows[scratch]
		for l, v := range s(w) {
			out[l] = flush(v)
		}
		return out
	}
}

// real reads a float of either width, and gives the function that makes a float64 of its bits.
func (c *compiler) real(role byte) (wide, func(uint64) float64) {
	if c.Operand(role).Width == 2 {
		return wide{c.word(role, 0), c.signed(role, signBit)}, math.Float64frombits
	}
	if c.Name() != "F2F" && c.Has("F16") { // where it names the result
		shift := 8 * c.Operand(role).Part
		return wide{c.signed(role, halfSigns), c.word(role, 1)}, func(v uint64) float64 { return widen16(uint32(v) >> shift) }
	}
	return wide{c.single(role), c.word(role, 1)}, func(v uint64) float64 { return widen(uint32(v)) }
}

// oddSum is x+y with its last bit set if it is inexact, so that rounding it
// again to a narrower type gives what rounding the exact sum once would.
func oddSum(x, y float64) float64 {
	sum := x + y
	part := sum - x
	lost := (x - (sum - part)) + (y - part)
	if (lost > 0 || lost < 0) && math.Float64bits(sum)&1 == 0 {
		return math.Nextafter(sum, math.Copysign(math.Inf(1), lost))
	}
	return sum
}

// wrongSide reports whether a mode forbids rounding v to its nearest number.
func wrongSide(near, v float64, mode big.RoundingMode) bool {
	return mode == big.ToNegativeInf && near > v || mode == big.ToPositiveInf && near < v || mode == big.ToZero && math.Abs(near) > math.Abs(v)
}

func narrow(v float64, mode big.RoundingMode) uint32 {
	f := float32(v)
	switch near := float64(f); {
	case math.IsNaN(v):
		return nan32
	case wrongSide(near, v, mode):
		f = math.Nextafter32(f, float32(math.Copysign(math.Inf(1), v-near)))
	}
	return math.Float32bits(f)
}

// fused is x×y+z rounded once. The product of two float32 is exact in a float64.
func fused(x, y, z float64, mode big.RoundingMode) uint32 {
	product := float64(x * y)
	if mode == big.ToNegativeInf { // where an exact zero is negative
		return narrow(-oddSum(-product, -z), mode)
	}
	return narrow(oddSum(product, z), mode)
}

var productScales = map[string]float64{"": 1, "D8": 0.125, "D4": 0.25, "D2": 0.5, "M2": 2, "M4": 4, "M8": 8}

func filled(v uint32) source {
	r := new(row)
	r.fill(v)
	return func(*warp) *row { return r }
}

// arithmetic32 treats sums and products as a×b+c too.
func arithmetic32(c *compiler) action {
	a, b, addend := c.single('a'), c.single('b'), c.single('c')
	mode, scale, flushes, saturates := c.rounding(), productScales[c.Option("scale")], c.Has("FTZ"), c.Has("SAT")
	switch c.operation() {
	case "FADD":
		if c.Operand('c').Kind == sass.None {
			addend = b
		}
		b = filled(math.Float32bits(1))
	case "FMUL":
		addend = filled(when(mode != big.ToNegativeInf, signBit)) // the zero that changes no sign
	}
	if mode != big.ToNearestEven || scale != 1 || flushes || saturates {
		return c.lanewise(a, b, addend, func(x, y, z uint32) uint32 {
			v := fused(widen(x)*scale, widen(y), widen(z), mode)
			if flushes {
				v = flush(v)
			}
			if saturates {
				v = when(widen(v) > 0, min(v, math.Float32bits(1)))
			}
			return v
		})
	}
	d := c.destination(0)
	return func(w *warp, mask uint32) {
		x, y, z, out := a(w), b(w), addend(w), &w.rows[d]
		for ; mask != 0; mask &= mask - 1 {
			l := lowest(mask)
			sum := widen(x[l])*widen(y[l]) + widen(z[l])
			v := math.Float32bits(float32(sum))
			// Rounding twice goes wrong only at a tie, whose place differs for subnormals.
			const dropped, tie = 1<<29 - 1, 1 << 28
			if e := v & exponent32; math.Float64bits(sum)&dropped == tie || e == exponent32 || e <= 1<<23 && sum != 0 {
				v = fused(widen(x[l]), widen(y[l]), widen(z[l]), mode)
			}
			out[l] = v
		}
	}
}

func arithmetic64(c *compiler) action {
	a, _ := c.real('a')
	b, _ := c.real('b')
	addend, _ := c.real('c')
	mode := c.rounding()
	switch c.Name() {
	case "DADD":
		b = wide{filled(0), filled(uint32(math.Float64bits(1) >> 32))}
	case "DMUL":
		addend = wide{filled(0), filled(when(mode != big.ToNegativeInf, signBit))}
	}
	return c.lanewise64(a, b, addend, func(x, y, z uint64, _ bool) uint64 {
		return math.Float64bits(fused64(math.Float64frombits(x), math.Float64frombits(y), math.Float64frombits(z), mode))
	})
}

func fused64(x, y, z float64, mode big.RoundingMode) float64 {
	near := math.FMA(x, y, z)
	if mode == big.ToNearestEven || math.IsNaN(near) || math.IsInf(x, 0) || math.IsInf(y, 0) || math.IsInf(z, 0) {
		return near
	}
	const exactBits = 4300 // spans every product and addend
	exact := new(big.Float).SetPrec(exactBits).SetMode(mode)
	exact.Add(exact.Mul(big.NewFloat(x), big.NewFloat(y)), big.NewFloat(z))
	near, accuracy := exact.Float64()
	if mode == big.ToNegativeInf && accuracy == big.Above || mode == big.ToPositiveInf && accuracy == big.Below ||
		mode == big.ToZero && int(accuracy)*exact.Sign() > 0 {
		return math.Nextafter(near, math.Inf(-int(accuracy)))
	}
	return near
}

func extremeReal(c *compiler) action {
	a, _ := c.real('a')
	b, _ := c.real('b')
	keepsNaN := c.Has("NAN")
	return c.lanewise64(a, b, c.wide('c'), func(a, b, _ uint64, least bool) uint64 {
		return uint64(narrow(pickExtreme(widen(uint32(a)), widen(uint32(b)), least, keepsNaN), big.ToNearestEven))
	})
}

func pickExtreme(x, y float64, least, keepsNaN bool) float64 {
	switch {
	case math.IsNaN(x) != math.IsNaN(y) && math.IsNaN(x) == keepsNaN:
		return x
	case math.IsNaN(x) != math.IsNaN(y):
		return y
	case least:
		return min(x, y)
	}
	return max(x, y)
}

func (o *outcomes) record(lane int, x, y float64) {
	o.less, o.equal, o.greater = o.less|when(x < y, 1)<<lane, o.equal|when(x == y, 1)<<lane, o.greater|when(x > y, 1)<<lane
}

func compareReals(c *compiler) action {
	a, value := c.real('a')
	b, _ := c.real('b')
	name, store, d, sets := c.Option("compare"), c.verdicts(), c.destination(0), c.Name() == "FSET"
	relation, picks := relations[name], name == "MIN" || name == "MAX"
	if picks {
		relation = map[string]uint32{"MIN": relations["LT"], "MAX": relations["GT"]}[name]
	}
	return func(w *warp, mask uint32) {
		x, y := a.read(w), b.read(w)
		var o outcomes
		for m := mask; m != 0; m &= m - 1 {
			l := lowest(m)
			o.record(l, value(x.at(l)), value(y.at(l)))
		}
		first := o.satisfy(relation)
		second := ^first
		if picks { // the results say whether to take a, and whether both are NaN
			second = 0
			for l := range lanes {
				left, right := value(x.at(l)), value(y.at(l))
				first |= when(math.IsNaN(right) && !math.IsNaN(left) || left == right && math.Signbit(left) == (name == "MIN"), 1<<l)
				second |= when(math.IsNaN(left) && math.IsNaN(right), 1<<l)
			}
		}
		if result, _ := store(w, mask, first, second); sets {
			w.rows[d].set(mask&result, math.Float32bits(1))
			w.rows[d].set(mask&^result, 0)
		}
	}
}

// checkDivision sends a quotient down the compiler's slow path. That path is right
// for any operands, so the model may choose it more often than a card does.
func checkDivision(c *compiler) action {
	a, b, u := c.word('a', 0), c.word('b', 0), c.predicateResult('u')
	extreme := func(v uint32) bool { return v>>23&0xff-(127-50) > 100 }
	return func(w *warp, mask uint32) {
		x, y, slow := a(w), b(w), uint32(0)
		for l := range lanes {
			slow |= when(extreme(x[l]) || extreme(y[l]), 1<<l)
		}
		u.write(w, mask, slow)
	}
}

var functions = map[string]func(float64) float64{
	"COS": func(turns float64) float64 { return math.Cos(2 * math.Pi * turns) },
	"SIN": func(turns float64) float64 { return math.Sin(2 * math.Pi * turns) },
	"RCP": func(x float64) float64 { return 1 / x },
	"RSQ": func(x float64) float64 { return 1 / math.Sqrt(x) },
	"EX2": math.Exp2, "LG2": math.Log2, "SQRT": math.Sqrt, "TANH": math.Tanh,
}

// function rounds correctly where a card approximates, so last bits can differ.
func function(c *compiler) action {
	name, highWord := strings.CutSuffix(c.Option("op"), "64H")
	f := functions[name]
	if c.Has("F16") {
		return c.realResult(f)
	}
	b := c.single('b')
	return c.lanewise(b, b, b, func(x, _, _ uint32) uint32 {
		if !highWord {
			return flush(narrow(f(widen(flush(x))), big.ToNearestEven))
		}
		const exponent = 0x7ff00000
		flushHigh := func(v uint32) uint32 { return v &^ when(v&exponent == 0, signBit-1) }
		return flushHigh(uint32(math.Float64bits(f(math.Float64frombits(uint64(flushHigh(x))<<32))) >> 32))
	})
}
