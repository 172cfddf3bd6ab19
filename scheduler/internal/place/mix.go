package place

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// The costs follow the mix after 1, 2, 4... arrivals, and later once in each period.
	// From then on, what was seen before counts half with each period.
	leastPeriod   = 8192
	periodPerNode = 8
	maxKinds      = 1024
	// One job counts as at most this many shares, so that a huge array does not drown the rest.
	maxWeight = 256
)

// Kind is what the packing learns of a job: its needs on one node.
type Kind struct {
	Cards                       int
	CardMilli, CPUMilli, Memory int64
	Models                      string // the only ones that it can use, a line for each; empty for any
}

// Seen is how often a kind has come.
type Seen struct {
	Kind
	Count int64
}

type tally map[Kind]int64

func (t tally) sorted() []Seen {
	all := make([]Seen, 0, len(t))
	for kind, count := range t {
		all = append(all, Seen{kind, count})
	}
	slices.SortFunc(all, func(a, b Seen) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Cards, b.Cards), cmp.Compare(a.CardMilli, b.CardMilli),
			cmp.Compare(a.CPUMilli, b.CPUMilli), cmp.Compare(a.Memory, b.Memory), strings.Compare(a.Models, b.Models))
	})
	return all
}

// mix is the workload so far.
type mix struct {
	seen   tally
	learnt []Seen // what the costs are made from
	// Arrivals in all, and by when learnt was last set.
	arrivals, learntAt int64
	typicalRun         time.Duration
}

// Learn notes a job that has been submitted, and how many elements it has.
func (c *Cluster) Learn(s *Shape, elements int) {
	m := &c.mix
	if s.Cards > 0 {
		kind := Kind{Cards: s.Cards, CardMilli: s.CardMilli, CPUMilli: s.CPUMilli, Memory: s.Memory}
		if models := c.admittedModels(s); len(models) < len(c.survey().models) {
			kind.Models = strings.Join(models, "\n")
		}
		if m.seen[kind] > 0 || len(m.seen) < maxKinds {
			m.seen[kind] += int64(min(elements*s.MinNodes, maxWeight))
		}
	}
	period := max(leastPeriod, periodPerNode*int64(len(c.nodes)))
	if m.arrivals++; m.arrivals-m.learntAt < min(m.learntAt, period) {
		return
	}
	m.learnt, m.learntAt = m.seen.sorted(), m.arrivals
	for i, seen := range m.learnt {
		if m.arrivals > period {
			m.seen[seen.Kind] /= 2
		}
		if m.seen[seen.Kind] == 0 || i >= maxKinds/2 {
			delete(m.seen, seen.Kind)
		}
	}
	if c.fleet != nil {
		c.fleet.costs = nil
		for _, w := range c.fleet.wants {
			w.fit.keys = nil
		}
	}
}

// TypicalRun is how long recent runs without a time limit have lasted.
func (c *Cluster) TypicalRun() time.Duration { return c.mix.typicalRun }

// learnRun moves the typical run slowly, and no single long one moves it far.
func (m *mix) learnRun(lasted time.Duration) {
	m.typicalRun += (min(max(lasted, 0), 48*time.Hour) - m.typicalRun) / 64
}

// History is what a cluster has gathered from jobs that may be long gone.
type History struct {
	Seen, Learnt       []Seen
	Arrivals, LearntAt int64
	Use                []Use
	TypicalRun         time.Duration
}

// History copies it now. The function that it returns may be called beside later changes.
func (c *Cluster) History() func() History {
	m, rows := c.mix, maps.Clone(c.ledger.rows)
	m.seen = maps.Clone(m.seen)
	return func() History {
		return History{m.seen.sorted(), m.learnt, m.arrivals, m.learntAt, sortedUse(rows), m.typicalRun}
	}
}

// Recall gives a new cluster the history of another.
func (c *Cluster) Recall(h History) {
	c.mix, c.fleet = mix{seen: tally{}, learnt: h.Learnt, arrivals: h.Arrivals, learntAt: h.LearntAt, typicalRun: h.TypicalRun}, nil
	for _, seen := range h.Seen {
		c.mix.seen[seen.Kind] = seen.Count
	}
	for _, use := range h.Use {
		c.ledger.add(use)
	}
}
