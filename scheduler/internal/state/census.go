package state

import (
	"maps"
	"slices"
	"strings"

	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// A device is slow if a rate of its is under this share of the median of a class of at least so many.
const slowPercent, leastClass = 50, 3

// census sums up the health of all nodes. It follows from their records alone.
type census struct {
	byNode map[string]tally
	total  tally
	spared set[string] // nodes with something sick that is not withdrawn
	rates  map[rateKey]*spread
	stale  map[rateKey]bool // their medians
}

type tally struct {
	hosts, devices                   int
	withdrawnHosts, withdrawnDevices int
	rates                            []rate
}

// rateKey names one supply of one class of device.
type rateKey struct{ identity, supply string }

type rate struct {
	rateKey
	level uint64
}

// spread is a histogram, so that a median costs the same in a cluster of any size.
type spread struct {
	nodes  map[uint64]map[string]int // how many devices each has, by level
	counts map[uint64]int
	count  int
	median uint64 // 0 while the class is too small
}

func newCensus() *census {
	return &census{byNode: map[string]tally{}, spared: newSet(strings.Compare), rates: map[rateKey]*spread{}, stale: map[rateKey]bool{}}
}

// level keeps an amount's first three digits.
func level(amount uint64) uint64 {
	unit := uint64(1)
	for amount/unit >= 1000 {
		unit *= 10
	}
	return amount / unit * unit
}

func isSlow(level, median uint64) bool { return float64(level)*100 < float64(median)*slowPercent }

// count takes a node's health in place of what it was.
func (c *census) count(n *statepb.Node) {
	c.drop(n.GetName())
	var t tally
	for _, s := range n.GetHealth().GetSubjects() {
		if s.GetMissing() {
			continue
		}
		if isSpared(s) {
			c.spared.include(n.GetName(), true)
		}
		all, withdrawn := &t.devices, &t.withdrawnDevices
		if s.GetDevice() == theHost {
			all, withdrawn = &t.hosts, &t.withdrawnHosts
		}
		if *all++; s.GetWithdrawn() {
			*withdrawn++
		}
		for _, m := range s.GetMeasures() {
			if m.GetRate() && s.GetDevice() != theHost {
				t.rates = append(t.rates, rateOf(s, m))
			}
		}
	}
	c.byNode[n.GetName()] = t
	c.add(n.GetName(), t, +1)
}

func rateOf(s *statepb.Subject, m *statepb.Measure) rate {
	return rate{rateKey{string(s.GetIdentity()), m.GetSupply().GetName()}, level(m.GetSupply().GetAmount())}
}

func (c *census) drop(node string) {
	c.add(node, c.byNode[node], -1)
	delete(c.byNode, node)
	c.spared.include(node, false)
}

func (c *census) add(node string, t tally, sign int) {
	c.total.hosts += sign * t.hosts
	c.total.devices += sign * t.devices
	c.total.withdrawnHosts += sign * t.withdrawnHosts
	c.total.withdrawnDevices += sign * t.withdrawnDevices
	for _, r := range t.rates {
		if c.stale[r.rateKey] = true; c.rates[r.rateKey] == nil {
			c.rates[r.rateKey] = &spread{nodes: map[uint64]map[string]int{}, counts: map[uint64]int{}}
		}
		s := c.rates[r.rateKey]
		if s.count += sign; s.nodes[r.level] == nil {
			s.nodes[r.level] = map[string]int{}
		}
		if s.nodes[r.level][node] += sign; s.nodes[r.level][node] == 0 {
			delete(s.nodes[r.level], node)
		}
		if s.counts[r.level] += sign; s.counts[r.level] == 0 {
			delete(s.counts, r.level)
			delete(s.nodes, r.level)
		}
	}
}

// room says how many more hosts and devices may be withdrawn. Any share above 0 allows one of each.
func (c *census) room(percent uint32) (hosts, devices int) {
	most := func(all int) int { return max(all*int(percent)/100, min(int(percent), 1)) }
	return most(c.total.hosts) - c.total.withdrawnHosts, most(c.total.devices) - c.total.withdrawnDevices
}

// compareRates brings the medians up to date, and tells placement of the devices that they have crossed.
func (v *View) compareRates() {
	crossed := map[string]int{}
	for key := range v.census.stale {
		s := v.census.rates[key]
		before, below := s.median, 0
		s.median = 0
		for _, level := range slices.Sorted(maps.Keys(s.counts)) {
			if below += s.counts[level]; s.count >= leastClass && 2*below > s.count {
				s.median = level
				break
			}
		}
		for level, nodes := range s.nodes {
			if isSlow(level, before) != isSlow(level, s.median) {
				maps.Copy(crossed, nodes)
			}
		}
		if s.count == 0 {
			delete(v.census.rates, key)
		}
	}
	clear(v.census.stale)
	for _, name := range slices.Sorted(maps.Keys(crossed)) {
		v.rebuildHost(v.nodes.get(name))
	}
}
