package sm

import "github.com/sched/sched/plugins/nvidia/internal/sass"

func nothing(*compiler) action { return func(*warp, uint32) {} }

func trap(*compiler) action { return faulting(Trap, "the kernel stopped itself") }

func yield(*compiler) action { return func(w *warp, _ uint32) { w.yielded = true } }

func exit(c *compiler) action {
	p := c.predicate('p')
	return func(w *warp, mask uint32) {
		mask &= p.read(w)
		w.active &^= mask
		w.alive &^= mask
	}
}

func (w *warp) jump(mask uint32, pc int) {
	if mask == w.active {
		w.pc = pc
	} else {
		w.park(mask, pc, ready, 0)
	}
}

func branch(c *compiler) action {
	target, p, q := int(c.Operand('t').Value/sass.InstructionBytes), c.predicate('p'), always
	if c.Operand('q').Kind != sass.None {
		q = c.predicate('q')
	}
	if !c.Has("DIV") && !c.Has("CONV") {
		return func(w *warp, mask uint32) { w.jump(mask&p.read(w)&q.read(w), target) }
	}
	members, named, ifConverged := c.inverted('a', 0), c.Operand('a').Kind != sass.None, c.Has("CONV")
	return func(w *warp, mask uint32) {
		expected := w.alive
		if named {
			expected &= members(w)[0]
		}
		if converged := expected&^w.active == 0; converged == ifConverged {
			w.jump(mask&p.read(w), target)
		}
	}
}

func jumpIndirect(c *compiler) action {
	offsets, target, distance, p := c.word('a', 0), c.Operand('t'), c.Operand('i').Value, c.predicate('p')
	return func(w *warp, mask uint32) {
		to, base := offsets(w), target.Value
		if target.Kind == sass.None {
			base = int64(w.pc)*sass.InstructionBytes + distance
		}
		for mask &= p.read(w); mask != 0; {
			offset := to[lowest(mask)]
			same := mask & equalLanes(to, offset)
			w.jump(same, int((base+int64(int32(offset)))/sass.InstructionBytes))
			mask &^= same
		}
	}
}

// openRegion adds to the lanes that are to meet: others may be on their way already.
func openRegion(c *compiler) action {
	n := c.Operand('n').Number
	return func(w *warp, mask uint32) { w.regions[n] |= mask }
}

func closeRegion(c *compiler) action {
	n := c.Operand('n').Number
	return func(w *warp, mask uint32) {
		if w.regions[n]&w.alive&^mask != 0 {
			w.park(mask, w.pc, atRegion, uint32(n))
		} else {
			w.regions[n] = 0
		}
	}
}

func leaveRegion(c *compiler) action {
	n, p := c.Operand('n').Number, c.predicate('p')
	return func(w *warp, mask uint32) { w.regions[n] &^= mask & p.read(w) }
}

func moveRegion(c *compiler) action {
	n, d, from, clears := c.Operand('n').Number, c.destination(0), c.word('b', 0), c.Has("CLEAR")
	if c.Operand('d').Kind == sass.None {
		return func(w *warp, mask uint32) { w.regions[n] = from(w)[lowest(mask)] }
	}
	return func(w *warp, mask uint32) {
		w.rows[d].set(mask, w.regions[n])
		w.regions[n] &^= when(clears, allLanes)
	}
}

func syncWarp(c *compiler) action {
	a, b, everyone := c.word('a', 0), c.word('b', 0), when(c.Has("ALL"), allLanes)
	alone := c.Has("EXCLUSIVE") || c.Has("COLLECTIVE") // no other lanes run with the members
	return func(w *warp, mask uint32) {
		for mask != 0 {
			l := lowest(mask)
			members := a(w)[l] | b(w)[l] | everyone
			same := mask & (members | 1<<l)
			if members&w.alive&^same != 0 || alone {
				w.park(same, w.pc, atWarpSync, members)
			}
			mask &^= same
		}
	}
}

func barrier(c *compiler) action {
	n, p := int(c.Operand('i').Value), c.predicate('p')
	// A reduction is kept as a count of votes: POPC counts them, and AND and OR judge the count.
	mode := c.Option("op")
	return func(w *warp, mask uint32) {
		if n >= w.Barriers {
			w.fault(UndeclaredBarrier, lowest(mask), 0, "this is barrier %d, and the launch declares %d", n, w.Barriers)
		}
		w.barrierVotes, w.barrierMode = w.barrierVotes&^mask|p.read(w)&mask, mode
		w.park(mask, w.pc, atBarrier, uint32(n))
	}
}

func barrierResult(c *compiler) action {
	d, u := c.destination(0), c.predicateResult('u')
	return func(w *warp, mask uint32) {
		w.rows[d].set(mask, uint32(w.votesFor))
		u.write(w, mask, when(w.votesFor == w.votesAll || w.barrierMode == "OR" && w.votesFor > 0, allLanes))
	}
}
