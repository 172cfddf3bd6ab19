package place

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// A round gives up on preemption after this many searches that found nothing.
	maxSearches = 16
	// A search weighs at most this many sets of victims on one node.
	maxSetsPerNode = 2048
	// What a restart costs beside the work that is lost, as run time.
	restartCost = 10 * time.Minute
	// How much dearer a victim is that cannot restart.
	noRestartFactor = 100
)

// search looks for the cheapest runs whose end would make room for one element.
type search struct {
	*pass
	job     *Job
	own     *queue
	reclaim bool
	want    *want
}

// clearance is a node and the victims there, or several nodes and all of theirs.
type clearance struct {
	nodes   []*Node
	victims []*run
	cost    float64
}

// preempt stops runs for an element, if it is entitled to their room and would then fit. The
// room is its own for the rest of the round, as is that of runs which were stopping already.
func (p *pass) preempt(j *Job, e Element) (cleared bool) {
	q := p.queue(j.Queue)
	s := &search{pass: p, job: j, own: q, reclaim: q.guarantees(j.Shape)}
	if !s.reclaim && !q.Preempt && p.claims[j] <= p.claimed[j] || p.searches == maxSearches {
		return false
	}
	if !j.Waits() {
		p.revisit(p.now) // nothing is stopped for a job that may never be accepted
		return false
	}
	var best *clearance
	var bestWant *want
	if most, _ := p.nodesLeftByHolds(j); most >= j.Shape.MinNodes {
		for _, model := range p.gangModels(j.Shape) {
			s.want = p.want(j.Shape, model)
			for _, options := range s.options() {
				if c := s.combine(options); c != nil && (best == nil || c.cost < best.cost) {
					best, bestWant = c, s.want
				}
			}
		}
	}
	if best == nil {
		p.searches++
		return false
	}
	for _, victim := range best.victims {
		p.condemn(victim)
	}
	if len(best.victims) > 0 {
		p.out.Evictions = append(p.out.Evictions, Eviction{Victims: idsOf(best.victims), For: j.ID, Reclaim: s.reclaim})
	}
	var chosen []candidate
	start := p.now
	for _, n := range best.nodes {
		chosen = append(chosen, candidate{node: n, cards: bestWant.cards(n, n.roomToCome(&Room{}))})
		for _, b := range n.bookings {
			if b.run.stopping {
				start = max(start, min(b.run.end, p.now+int64(b.run.job.Grace)))
			}
		}
	}
	p.book(j, e, chosen, start, true)
	q.coming += j.Shape.leastMilli()
	p.back = append(p.back, func() { q.coming -= j.Shape.leastMilli() })
	return true
}

// condemn counts a run as stopping for the rest of the round.
func (p *pass) condemn(r *run) {
	p.setStopping(r, true)
	p.back = append(p.back, func() { p.setStopping(r, false) })
}

// roomToCome fills in what is free once the runs that are stopping have gone.
func (n *Node) roomToCome(room *Room) *Room {
	room.set(&n.free)
	for _, b := range n.bookings {
		if b.run.stopping {
			room.give(b.run.job.Shape, b.cards, +1)
		}
	}
	return room
}

// outranks reports whether the job has a right to the room of a job of that queue and priority.
func (s *search) outranks(q *queue, priority int32) bool {
	if q == s.own {
		return q.Preempt && priority < s.job.Priority
	}
	return q.borrows(0) && (s.reclaim || s.own.Preempt && q.Priority < s.own.Priority)
}

func (s *search) mayStop(r *run) bool {
	q := s.queue(r.job.Queue)
	if r.stopping || r.planned || !s.outranks(q, r.job.Priority) {
		return false
	}
	safeUntil := r.start + int64(q.MinRun)
	if safeUntil > s.now {
		s.revisit(safeUntil)
	}
	return safeUntil <= s.now
}

// options lists, by the value of the label that must be the same, the nodes that could be cleared.
// It starts from the newest runs of the lowest priority, and stops once it has plenty.
func (s *search) options() [][]*clearance {
	shape, seen, byDomain := s.job.Shape, map[*Node]bool{}, map[string][]*clearance{}
	plenty, found := 4*shape.MinNodes+64, 0
	weigh := func(n *Node) bool {
		if !seen[n] {
			seen[n] = true
			if c := s.clear(n); c != nil {
				byDomain[n.Labels[shape.Same]] = append(byDomain[n.Labels[shape.Same]], c)
				found++
			}
		}
		return found < plenty || shape.Same != ""
	}
	weighRun := func(r *run) (more bool) {
		for _, share := range r.shares {
			more = weigh(s.byName[share.Node])
		}
		return more
	}
	for n := range s.want.fit.ascend(s.Cluster) {
		if !weigh(n) {
			break
		}
	}
	s.stopping.Ascend(weighRun)
	for _, eviction := range s.out.Evictions {
		for _, id := range eviction.Victims {
			weighRun(s.runs[id])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.queues)) {
		q := s.queues[name]
		found = 0
		q.runs.Ascend(func(r *run) bool { return s.outranks(q, r.job.Priority) && (!s.mayStop(r) || weighRun(r)) })
	}
	var options [][]*clearance
	for _, domain := range slices.Sorted(maps.Keys(byDomain)) {
		options = append(options, byDomain[domain])
	}
	return options
}

