package place

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// A job with a time limit chooses among this many of the best nodes, by when their runs end.
	endCandidates = 16
	// It costs this many thousandths of a card to keep a node busy for e times as long.
	prolongWeight = 300
)

// candidate is a node, and the cards that a share would have there.
type candidate struct {
	node  *Node
	cards []int
	key   int64
}

// choose finds where an element starts now, or else says what is in the way.
func (p *pass) choose(j *Job) (best []candidate, v verdict) {
	s := j.Shape
	v.cause = NoRoom
	most, holder := p.nodesLeftByHolds(j)
	for _, model := range p.gangModels(s) {
		chosen := p.candidates(j, p.want(s, model), max(most, s.MinNodes), &v)
		if s.MaxNodes > 1 {
			chosen = s.gang(chosen, max(most, s.MinNodes))
		} else if len(chosen) > 1 {
			chosen = append(chosen[:0], p.endsWithOthers(j, chosen))
		}
		if len(chosen) >= s.MinNodes && (best == nil || slices.Compare(s.quality(chosen), s.quality(best)) < 0) {
			best = chosen
		}
	}
	if best != nil && most < s.MinNodes {
		return nil, verdict{cause: Reserved, other: holder}
	}
	return best, v
}

// candidates lists the best nodes on which a share could start now: enough for a good choice, but
// no more. If there would be enough but for reservations or maintenance, it says so in v.
func (p *pass) candidates(j *Job, w *want, most int, v *verdict) (found []candidate) {
	s, end, enough := j.Shape, j.endFrom(p.now), most
	if s.MaxNodes > 1 && p.survey().labelled {
		enough = 4*most + 256
	} else if s.MaxNodes == 1 && j.Limit > 0 && !p.policy.literal {
		enough = endCandidates
	}
	var inDomain map[string]int
	if s.Same != "" {
		inDomain = map[string]int{}
	}
	obstacle, skipped, conceded := *v, 0, make([]int, len(p.holds))
	for n, key := range w.fit.ascend(p.Cluster) {
		if p.Silent[n.Name] {
			continue
		}
		c := candidate{node: n, key: key}
		if n.closedTo(j, p.now) != nil {
			obstacle.cause = min(obstacle.cause, Maintenances)
			skipped++
			continue
		}
		c.cards = w.cards(n, &n.free)
		if h := p.delayed(j, c, end, conceded); h != nil {
			obstacle = verdict{cause: Reserved, other: h.job}
			if skipped++; p.policy.literal {
				skipped = s.MinNodes
				found = nil
				break
			}
			continue
		}
		found = append(found, c)
		if inDomain != nil {
			inDomain[n.Labels[s.Same]]++
		}
		if len(found) >= enough && (inDomain == nil || inDomain[n.Labels[s.Same]] >= most) {
			break
		}
	}
	if len(found)+skipped >= s.MinNodes && skipped > 0 {
		*v = obstacle
	}
	return found
}

// endsWithOthers puts long jobs beside long ones, so that the other nodes come wholly free sooner.
func (p *pass) endsWithOthers(j *Job, candidates []candidate) candidate {
	cost := func(c candidate) float64 {
		busy := time.Duration(0)
		if bookings := c.node.bookings; len(bookings) > 0 {
			busy = time.Duration(max(bookings[len(bookings)-1].run.end-p.now, 0))
		}
		return float64(c.score())/scoreScale + prolongWeight*max(math.Log((j.Limit.Hours()+1)/(busy.Hours()+1)), 0)
	}
	return slices.MinFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.tier(), b.tier()), cmp.Compare(cost(a), cost(b)))
	})
}
