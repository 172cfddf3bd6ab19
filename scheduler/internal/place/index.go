package place

import (
	"iter"
	"math"
	"slices"
)

const (
	// absent is the key of a node that an index leaves out.
	absent = math.MaxInt64
	// maxWants bounds the memory of the indexes. It is well above what one round uses.
	maxWants = 768
)

// index orders the nodes by a key, and ties by name. It catches up only with the
// nodes that have changed since it was last asked, so its cost hardly depends on their number.
type index struct {
	keyOf   func(*Node) int64
	keys    []int64
	winners []int32 // a tournament: the slots are the leaves, and the root is at 1
	seen    uint64
}

func (x *index) set(slot int, key int64) {
	if x.keys[slot] == key {
		return
	}
	x.keys[slot] = key
	for at := (slot + len(x.keys)) / 2; at > 0; at /= 2 {
		if before := x.winners[at]; x.play(at) == before && int(before) != slot {
			return
		}
	}
}

func (x *index) play(at int) int32 {
	a, b := x.winners[2*at], x.winners[2*at+1]
	if x.keys[b] < x.keys[a] || x.keys[b] == x.keys[a] && b < a {
		a = b
	}
	x.winners[at] = a
	return a
}

func (x *index) catchUp(c *Cluster) {
	if size := len(c.nodes); x.keys == nil {
		x.keys, x.winners = make([]int64, size), make([]int32, 2*size)
		for slot, n := range c.nodes {
			x.keys[slot], x.winners[size+slot] = x.keyOf(n), int32(slot)
		}
		for at := size - 1; at > 0; at-- {
			x.play(at)
		}
	} else {
		for n := c.newest; n != nil && n.changed > x.seen; n = n.older {
			x.set(n.slot, x.keyOf(n))
		}
	}
	x.seen = c.changes
}

// ascend yields the nodes by rising key. The cluster must not change meanwhile.
func (x *index) ascend(c *Cluster) iter.Seq2[*Node, int64] {
	return func(yield func(*Node, int64) bool) {
		x.catchUp(c)
		var taken []candidate
		for len(x.keys) > 0 {
			n := c.nodes[x.winners[1]]
			key := x.keys[n.slot]
			if key == absent || !yield(n, key) {
				break
			}
			taken = append(taken, candidate{node: n, key: key})
			x.set(n.slot, absent)
		}
		for _, t := range taken {
			x.set(t.node.slot, t.key)
		}
	}
}

// want is what like shapes ask of one node, with the nodes in order for it.
type want struct {
	*admission
	cluster *Cluster
	fit     index // those where it fits now, the best first
	ready   index // by when it will fit
}

type wantKey struct {
	traits, owner, model string
	slow                 slowUse
}

func (f *fleet) keyOf(s *Shape) wantKey {
	if f.restricted {
		return wantKey{traits: s.perNode(), owner: s.Owner}
	}
	return wantKey{traits: s.perNode()}
}

func (c *Cluster) want(s *Shape, model string) *want {
	f := c.survey()
	key := f.keyOf(s)
	key.model, key.slow = model, c.slowUse(s)
	w := f.wants[key]
	if w == nil {
		if len(f.wants) == maxWants {
			clear(f.wants)
		}
		w = &want{admission: newAdmission(s, model), cluster: c}
		w.slow, w.fit.keyOf, w.ready.keyOf = key.slow, w.score, w.readyAt
		f.wants[key] = w
	}
	return w
}

// score is the policy's opinion of a share on the node now. Lower is better.
func (w *want) score(n *Node) int64 {
	if s := w.shape; n.freeMilli < s.milli() || !n.free.holdsHost(s) || !n.Ready || !w.host(n) {
		return absent
	}
	key, _ := w.bestCard(n, &n.free)
	return key
}

// bestCard gives the lowest score of any card with room, and that card; -1 for a shape without cards.
func (w *want) bestCard(n *Node, room *Room) (best int64, card int) {
	c, s := w.cluster, w.shape
	if s.Cards == 0 {
		return keyOf(w.tier(n.Class, n.Supplies), c.policy.score(c, n, s, -1)), -1
	}
	best = absent
	for _, model := range w.pools(n) {
		var few [16]int
		cards := w.roomy(few[:0], n, room, model)
		if len(cards) < s.Cards {
			continue
		}
		cards, tier := w.mostWelcome(n, cards)
		for i, this := range cards {
			if i > 0 && room.Cards[this] == room.Cards[cards[i-1]] && n.Devices[this].Class == n.Devices[cards[i-1]].Class {
				continue
			}
			if key := keyOf(tier, c.policy.score(c, n, s, this)); key < best || key == best && !c.policy.firstCard && room.Cards[this] < room.Cards[card] {
				best, card = key, this
			}
		}
	}
	return best, card
}

// cards chooses a share's cards from a room that holds it.
func (w *want) cards(n *Node, room *Room) []int {
	s := w.shape
	_, best := w.bestCard(n, room)
	switch {
	case s.Cards == 0:
		return nil
	case room.Cards[best] < WholeCard:
		return []int{best}
	}
	model := n.Devices[best].Class.label
	if s.Mixed && s.Cards > 1 {
		model = ""
	}
	var whole []int
	for _, card := range w.roomy(nil, n, room, model) {
		if room.Cards[card] == WholeCard {
			whole = append(whole, card)
		}
	}
	whole, _ = w.mostWelcome(n, whole)
	chosen := bestLinked(n, whole, s.Cards)
	slices.Sort(chosen)
	return chosen
}

// readyAt is by when the runs on the node are sure to have made room: 0 if there is
// some now. If runs without a limit are in the way, it is never plus how much is.
func (w *want) readyAt(n *Node) int64 {
	if s := w.shape; !n.Ready || n.CPUMilli < s.CPUMilli || n.Memory < s.Memory || !w.host(n) {
		return absent
	}
	room := w.cluster.scratch.set(&n.free)
	lack, at := w.lack(n, room), instant(0)
	if lack >= hopeless {
		return absent
	}
	for _, b := range n.bookings {
		if lack == 0 || b.run.end == never {
			break
		}
		room.give(b.run.job.Shape, b.cards, +1)
		lack, at = w.lack(n, room), b.run.end
	}
	if lack > 0 {
		return never + lack
	}
	return at
}
