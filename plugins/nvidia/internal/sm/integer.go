package sm

import (
	"math/bits"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

func move(c *compiler) action {
	b, d := c.word('b', 0), c.destination(0)
	if c.Has("64") {
		return c.lanewise64(c.wide('a'), c.wide('b'), c.wide('c'), func(_, b, _ uint64, _ bool) uint64 { return b })
	}
	return func(w *warp, mask uint32) {
		x, out := b(w), &w.rows[d]
		if mask == allLanes {
			*out = *x
			return
		}
		for ; mask != 0; mask &= mask - 1 {
			out[lowest(mask)] = x[lowest(mask)]
		}
	}
}

func choose(c *compiler) action {
	a, b := c.wide('a'), c.wide('b')
	if c.operation() == "FSEL" {
		a.low, b.low = c.single('a'), c.single('b')
	}
	return c.lanewise64(a, b, c.wide('c'), func(a, b, _ uint64, p bool) uint64 {
		if p {
			return a
		}
		return b
	})
}

func permute(c *compiler) action {
	forwards, backwards := c.Has("F4E"), c.Has("B4E")
	return c.plain(func(low, selector, high uint32) (v uint32) {
		if first := selector & 3 * 0x1111; forwards {
			selector = first + 0x3210
		} else if backwards {
			selector = (first + 0x5670) & 0x7777
		}
		for i := range 4 {
			choice := selector >> (4 * i)
			picked := byte((uint64(high)<<32 | uint64(low)) >> (choice & 7 * 8))
			if choice&8 != 0 {
				picked = byte(int8(picked) >> 7)
			}
			v |= uint32(picked) << (8 * i)
		}
		return v
	})
}

func packPredicates(c *compiler) action {
	a, d, chosen := c.word('a', 0), c.destination(0), uint32(c.Operand('b').Value)&0xff
	return func(w *warp, mask uint32) {
		for ; mask != 0; mask &= mask - 1 {
			l, packed := lowest(mask), uint32(0)
			for p := range sass.True {
				packed |= w.predicates[p] >> l & 1 << p
			}
			w.rows[d][l] = a(w)[l]&^chosen | packed&chosen
		}
	}
}

func unpackPredicates(c *compiler) action {
	a, chosen := c.word('a', 0), c.Operand('b').Value
	return func(w *warp, mask uint32) {
		for p := range sass.True {
			var flags uint32
			for l, v := range a(w) {
				flags |= v >> p & 1 << l
			}
			predicate{index: p}.write(w, when(chosen>>p&1 != 0, mask), flags)
		}
	}
}

func add(c *compiler) action {
	a, b, third, bias := c.inverted('a', 0), c.inverted('b', 0), c.inverted('c', 0), c.bias("abc")
	if !c.Has("64") {
		return c.sum(a, b, third, bias)
	}
	if c.Has("X") || c.predicateResult('u').index != sinkPredicate {
		return nil
	}
	return c.lanewise64(wide{a, c.inverted('a', 1)}, wide{b, c.inverted('b', 1)}, wide{third, c.inverted('c', 1)},
		func(a, b, c uint64, _ bool) uint64 { return a + b + c + bias })
}

// sum adds three words and the carries in p and q, and carries out into u and v.
func (c *compiler) sum(a, b, third source, bias uint64) action {
	d, p, q, u, v := c.destination(0), c.predicate('p'), c.predicate('q'), c.predicateResult('u'), c.predicateResult('v')
	carries := c.Has("X") || u.index != sinkPredicate || v.index != sinkPredicate
	return func(w *warp, mask uint32) {
		x, y, z, out := a(w), b(w), third(w), &w.rows[d]
		if mask == allLanes && !carries {
			for l := range out {
				out[l] = x[l] + y[l] + z[l] + uint32(bias)
			}
			return
		}
		in1, in2, out1, out2 := p.read(w), q.read(w), uint32(0), uint32(0)
		for m := mask; m != 0; m &= m - 1 {
			l := lowest(m)
			total := uint64(x[l]) + uint64(y[l]) + uint64(z[l]) + bias + uint64(in1>>l&1+in2>>l&1)
			out[l] = uint32(total)
			out1, out2 = out1|uint32(total>>32|total>>33)&1<<l, out2|uint32(total>>33)&1<<l
		}
		u.write(w, mask, out1)
		v.write(w, mask, out2)
	}
}

func shiftAdd(c *compiler) action {
	a, high, scratch, shift := c.word('a', 0), c.word('c', 0), c.newScratch(), uint(c.Operand('i').Value)
	down, extends, flip := when(c.Has("HI"), 32), when(c.Has("SX32"), allLanes), when(c.Operand('a').Negate, allLanes)
	shifted := func(w *warp) *row {
		x, y, out := a(w), high(w), &w.rows[scratch]
		for l := range out {
			top := y[l] | uint32(int32(x[l])>>31)&extends
			out[l] = uint32((uint64(top)<<32|uint64(x[l]))<<(shift&63)>>(down&63)) ^ flip
		}
		return out
	}
	return c.sum(shifted, c.inverted('b', 0), c.word(0, 0), c.bias("ab"))
}

func multiplyAdd(c *compiler) action {
	a, b, addend := c.word('a', 0), c.word('b', 0), wide{c.inverted('c', 0), c.inverted('c', 1)}
	low, high, p, u, bias := c.destination(0), c.destination(1), c.predicate('p'), c.predicateResult('u'), c.bias("c")
	signed, narrow := c.Has("S32"), !c.Has("WIDE") && !c.Has("HI") && !c.Has("X")
	if c.Has("HI") {
		low, high = sinkRow, low
	}
	return func(w *warp, mask uint32) {
		x, y, z, outLow, outHigh := a(w), b(w), addend.read(w), &w.rows[low], &w.rows[high]
		if mask == allLanes && narrow {
			for l := range outLow {
				outLow[l] = x[l]*y[l] + z.low[l] + uint32(bias)
			}
			return
		}
		in, out := p.read(w), uint32(0)
		for m := mask; m != 0; m &= m - 1 {
			l := lowest(m)
			product := uint64(x[l]) * uint64(y[l])
			if signed {
				product = uint64(int64(int32(x[l])) * int64(int32(y[l])))
			}
			total, carry := bits.Add64(product, z.at(l), bias|uint64(in>>l&1))
			outLow[l], outHigh[l] = uint32(total), uint32(total>>32)
			out |= uint32(carry) << l
		}
		u.write(w, mask, out)
	}
}

// truthTable has a word of equal bits for each combination of three inputs.
type truthTable [8]uint32

func (c *compiler) truthTable(role byte) *truthTable {
	t := new(truthTable)
	for i := range t {
		t[i] = -uint32(c.Operand(role).Value >> i & 1)
	}
	return t
}

func pick(s, ifSet, ifClear uint32) uint32 { return ifClear ^ s&(ifSet^ifClear) }

// apply looks up each bit of three words.
func (t *truthTable) apply(a, b, c uint32) uint32 {
	return pick(a, pick(b, pick(c, t[7], t[6]), pick(c, t[5], t[4])), pick(b, pick(c, t[3], t[2]), pick(c, t[1], t[0])))
}

func logic(c *compiler) action {
	run, d, u, p := c.plain(c.truthTable('i').apply), c.destination(0), c.predicateResult('u'), c.predicate('p')
	if u.index == sinkPredicate {
		return run
	}
	return func(w *warp, mask uint32) {
		run(w, mask)
		u.write(w, mask, ^equalLanes(&w.rows[d], 0)|p.read(w))
	}
}

func predicateLogic(c *compiler) action {
	p, q, r, u, v := c.predicate('p'), c.predicate('q'), c.predicate('r'), c.predicateResult('u'), c.predicateResult('v')
	first, second := c.truthTable('i'), c.truthTable('j')
	return func(w *warp, mask uint32) {
		x, y, z := p.read(w), q.read(w), r.read(w)
		u.write(w, mask, first.apply(x, y, z))
		v.write(w, mask, second.apply(x, y, z))
	}
}

func funnelShift(c *compiler) action {
	limit, down := 32+when(c.Has("S64") || c.Has("U64"), 32), when(c.Has("HI"), 32)
	left, wraps, signed := c.Has("L"), c.Has("W"), c.Has("S64") || c.Has("S32")
	return c.plain(func(low, shift, high uint32) uint32 {
		if wraps {
			shift &= limit - 1
		}
		v, shift := uint64(high)<<32|uint64(low), min(shift, limit)
		switch {
		case left:
			return uint32(v << shift >> down)
		case signed:
			return uint32(int64(v) >> shift >> down)
		}
		return uint32(v >> shift >> down)
	})
}

func extend(c *compiler) action {
	signed := c.Has("S32")
	return c.plain(func(a, width, _ uint32) uint32 {
		spare := 32 - min(width, 32)
		if signed {
			return uint32(int32(a<<spare) >> spare)
		}
		return a << spare >> spare
	})
}

func bitMask(c *compiler) action {
	return c.plain(func(low, width, _ uint32) uint32 { return (1<<width - 1) << low })
}

func absolute(c *compiler) action {
	return c.plain(func(_, b, _ uint32) uint32 { return uint32(max(int32(b), -int32(b))) })
}

func countBits(c *compiler) action {
	return c.plain(func(_, b, _ uint32) uint32 { return uint32(bits.OnesCount32(b)) })
}

func reverseBits(c *compiler) action {
	return c.plain(func(_, b, _ uint32) uint32 { return bits.Reverse32(b) })
}

func findBit(c *compiler) action {
	signed, asShift := c.Has("S32"), c.Has("SH")
	return c.plain(func(_, b, _ uint32) uint32 {
		b ^= when(signed && int32(b) < 0, allLanes)
		return uint32(bits.Len32(b)-1) ^ when(asShift && b != 0, 31)
	})
}

func dotProduct(c *compiler) action {
	signA, signB := when(c.Option("first") == "S8", 0x80), when(c.Option("second") == "S8", 0x80)
	if c.Has("2A") {
		signA, skip := when(c.Option("first") == "S16", 0x8000), when(c.Has("HI"), 16)
		return c.plain(func(a, b, total uint32) uint32 {
			for half := range uint32(2) {
				total += (a>>(16*half)&0xffff ^ signA - signA) * (b>>(skip+8*half)&0xff ^ signB - signB)
			}
			return total
		})
	}
	return c.plain(func(a, b, total uint32) uint32 {
		for shift := 0; shift < 32; shift += 8 {
			total += (a>>shift&0xff ^ signA - signA) * (b>>shift&0xff ^ signB - signB)
		}
		return total
	})
}

func distance(c *compiler) action {
	flip, accumulates := uint32(c.orderFlip()), c.Has("ACC")
	apart := func(a, b uint32) uint32 { return max(a, b) - min(a, b) }
	if c.Name() == "VABSDIFF" {
		return c.plain(func(a, b, total uint32) uint32 { return apart(a^flip, b^flip) + total })
	}
	return c.plain(func(a, b, total uint32) uint32 {
		total = when(accumulates, total)
		for shift := uint32(0); shift < 32; shift += 8 {
			total += apart(a>>shift&0xff, b>>shift&0xff) << when(!accumulates, shift)
		}
		return total
	})
}

// orderFlip is the bit to flip so that the instruction's integers compare as unsigned.
func (c *compiler) orderFlip() uint64 {
	return uint64(when(c.Has("S32"), signBit)) | uint64(when(c.Has("S64"), signBit))<<32
}

func extreme(c *compiler) action {
	if c.predicateResult('u').index != sinkPredicate || c.predicateResult('v').index != sinkPredicate {
		return nil
	}
	if c.Has("U16x2") || c.Has("S16x2") || c.Has("RELU") {
		return extremeOfParts(c)
	}
	flip, bias, adds, three := c.orderFlip(), c.bias("b"), c.Name() == "VIADDMNMX", c.Name() == "VIMNMX3"
	b := wide{c.inverted('b', 0), c.word('b', 1)}
	return c.lanewise64(c.wide('a'), b, c.wide('c'), func(a, b, c uint64, least bool) uint64 {
		if adds {
			a, b = uint64(uint32(a+b+bias)), c
		} else if !three {
			c = b
		}
		if least {
			return min(a^flip, b^flip, c^flip) ^ flip
		}
		return max(a^flip, b^flip, c^flip) ^ flip
	})
}

// extremeOfParts works on a word or on each of its halves, and may clamp the result at zero.
func extremeOfParts(c *compiler) action {
	width, signed, clamps := 32-when(!c.Has("S32") && !c.Has("U32"), 16), c.Has("S32") || c.Has("S16x2"), c.Has("RELU")
	if clamps && !signed {
		return nil
	}
	ones, flip := uint64(1)<<width-1, uint64(when(signed, 1<<(width-1)))
	floor := uint64(when(clamps, uint32(flip)))
	return c.lanewise64(c.wide('a'), c.wide('b'), c.wide('c'), func(a, b, _ uint64, least bool) (parts uint64) {
		for shift := uint32(0); shift < 32; shift += width {
			x, y := a>>shift&ones^flip, b>>shift&ones^flip
			picked := max(x, y)
			if least {
				picked = min(x, y)
			}
			parts |= (max(picked, floor) ^ flip) << shift
		}
		return parts
	})
}
