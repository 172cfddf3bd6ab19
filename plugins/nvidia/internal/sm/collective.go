package sm

import "github.com/sched/sched/plugins/nvidia/internal/sass"

func (r *row) set(mask, v uint32) {
	for ; mask != 0; mask &= mask - 1 {
		r[lowest(mask)] = v
	}
}

func equalLanes(r *row, v uint32) (mask uint32) {
	for l := range r {
		mask |= when(r[l] == v, 1<<l)
	}
	return mask
}

func shuffle(c *compiler) action {
	a, b, control, d, u := c.word('a', 0), c.word('b', 0), c.word('c', 0), c.destination(0), c.predicateResult('u')
	mode := c.Option("op")[0]
	return func(w *warp, mask uint32) {
		values, offsets, controls, valid := *a(w), b(w), control(w), uint32(0)
		for m := mask; m != 0; m &= m - 1 {
			l := lowest(m)
			offset, clamp, segment := int(offsets[l]&31), int(controls[l]&31), int(controls[l]>>8&31)
			bound := l&segment | clamp&^segment
			var from int
			switch mode {
			case 'I':
				from = l&segment | offset&^segment
			case 'U':
				from = l - offset
			case 'D':
				from = l + offset
			default:
				from = l ^ offset
			}
			if mode == 'U' && from >= bound || mode != 'U' && from <= bound {
				valid |= 1 << l
			} else {
				from = l
			}
			w.rows[d][l] = values[from]
		}
		u.write(w, mask, valid)
	}
}

func vote(c *compiler) action {
	d, u, p, mode := c.destination(0), c.predicateResult('u'), c.predicate('p'), c.Option("op")
	uniform := when(c.Name() == "VOTEU", allLanes)
	return func(w *warp, mask uint32) {
		ballot := p.read(w) & mask
		verdict := ballot == mask || mode == "ANY" && ballot != 0 || mode == "EQ" && ballot == 0
		w.rows[d].set(mask|uniform, ballot)
		u.write(w, mask|uniform, when(verdict, allLanes))
	}
}

func match(c *compiler) action {
	a, d, u, all := c.wide('a'), c.destination(0), c.predicateResult('u'), c.Has("ALL")
	return func(w *warp, mask uint32) {
		low, high := *a.low(w), *a.high(w)
		for m := mask; m != 0; m &= m - 1 {
			l := lowest(m)
			same := mask & equalLanes(&low, low[l]) & equalLanes(&high, high[l])
			w.rows[d][l] = when(!all || same == mask, same)
			u.write(w, 1<<l, when(same == mask, allLanes))
		}
	}
}

func reduce(c *compiler) action {
	a, d, combine := c.word('a', 0), c.destination(0), combiner(c.Option("op"), c.Has("S32"), false)
	return func(w *warp, mask uint32) {
		values := a(w)
		total := uint64(values[lowest(mask)])
		for mask &= mask - 1; mask != 0; mask &= mask - 1 {
			total = combine(total, uint64(values[lowest(mask)]))
		}
		w.rows[d].fill(uint32(total))
	}
}

func toUniform(c *compiler) action {
	a, d, u := c.word('a', 0), c.destination(0), c.predicateResult('u')
	return func(w *warp, mask uint32) {
		v := a(w)[lowest(mask)]
		w.rows[d].fill(v)
		u.write(w, mask, ^equalLanes(a(w), v))
	}
}

func special(c *compiler) action {
	n, low, high := c.Operand('x').Number, c.destination(0), c.destination(1)
	value := func(*warp, int) uint64 { return 0 } // also a block's rank in its cluster of one
	switch {
	case n == sass.LaneID:
		value = func(_ *warp, l int) uint64 { return uint64(l) }
	case n >= sass.ThreadX && n < sass.ThreadX+3:
		value = func(w *warp, l int) uint64 { return uint64(w.thread[n-sass.ThreadX][l]) }
	case n >= sass.BlockX && n < sass.BlockX+3:
		value = func(w *warp, _ int) uint64 { return uint64(w.id[n-sass.BlockX]) }
	case n == sass.SharedWindow:
		value = func(w *warp, _ int) uint64 { return w.SharedWindow >> 32 }
	case n == sass.StackLimit:
		value = func(w *warp, l int) uint64 { return w.stackTop(l) - uint64(w.LocalBytes) }
	case n >= sass.LaneMaskEQ && n < sass.LaneMaskEQ+5:
		value = func(_ *warp, l int) uint64 {
			own := uint32(1) << l
			return uint64([...]uint32{own, own - 1, own<<1 - 1, -(own << 1), -own}[n-sass.LaneMaskEQ])
		}
	case n == sass.Clock:
		value = func(w *warp, _ int) uint64 { return w.instructions }
	}
	return func(w *warp, mask uint32) {
		for ; mask != 0; mask &= mask - 1 {
			l := lowest(mask)
			v := value(w, l)
			w.rows[low][l], w.rows[high][l] = uint32(v), uint32(v>>32)
		}
	}
}
