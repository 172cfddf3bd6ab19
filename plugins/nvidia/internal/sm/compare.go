package sm

// outcomes are the lanes in which a comparison came out each way.
type outcomes struct{ less, equal, greater uint32 }

// relations gives, for each comparison, the outcomes that satisfy it: bits for less, equal, greater and unordered.
var relations = map[string]uint32{
	"F": 0, "LT": 1, "EQ": 2, "LE": 3, "GT": 4, "NE": 5, "GE": 6, "NUM": 7,
	"NAN": 8, "LTU": 9, "EQU": 10, "LEU": 11, "GTU": 12, "NEU": 13, "GEU": 14, "T": 15,
}

func (o outcomes) satisfy(relation uint32) uint32 {
	unordered := ^(o.less | o.equal | o.greater)
	return o.less&-(relation&1) | o.equal&-(relation>>1&1) | o.greater&-(relation>>2&1) | unordered&-(relation>>3&1)
}

// verdicts builds what combines two results with predicate p, and stores them in u and v.
func (c *compiler) verdicts() func(w *warp, mask, first, second uint32) (uint32, uint32) {
	p, u, v := c.predicate('p'), c.predicateResult('u'), c.predicateResult('v')
	combine := combiner(c.Option("combine"), false, false)
	return func(w *warp, mask, first, second uint32) (uint32, uint32) {
		other := uint64(p.read(w))
		first, second = uint32(combine(uint64(first), other)), uint32(combine(uint64(second), other))
		u.write(w, mask, first)
		v.write(w, mask, second)
		return first, second
	}
}

func compareIntegers(c *compiler) action {
	a, b, flip, relation, store := c.wide('a'), c.wide('b'), c.orderFlip(), relations[c.Option("compare")], c.verdicts()
	extended, lowWords := when(c.Has("EX"), allLanes), c.predicate('r')
	return func(w *warp, mask uint32) {
		x, y := a.read(w), b.read(w)
		var o outcomes
		for l := range lanes {
			left, right := x.at(l)^flip, y.at(l)^flip
			o.less, o.equal = o.less|when(left < right, 1)<<l, o.equal|when(left == right, 1)<<l
		}
		o.greater = ^(o.less | o.equal)
		// Where the high words of a long comparison tie, the low words decide.
		tied := o.equal & extended
		result := o.satisfy(relation)&^tied | lowWords.read(w)&tied
		store(w, mask, result, ^result)
	}
}
