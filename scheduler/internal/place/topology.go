package place

import (
	"cmp"
	"math"
	"slices"
)

// defaultNear names the labels of which a gang spans few values unless it names others.
var defaultNear = []string{"switch", "rack"}

func (s *Shape) near() []string {
	if len(s.Near) > 0 {
		return s.Near
	}
	return defaultNear
}

// bestLinked chooses some of the cards: those whose weakest link is strongest, then those with
// the most strength in all, then those whose loss cuts the others' links least. It grows a set from each card.
func bestLinked(n *Node, cards []int, count int) (best []int) {
	const mostSeeds = 16
	if len(cards) == count || !slices.ContainsFunc(cards, func(card int) bool { return len(n.Devices[card].Links) > 0 }) {
		return cards[:count]
	}
	strength := func(a, b int) int64 {
		x, y := &n.Devices[cards[a]], &n.Devices[cards[b]]
		return int64(max(x.Links[y.ID], y.Links[x.ID]))
	}
	type bond struct{ weakest, sum int64 }
	var bestQuality []int64
	for seed := range min(len(cards), mostSeeds) {
		set, bonds, taken := bond{weakest: math.MaxInt64}, slices.Repeat([]bond{{weakest: math.MaxInt64}}, len(cards)), make([]bool, len(cards))
		for range count {
			next := seed
			for i, b := range bonds {
				if taken[seed] && !taken[i] && (taken[next] || cmp.Or(cmp.Compare(b.weakest, bonds[next].weakest), cmp.Compare(b.sum, bonds[next].sum)) > 0) {
					next = i
				}
			}
			taken[next], set = true, bond{min(set.weakest, bonds[next].weakest), set.sum + bonds[next].sum}
			for i, b := range bonds {
				bonds[i] = bond{min(b.weakest, strength(i, next)), b.sum + strength(i, next)}
			}
		}
		var chosen []int
		cut := int64(0)
		for i, card := range cards {
			if taken[i] {
				chosen = append(chosen, card)
			} else {
				cut += bonds[i].sum
			}
		}
		if quality := []int64{set.weakest, set.sum, -cut}; slices.Compare(quality, bestQuality) > 0 {
			best, bestQuality = chosen, quality
		}
	}
	return best
}

// byLabel parts candidates by a label's value, keeping their order. A node without it stands alone.
func byLabel(candidates []candidate, label string) (groups [][]candidate) {
	groupOf := map[string]int{}
	for _, c := range candidates {
		value := c.node.Labels[label]
		at, known := groupOf[value]
		if !known || value == "" {
			at, groupOf[value], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], c)
	}
	return groups
}

// closest chooses count candidates that span the fewest values of the first label, then of
// the next within each. The last group is the smallest that will do, which spares the large ones.
func closest(candidates []candidate, count int, labels []string) (chosen []candidate) {
	if len(labels) == 0 || len(candidates) == count {
		return candidates[:count]
	}
	groups := byLabel(candidates, labels[0])
	if len(groups) == len(candidates) {
		return closest(candidates, count, labels[1:])
	}
	slices.SortStableFunc(groups, func(a, b []candidate) int { return cmp.Compare(len(b), len(a)) })
	for ; len(groups[0]) < count; groups = groups[1:] {
		chosen, count = append(chosen, groups[0]...), count-len(groups[0])
	}
	last := groups[0]
	for _, group := range groups {
		if len(group) >= count && len(group) < len(last) {
			last = group
		}
	}
	return append(chosen, closest(last, count, labels[1:])...)
}

// gang chooses as many candidates as the shape may have together, up to most, from the best tiers that allow that.
func (s *Shape) gang(candidates []candidate, most int) []candidate {
	all := s.together(candidates, most)
	for cut := max(len(all), 1); cut < len(candidates); cut++ {
		if candidates[cut].tier() > candidates[cut-1].tier() {
			if better := s.together(candidates[:cut], most); len(better) == len(all) {
				return better
			}
		}
	}
	return all
}

func (s *Shape) together(candidates []candidate, most int) []candidate {
	if s.Same == "" || len(candidates) == 0 {
		return closest(candidates, min(most, len(candidates)), s.near())
	}
	largest := slices.MaxFunc(byLabel(candidates, s.Same), func(a, b []candidate) int { return cmp.Compare(len(a), len(b)) })
	return closest(candidates, min(most, len(largest)), append([]string{s.Same}, s.near()...))
}

// quality orders gangs, the best lowest: by size, by preference, by spread, then by score.
func (s *Shape) quality(gang []candidate) []int64 {
	var tier, score int64
	for _, c := range gang {
		tier, score = max(tier, c.tier()), score+c.score()
	}
	quality := []int64{-int64(len(gang)), tier}
	for _, label := range s.near() {
		quality = append(quality, int64(len(byLabel(gang, label))))
	}
	return append(quality, score)
}
