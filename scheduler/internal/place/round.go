package place

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Round is what one decision sees beside the cluster.
type Round struct {
	Now time.Time
	// Silent names nodes that are ready, but have missed their last heartbeats.
	Silent map[string]bool
	// Fresh jobs are about to join the queue, and take their places in it already.
	Fresh []*Job
	// Limit bounds the shares placed in one round, and so the size of a raft entry.
	Limit int
}

// Outcome is a round's decision.
type Outcome struct {
	Placements []Placement
	Evictions  []Eviction
	// Revisit is when time alone may change the answer; zero if it never does.
	Revisit time.Time
}

// Placement starts one element.
type Placement struct {
	RunID
	Shares []Share
}

// Eviction stops runs for one element of a waiting job, or else for maintenance.
type Eviction struct {
	Victims     []RunID
	For         uint64
	Reclaim     bool // the job's queue takes back its quota
	Maintenance *Maintenance
}

// Plan decides what starts now, and what makes way. It leaves the cluster as it found it.
func (c *Cluster) Plan(r Round) Outcome {
	if len(c.lines)+len(r.Fresh)+len(c.windows) == 0 {
		return Outcome{}
	}
	p := c.begin(r)
	defer p.undo()
	p.run()
	return p.out
}

// pass is one round. It books on the cluster itself, and undoes that at the end.
type pass struct {
	*Cluster
	Round
	now  instant
	out  Outcome
	back []func()

	turns       turns
	heaviestUse float64
	claimed     map[*Job]int // elements that were seen to before the others
	shares      int
	failures    int
	searches    int // for victims
	holds       []*hold
	stuck       map[lineKey]*Job    // the job at which a line has stopped
	atLimit     map[accountKey]*Job // the job at which an account, or without a user a whole queue, has

	asked *Job // by Why
	told  *Explanation
}

func (c *Cluster) begin(r Round) *pass {
	return &pass{Cluster: c, Round: r, now: r.Now.UnixNano(), heaviestUse: leastHeaviestUse}
}

func (p *pass) undo() {
	for _, undo := range slices.Backward(p.back) {
		undo()
	}
}

func (p *pass) run() {
	p.clearForMaintenance()
	p.serveClaims()
	p.lineUp(p.Fresh)
	for t := p.next(); t != nil && p.told == nil; t = p.next() {
		if p.shares >= p.Limit {
			p.revisit(p.now)
			return
		}
		e, more := t.element()
		if !more {
			p.moveUp(t)
			continue
		}
		switch v := p.try(t.job, e); {
		case v.cause <= MakingRoom:
			t.next++
			p.bring(t)
		case v.cause == Reserved && p.policy.literal:
			p.moveUp(t)
		}
	}
}

// serveClaims gives the jobs for which others were stopped the first go at the room.
func (p *pass) serveClaims() {
	if len(p.claims) == 0 {
		return
	}
	p.claimed = map[*Job]int{}
	for _, j := range slices.SortedFunc(maps.Keys(p.claims), func(a, b *Job) int { return cmp.Compare(a.ID, b.ID) }) {
		for t := (&turn{job: j}); t.next < p.claims[j] && p.shares < p.Limit; t.next++ {
			if e, more := t.element(); !more || p.try(j, e).cause > MakingRoom {
				break
			}
			p.claimed[j]++
		}
	}
}

// Cause says why an element does not start.
type Cause int

// The causes. After those up to MakingRoom, the job's next element is tried.
const (
	Starts       Cause = iota
	BackingOff         // before a restart
	MakingRoom         // runs are stopping, and their room is this job's
	QueueLimit         // its queue is at its limit
	UserLimit          // its user is at the queue's limit for each user
	Behind             // a like job ahead of it is waiting
	Reserved           // it fits, but would delay a job ahead of it
	Maintenances       // it fits, but would run into maintenance
	NoRoom
)

type verdict struct {
	cause Cause
	other *Job  // that it waits behind
	hold  *hold // its own
}

