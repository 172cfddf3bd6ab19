package place

import (
	"slices"
)

const namedJobs = 5

// Explanation is what a round made of one waiting job.
type Explanation struct {
	Cause Cause
	Other uint64 // the job that it stands behind, or would delay; 0 if none

	Nodes   int
	Falls   []Fall // in the order of the checks
	Fitting int    // the nodes that passed them all
	// FreeMilli is what is free of the cards in service that it could use.
	FreeMilli int64
	// Scattered says that those would be enough if they lay together.
	Scattered bool

	// What its queue holds, and its user there.
	QueueMilli, UserMilli int64

	Ahead      int
	FirstAhead []uint64

	// Reserved says that jobs behind it cannot take the room for which it waits.
	Reserved bool
	// Unserved says that the nodes in service could not hold it even if they were empty.
	Unserved bool
}

// Fall counts the nodes that failed one check, having passed those before it.
type Fall struct {
	Check Check
	// Name and Wanted are those of the demand.
	Name, Wanted string
	Nodes        int
	First        []string
	stage        int
}

// Check is a test that a node must pass.
type Check int

// The checks, in their order.
const (
	Demand Check = iota // or the selection, or the node's size
	InService
	Healthy
	FreeCards
	FreeCPUs
	FreeMemory
	NoMaintenance
	NotReserved
	passed
)

// Why runs a round, and tells what came of a job that waits. It changes nothing.
func (c *Cluster) Why(j *Job, r Round) *Explanation {
	p := c.begin(r)
	defer p.undo()
	p.asked, p.Limit = j, max(r.Limit, 1)
	if p.run(); p.told != nil {
		return p.told
	}
	// The round did not come to it.
	v, over := p.checkLimits(j)
	if !over {
		v = verdict{cause: Behind, other: p.stuck[j.lineKey()]}
	}
	return p.explain(j, v)
}

func (p *pass) explain(j *Job, v verdict) *Explanation {
	x := &Explanation{Cause: v.cause, Nodes: len(p.nodes), Reserved: v.hold != nil}
	if v.other != nil {
		x.Other = v.other.ID
	}
	if v.cause <= MakingRoom {
		x.Reserved = true
		return x
	}
	x.QueueMilli, x.UserMilli = p.queue(j.Queue).used, p.queue(j.Queue).byUser[j.Shape.Owner]
	p.countAhead(j, x)
	p.sieve(j, x)
	x.Unserved = v.hold == nil && p.reserve(j) == nil
	return x
}

func (p *pass) countAhead(j *Job, x *Explanation) {
	own := p.rank(j)
	var first []rank
	for other := range p.allWaiting() {
		r := p.rank(other)
		if p.claims[j] > 0 || p.claims[other] == 0 && !r.before(own) {
			continue
		}
		x.Ahead++
		at := slices.IndexFunc(first, r.before)
		if at < 0 {
			at = len(first)
		}
		first = slices.Insert(first, at, r)
		first = first[:min(len(first), namedJobs)]
	}
	for _, r := range first {
		x.FirstAhead = append(x.FirstAhead, r.job)
	}
}

// sieve puts every node through the checks that placement makes.
func (p *pass) sieve(j *Job, x *Explanation) {
	s, a, w := j.Shape, newAdmission(j.Shape, ""), p.want(j.Shape, "")
	hostsShort := 0
	for _, n := range p.nodes {
		f := p.firstFall(j, a, w, n)
		if f.Check > Healthy {
			for i, free := range n.free.Cards {
				if free > 0 && s.Cards > 0 && w.usable(&n.Devices[i]) {
					x.FreeMilli += free
				}
			}
		}
		if f.Check == passed {
			x.Fitting++
			continue
		} else if f.Check > FreeCards {
			hostsShort++
		}
		at := slices.IndexFunc(x.Falls, func(other Fall) bool { return other.Check == f.Check && other.Name == f.Name })
		if at < 0 {
			at, x.Falls = len(x.Falls), append(x.Falls, f)
		}
		x.Falls[at].Nodes++
		x.Falls[at].First = appendFew(x.Falls[at].First, n.Name)
	}
	slices.SortStableFunc(x.Falls, func(a, b Fall) int {
		return slices.Compare([]int{int(a.Check), a.stage}, []int{int(b.Check), b.stage})
	})
	apart := x.Fitting+hostsShort < s.MinNodes || x.Cause == NoRoom && x.Fitting >= s.MinNodes
	x.Scattered = s.Cards > 0 && x.FreeMilli >= s.leastMilli() && apart
}

func (p *pass) firstFall(j *Job, a *admission, w *want, n *Node) Fall {
	s := j.Shape
	if !a.couldHold(n) {
		furthest := slices.MaxFunc(a.falls(n), func(x, y fall) int { return x.stage - y.stage })
		return Fall{Check: Demand, Name: furthest.refusal.Wanted.Name, Wanted: furthest.refusal.Wants(), stage: furthest.stage}
	}
	ample := Room{s.CPUMilli, s.Memory, n.free.Cards}
	switch lack := w.lack(n, &ample); {
	case !n.Ready || p.Silent[n.Name]:
		return Fall{Check: InService}
	case lack >= hopeless:
		return Fall{Check: Healthy}
	case lack > 0:
		return Fall{Check: FreeCards}
	case n.free.CPUMilli < s.CPUMilli:
		return Fall{Check: FreeCPUs}
	case !n.free.holdsHost(s):
		return Fall{Check: FreeMemory}
	case n.closedTo(j, p.now) != nil:
		return Fall{Check: NoMaintenance}
	case p.delayed(j, candidate{node: n, cards: w.cards(n, &n.free)}, j.endFrom(p.now), make([]int, len(p.holds))) != nil:
		return Fall{Check: NotReserved}
	}
	return Fall{Check: passed}
}