// loss is the card time that stopping a run throws away. A hundred CPUs count as a card.
func (s *search) loss(r *run) float64 {
	shape := r.job.Shape
	loss := float64(int64(len(r.shares))*(1+shape.milli()+shape.CPUMilli/100)) * float64(s.now-r.start+int64(restartCost))
	if r.job.NoRestart {
		loss *= noRestartFactor
	}
	return loss
}

// lossPerNode spreads a gang's loss over as many of its nodes as the job could use.
func (s *search) lossPerNode(r *run) float64 {
	return s.loss(r) / float64(min(len(r.shares), s.job.Shape.MinNodes))
}

// withinBorrowed reports whether each victim's queue is still over its quota when that victim is taken.
func (s *search) withinBorrowed(victims []*run) bool {
	last := victims[len(victims)-1]
	q, sum, largest := s.queue(last.job.Queue), int64(0), int64(0)
	for _, r := range victims {
		if r.job.Queue == last.job.Queue {
			sum, largest = sum+r.milli(), max(largest, r.milli())
		}
	}
	return q == s.own || q.borrows(sum-largest)
}

// clear finds the cheapest victims that make room on one node, or returns nil. It
// begins with all of them gone, and tries to spare each, the dearest first.
func (s *search) clear(n *Node) (best *clearance) {
	if !n.Ready || s.Silent[n.Name] || !s.want.host(n) || n.closedTo(s.job, s.now) != nil {
		return nil
	}
	room, grace := n.roomToCome(&Room{}), time.Duration(0)
	var suspects []booking
	for _, b := range n.bookings {
		if s.mayStop(b.run) {
			suspects = append(suspects, b)
			room.give(b.run.job.Shape, b.cards, +1)
		} else if !b.run.stopping {
			continue
		}
		grace = max(grace, b.run.job.Grace)
	}
	if s.want.lack(n, room) > 0 {
		return nil
	}
	slices.SortStableFunc(suspects, func(a, b booking) int { return cmp.Compare(s.lossPerNode(b.run), s.lossPerNode(a.run)) })
	end, sets := s.job.endFrom(s.now+int64(grace)), 0
	var visit func(rest []booking, victims []*run, cost float64)
	visit = func(rest []booking, victims []*run, cost float64) {
		if sets++; best != nil && cost >= best.cost || sets > maxSetsPerNode+len(suspects) {
			return
		}
		if len(rest) == 0 {
			if !s.crossesHold(candidate{node: n, cards: s.want.cards(n, room)}, end) {
				best = &clearance{[]*Node{n}, slices.Clone(victims), cost}
			}
			return
		}
		b := rest[0]
		if room.give(b.run.job.Shape, b.cards, -1); s.want.lack(n, room) == 0 {
			visit(rest[1:], victims, cost)
		}
		room.give(b.run.job.Shape, b.cards, +1)
		if victims = append(victims, b.run); s.withinBorrowed(victims) {
			visit(rest[1:], victims, cost+s.lossPerNode(b.run))
		}
	}
	visit(suspects, nil, 0)
	return best
}

func (s *search) crossesHold(c candidate, end instant) bool {
	return slices.ContainsFunc(s.holds, func(h *hold) bool { return h.costsNode(s.job, c, end) && s.binds(h, s.job) })
}

// combine takes the cheapest nodes one by one, and then spares the victims that turn out not to be needed.
func (s *search) combine(options []*clearance) *clearance {
	all := &clearance{}
	for len(all.nodes) < s.job.Shape.MinNodes && len(options) > 0 {
		at := 0
		for i, o := range options {
			if o.cost < options[at].cost {
				at = i
			}
		}
		n := options[at].nodes[0]
		options = slices.Delete(options, at, at+1)
		taken := s.clear(n) // afresh, since earlier victims have used up some of what was borrowed
		if taken == nil {
			continue
		}
		all.nodes, all.victims = append(all.nodes, n), append(all.victims, taken.victims...)
		for _, victim := range taken.victims {
			s.setStopping(victim, true)
		}
		for i, o := range options {
			if slices.ContainsFunc(o.victims, func(r *run) bool { return r.stopping }) {
				options[i] = cmp.Or(s.clear(o.nodes[0]), o)
			}
		}
	}
	all.victims = slices.DeleteFunc(all.victims, func(victim *run) bool {
		s.setStopping(victim, false)
		needed := slices.ContainsFunc(victim.shares, func(share Share) bool {
			n := s.byName[share.Node]
			return slices.Contains(all.nodes, n) && s.want.lack(n, n.roomToCome(&s.scratch)) > 0
		})
		if needed {
			s.setStopping(victim, true)
		}
		return !needed
	})
	for _, victim := range all.victims {
		s.setStopping(victim, false)
		all.cost += s.loss(victim)
	}
	if len(all.nodes) < s.job.Shape.MinNodes {
		return nil
	}
	return all
}

func idsOf(runs []*run) []RunID {
	ids := make([]RunID, len(runs))
	for i, r := range runs {
		ids[i] = r.id
	}
	slices.SortFunc(ids, RunID.compare)
	return ids
}
