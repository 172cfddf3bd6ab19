package place

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"
)

// What each kind of loss weighs in a node's cost.
const (
	wasteWeight  = 2
	cpuWeight    = 2
	memoryWeight = 1
	tooFewWeight = 0.25 // at half of this, small jobs break up the nodes that wide ones need
	priceWeight  = 2
	tightWeight  = 1e-4 // only breaks ties
	// lastOdds is the chance that an arrival is the last one that a card sees.
	lastOdds = 0.01
)

// scoreScale turns a cost into an index's key.
const scoreScale = 1e6

// costs says how much of a node's free cards the learnt mix could not use, in thousandths.
type costs struct {
	waste       [WholeCard + 1]float64 // of a card, by what is free on it
	cpu, memory stranding
	tooFew      []float64          // by wholly free cards: the share of demand that needs more
	price       map[string]float64 // by model: the demand that is bound to it, over its part of the cards
}

func (c *Cluster) costs() *costs {
	if f := c.survey(); f.costs == nil {
		f.costs = newCosts(c.mix.learnt, f)
	}
	return c.fleet.costs
}

func newCosts(mix []Seen, f *fleet) *costs {
	k := &costs{tooFew: make([]float64, f.largest.milli/WholeCard+1), price: map[string]float64{}}
	var demand, jobs float64
	allCards := 0
	for _, count := range f.cards {
		allCards += count
	}
	for _, s := range mix {
		demand, jobs = demand+float64(s.Count)*s.milli(), jobs+float64(s.Count)
	}
	var sizes [WholeCard + 1]float64
	for _, s := range mix {
		share := float64(s.Count) * s.milli() / demand
		sizes[s.CardMilli] += float64(s.Count) / jobs
		k.cpu.add(s.milli(), s.CPUMilli, share)
		k.memory.add(s.milli(), s.Memory, share)
		for whole := 0; s.Cards > 1 && whole < min(s.Cards, len(k.tooFew)); whole++ {
			k.tooFew[whole] += share
		}
		models, cards := strings.Split(s.Models, "\n"), 0
		for _, model := range models {
			cards += f.cards[model]
		}
		for _, model := range models {
			if s.Models != "" && cards > 0 {
				k.price[model] += share * float64(allCards) / float64(cards)
			}
		}
	}
	k.cpu.finish()
	k.memory.finish()
	k.learnWaste(&sizes)
	return k
}

func (k Kind) milli() float64 { return float64(k.Cards) * float64(k.CardMilli) }

// learnWaste works out what stays unused of a card in the end, if it takes only those
// arrivals that leave it better off, and each arrival may be the last.
func (k *costs) learnWaste(odds *[WholeCard + 1]float64) {
	var sizes []int
	for free := 1; free < WholeCard; free++ {
		if odds[free] > 0 {
			sizes = append(sizes, free)
		}
		slices.SortFunc(sizes, func(a, b int) int { return cmp.Or(cmp.Compare(k.waste[free-a], k.waste[free-b]), a-b) })
		sum, weight := lastOdds*float64(free), lastOdds
		for _, size := range sizes {
			if k.waste[free-size] >= sum/weight {
				break
			}
			sum, weight = sum+odds[size]*k.waste[free-size], weight+odds[size]
		}
		k.waste[free] = sum / weight
	}
}

// stranding tells how much of the free cards would stay idle for want of another resource.
type stranding []appetite

type appetite struct {
	cardsPerUnit float64
	// Once finished, these are summed over this one and all that are hungrier.
	share, weighted float64
}

func (s *stranding) add(milli float64, units int64, share float64) {
	if units > 0 {
		ratio := milli / float64(units)
		*s = append(*s, appetite{ratio, share, share * ratio})
	}
}

func (s stranding) finish() {
	slices.SortStableFunc(s, func(a, b appetite) int { return cmp.Compare(a.cardsPerUnit, b.cardsPerUnit) })
	for i := 1; i < len(s); i++ {
		s[i].share += s[i-1].share
		s[i].weighted += s[i-1].weighted
	}
}

func (s stranding) of(freeMilli, freeUnits int64) float64 {
	cards, units := float64(freeMilli), float64(max(freeUnits, 0))
	hungry := sort.Search(len(s), func(i int) bool { return s[i].cardsPerUnit*units >= cards })
	if hungry == 0 {
		return 0
	}
	return s[hungry-1].share*cards - s[hungry-1].weighted*units
}

func (k *costs) ofHost(freeMilli, cpuMilli, memory int64, wholeCards int) float64 {
	return cpuWeight*k.cpu.of(freeMilli, cpuMilli) + memoryWeight*k.memory.of(freeMilli, memory) +
		tooFewWeight*float64(freeMilli)*k.tooFew[max(wholeCards, 0)]
}

// leastWaste scores a share by how much it adds to what the mix could not use. Ties go to the fullest node.
func leastWaste(c *Cluster, n *Node, s *Shape, card int) int64 {
	k, whole, rise := c.costs(), n.wholeCards, 0.0
	if card >= 0 {
		free := max(n.free.Cards[card], s.CardMilli)
		if free == WholeCard {
			whole -= s.Cards
		}
		rise = wasteWeight * (k.waste[free-s.CardMilli] - k.waste[free])
		if len(k.price) > 0 {
			rise += priceWeight * k.price[n.Devices[card].Class.label] * float64(s.milli())
		}
		rise += tightWeight * float64(free)
	}
	rise += k.ofHost(n.freeMilli-s.milli(), n.free.CPUMilli-s.CPUMilli, n.free.Memory-s.Memory, whole) -
		k.ofHost(n.freeMilli, n.free.CPUMilli, n.free.Memory, n.wholeCards)
	return int64(math.Round(scoreScale * (rise + tightWeight*float64(n.freeMilli))))
}
