package place

import (
	"cmp"
	"slices"

	"github.com/sched/sched/protocol/contract"
)

// Preference is a list of demands that makes a node or a card more welcome. It refuses nothing.
type Preference struct {
	Rank    uint32 // lower is better
	Demands []contract.Demand
}

// A key holds a tier of preference above the policy's score, so that no score outweighs a preference.
const (
	tierShift = 52
	maxScore  = 1 << 48
	unmet     = 15
	slowTier  = 1 << 8
)

func keyOf(tier, score int64) int64 { return tier<<tierShift + min(max(score, -maxScore), maxScore) }

func (c candidate) tier() int64  { return (c.key + maxScore) >> tierShift }
func (c candidate) score() int64 { return c.key - c.tier()<<tierShift }

// slowUse is what a shape makes of cards that are marked as slow.
type slowUse int

const (
	slowAsAny slowUse = iota
	slowLast
	slowNever
)

type slowKey struct {
	wantKey
	nodes int
}

// slowUse keeps a slow card from setting the pace of several, unless the shape could never run without.
// For a job of one card it is the last choice.
func (c *Cluster) slowUse(s *Shape) slowUse {
	f := c.survey()
	if !f.hasSlow || s.Cards == 0 {
		return slowAsAny
	} else if s.Cards*s.MaxNodes == 1 {
		return slowLast
	}
	key := slowKey{f.keyOf(s), s.MinNodes}
	if f.slowUses[key] == slowAsAny {
		if len(f.slowUses) == maxWants {
			clear(f.slowUses)
		}
		if f.slowUses[key] = slowLast; c.widest(s, slowNever) >= s.MinNodes {
			f.slowUses[key] = slowNever
		}
	}
	return f.slowUses[key]
}

// standing counts the ranks that are better than the best one which the supplies meet.
func standing(preferences []Preference, supplies []contract.Supply) (better int64) {
	for i, p := range preferences {
		if i > 0 && p.Rank != preferences[i-1].Rank {
			better++
		}
		if _, met := contract.Admit(p.Demands, supplies); met {
			return min(better, unmet-1)
		}
	}
	return int64(min(len(preferences), 1)) * unmet
}

// tier says how welcome a member of a class is; 0 is best.
func (a *admission) tier(c *Class, supplies []contract.Supply) int64 {
	s := a.shape
	if len(s.Preferred)+len(s.Ranked) == 0 {
		return 0
	}
	tier, known := a.tiers[c]
	if !known {
		tier = standing(s.Preferred, supplies)*(unmet+1) + standing(s.Ranked, supplies)
		noisy := func(p Preference) bool { return namesAny(p.Demands, c.noisy) }
		if !slices.ContainsFunc(s.Preferred, noisy) && !slices.ContainsFunc(s.Ranked, noisy) {
			a.tiers[c] = tier
		}
	}
	return tier
}

// mostWelcome drops the cards that are less welcome than a share needs, and gives the tier of the worst that is left.
func (a *admission) mostWelcome(n *Node, cards []int) ([]int, int64) {
	if len(a.shape.Preferred)+len(a.shape.Ranked) == 0 && a.slow != slowLast {
		return cards, 0
	}
	tierOf := func(card int) int64 {
		d := &n.Devices[card]
		if d.Slow && a.slow == slowLast {
			return a.tier(d.Class, d.Supplies) + slowTier
		}
		return a.tier(d.Class, d.Supplies)
	}
	slices.SortStableFunc(cards, func(x, y int) int { return cmp.Compare(tierOf(x), tierOf(y)) })
	worst := tierOf(cards[a.shape.Cards-1])
	return slices.DeleteFunc(cards, func(card int) bool { return tierOf(card) > worst }), worst
}
