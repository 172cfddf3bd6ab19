package place

import (
	"slices"
	"time"
)

const (
	// A reservation notes at most this many further nodes that would serve it as well.
	maxSpare = 32
	// While runs without a limit keep a job waiting, a gap is taken to last at most this long.
	longestGuess = 4 * time.Hour
	// As such runs age their gaps grow, so a job that was too long for one is tried again this often.
	guessRevisit = time.Minute
)

// hold is a reservation: the room for which a job waits. Jobs behind it may use that
// room only if they are gone in time. Holds are made afresh in each round, and ignore each other.
type hold struct {
	job        *Job
	want       *want
	guaranteed bool
	at         instant // when the room is sure to be there; never if that hangs on runs without a limit
	until      instant // by when others must be gone
	nodes      map[*Node]bool
	spare      int // how many of the nodes it can do without
}

// reserve finds the room that comes free first, or returns nil if the nodes in service could never hold the job.
func (p *pass) reserve(j *Job) (best *hold) {
	bestKey := int64(absent)
	for _, model := range p.gangModels(j.Shape) {
		for _, from := range p.openings() {
			if from >= bestKey {
				break
			}
			if h, key := p.earliest(j, p.want(j.Shape, model), from); key < bestKey {
				best, bestKey = h, key
			}
		}
	}
	return best
}

// earliest gives the first room at or after from, and a key that orders such rooms.
func (p *pass) earliest(j *Job, w *want, from instant) (*hold, int64) {
	s, inDomain := j.Shape, map[string][]candidate{}
	var chosen []candidate
	for n, key := range w.ready.ascend(p.Cluster) {
		start := max(key, from)
		if key >= never {
			start = from
		}
		if chosen != nil && (key >= never || start > chosen[s.MinNodes-1].key || len(chosen) == s.MinNodes+maxSpare) {
			break
		}
		if p.Silent[n.Name] || n.closedTo(j, start) != nil {
			continue
		}
		domain := n.Labels[s.Same]
		if chosen != nil && domain != chosen[0].node.Labels[s.Same] {
			continue
		}
		if inDomain[domain] = append(inDomain[domain], candidate{node: n, key: max(key, from)}); len(inDomain[domain]) >= s.MinNodes {
			chosen = inDomain[domain]
		}
	}
	if chosen == nil {
		return nil, absent
	}
	key := chosen[s.MinNodes-1].key
	h := &hold{
		job: j, want: w, guaranteed: p.queue(j.Queue).guarantees(s), at: min(key, never), until: from,
		nodes: make(map[*Node]bool, len(chosen)), spare: len(chosen) - s.MinNodes,
	}
	for _, c := range chosen {
		if h.nodes[c.node] = true; c.key < never {
			h.until = max(h.until, c.key)
		} else {
			h.until = max(h.until, p.guessEnd(c.node))
		}
	}
	if h.at < never && slices.ContainsFunc(chosen, func(c candidate) bool { return c.node.closedTo(j, h.at) != nil }) {
		return nil, absent
	}
	return h, key
}

// guessEnd expects a run without a limit to last as long again as it has.
func (p *pass) guessEnd(n *Node) instant {
	age := int64(0)
	for _, b := range n.bookings {
		if b.run.end == never {
			age = max(age, p.now-b.run.start)
		}
	}
	return p.now + min(age, int64(longestGuess))
}

// costsNode reports whether a share that lasts until end would leave the hold less of its room.
func (h *hold) costsNode(j *Job, c candidate, end instant) bool {
	if end <= h.until || !h.nodes[c.node] {
		return false
	}
	room := c.node.roomAt(h.until, &h.want.cluster.scratch)
	before := h.want.lack(c.node, room)
	room.give(j.Shape, c.cards, -1)
	return h.want.lack(c.node, room) > before
}

// concede notes a share that is about to be booked.
func (h *hold) concede(j *Job, c candidate, end instant) {
	if h.spare > 0 && h.costsNode(j, c, end) {
		delete(h.nodes, c.node)
		h.spare--
	}
}

// binds reports whether a job must leave a hold its room. One within its queue's quota need not, for one that would borrow.
func (p *pass) binds(h *hold, j *Job) bool {
	return h.job != j && (h.guaranteed || h.job.Queue == j.Queue || !p.queue(j.Queue).guarantees(j.Shape))
}

// delayed finds a hold that the share would delay. conceded counts, by hold,
// the spare nodes that a gang's earlier candidates would take.
func (p *pass) delayed(j *Job, c candidate, end instant, conceded []int) *hold {
	var few [8]int
	costs := few[:0]
	for i, h := range p.holds {
		if !h.costsNode(j, c, end) || !p.binds(h, j) {
			continue
		}
		if conceded[i] >= h.spare {
			if h.at == never && end-p.now <= int64(longestGuess) {
				p.revisit(p.now + int64(guessRevisit))
			}
			return h
		}
		costs = append(costs, i)
	}
	if j.Shape.MaxNodes > 1 {
		for _, i := range costs {
			conceded[i]++
		}
	}
	return nil
}

// nodesLeftByHolds is the most nodes that the job may take, if the jobs with a
// reservation are still to be within the queue's limits when their time comes.
func (p *pass) nodesLeftByHolds(j *Job) (most int, holder *Job) {
	most = p.allowedNodes(j)
	for _, h := range p.holds {
		if h.job.Queue != j.Queue || j.endFrom(p.now) <= h.until || !p.binds(h, j) {
			continue
		}
		left, ofUser := p.queue(j.Queue).headroom(j.Shape.Owner)
		if h.job.Shape.Owner == j.Shape.Owner {
			left = min(left, ofUser)
		}
		if nodes := j.Shape.nodesWithin(left - h.job.Shape.leastMilli()); nodes < most {
			most, holder = nodes, h.job
		}
	}
	return most, holder
}