// try starts an element, clears room for it, or reserves some.
func (p *pass) try(j *Job, e Element) verdict {
	v := p.decide(j, e)
	if v.cause != Starts {
		p.failures++
	}
	if v.cause > MakingRoom && !p.policy.literal {
		put(&p.stuck, j.lineKey(), cmp.Or(p.stuck[j.lineKey()], j))
	}
	if j == p.asked && p.told == nil {
		p.told = p.explain(j, v)
	}
	return v
}

func (p *pass) decide(j *Job, e Element) verdict {
	if v, over := p.checkLimits(j); over {
		return v
	}
	if first := p.stuck[j.lineKey()]; first != nil {
		return verdict{cause: Behind, other: first}
	}
	if !p.policy.backfill && p.failures > 0 {
		return verdict{cause: Behind}
	}
	backingOff := e.NotBefore.After(p.Now)
	if backingOff {
		p.revisit(e.NotBefore.UnixNano())
	}
	chosen, v := p.choose(j)
	switch {
	case chosen != nil && backingOff:
		p.book(j, e, chosen, e.NotBefore.UnixNano(), false) // so that it keeps its place
		return verdict{cause: BackingOff}
	case chosen != nil:
		p.out.Placements = append(p.out.Placements, Placement{RunID{j.ID, e.Position}, p.book(j, e, chosen, p.now, true)})
		return verdict{cause: Starts}
	}
	if !backingOff && p.preempt(j, e) {
		return verdict{cause: MakingRoom}
	}
	if len(p.holds) < p.policy.reservations {
		if v.hold = p.reserve(j); v.hold != nil {
			p.holds = append(p.holds, v.hold)
		}
	}
	return v
}

// checkLimits stops a queue or a user at the first job that is over a limit, so that smaller ones cannot starve it.
func (p *pass) checkLimits(j *Job) (v verdict, over bool) {
	q, s, own := p.queue(j.Queue), j.Shape, j.accountKey()
	if s.Cards == 0 || q.Limit == nil && q.UserLimit == nil {
		return v, false
	}
	all := accountKey{queue: j.Queue}
	ofQueue, ofUser := q.headroom(s.Owner)
	key := own
	switch {
	case p.atLimit[own] != nil:
		return verdict{cause: UserLimit, other: p.atLimit[own]}, true
	case ofUser < s.leastMilli():
		v.cause = UserLimit
	case p.atLimit[all] != nil:
		return verdict{cause: QueueLimit, other: p.atLimit[all]}, true
	case ofQueue < s.leastMilli():
		v.cause, key = QueueLimit, all
	default:
		return v, false
	}
	if !q.forbids(s) && p.reserve(j) != nil {
		put(&p.atLimit, key, j)
	}
	return v, true
}

// closed reports whether the job's account has stopped at a limit.
func (p *pass) closed(j *Job) bool {
	return j.Shape.Cards > 0 && (p.atLimit[j.accountKey()] != nil || p.atLimit[accountKey{queue: j.Queue}] != nil)
}

// book takes room for the rest of the round, and returns it in the nodes' order.
func (p *pass) book(j *Job, e Element, chosen []candidate, start instant, charged bool) []Share {
	r := &run{id: RunID{j.ID, e.Position}, job: j, start: p.now, end: j.endFrom(start), planned: true}
	slices.SortFunc(chosen, func(a, b candidate) int { return cmp.Compare(a.node.slot, b.node.slot) })
	for _, c := range chosen {
		for _, h := range p.holds {
			h.concede(j, c, r.end)
		}
		r.shares = append(r.shares, Share{c.node.Name, c.node.namesOf(c.cards)})
		c.node.book(r, c.cards)
		p.touch(c.node)
	}
	p.shares += len(chosen)
	milli := r.milli()
	if !charged {
		milli = 0
	}
	p.charge(r, milli)
	p.back = append(p.back, func() {
		p.charge(r, -milli)
		for _, c := range chosen {
			c.node.release(r)
			p.touch(c.node)
		}
	})
	return r.shares
}

func (p *pass) revisit(at instant) {
	if p.out.Revisit.IsZero() || at < p.out.Revisit.UnixNano() {
		p.out.Revisit = time.Unix(0, at)
	}
}

// put makes the map at need, since most rounds have no use for it.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
