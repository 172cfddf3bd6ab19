package place

import (
	"cmp"
	"container/heap"
	"time"
)

const (
	// The jobs of the user with the most recent use count as submitted this much later than those of one with none.
	fairShareDelay = 7 * 24 * time.Hour
	// leastHeaviestUse keeps the scale of fair share finite on an unused cluster: a card for an hour.
	leastHeaviestUse = WholeCard * float64(time.Hour/time.Millisecond)
)

// rank is a job's place among all that wait.
type rank struct {
	guaranteed              bool
	queuePriority, priority int32
	due                     instant
	job                     uint64
}

func (a rank) compare(b rank) int {
	switch {
	case a.guaranteed && !b.guaranteed:
		return -1
	case b.guaranteed && !a.guaranteed:
		return +1
	}
	return cmp.Or(cmp.Compare(b.queuePriority, a.queuePriority), cmp.Compare(b.priority, a.priority),
		cmp.Compare(a.due, b.due), cmp.Compare(a.job, b.job))
}

func (a rank) before(b rank) bool { return a.compare(b) < 0 }

// rank changes within a round, as queues and users get cards.
func (p *pass) rank(j *Job) rank {
	q := p.queue(j.Queue)
	r := rank{guaranteed: q.guarantees(j.Shape), queuePriority: q.Priority, priority: j.Priority, due: j.due, job: j.ID}
	if p.policy.fairShare {
		r.due += int64(float64(fairShareDelay) * min(p.ledger.recent(j.Shape.Owner, p.now)/p.heaviestUse, 1e3))
	}
	return r
}

// turn is a job that a round has come to.
type turn struct {
	job  *Job
	rank rank
	// head says that the next of its account's lines is yet to be brought in.
	head bool
	// outOfLine says that it does not come by its line, and is tried however far back it stands.
	outOfLine bool

	elements []Element
	next     int
}

// element gives the next one that could start. An array may be huge, so they are fetched in growing batches.
func (t *turn) element() (Element, bool) {
	if t.next >= len(t.elements) {
		t.elements = t.elements[:0]
		t.job.Elements(func(e Element) bool {
			t.elements = append(t.elements, e)
			return len(t.elements) <= 2*t.next
		})
	}
	if t.next >= len(t.elements) {
		return Element{}, false
	}
	return t.elements[t.next], true
}

// turns is a heap, with the job that is next on top.
type turns []*turn

func (h turns) Len() int           { return len(h) }
func (h turns) Less(a, b int) bool { return h[a].rank.before(h[b].rank) }
func (h turns) Swap(a, b int)      { h[a], h[b] = h[b], h[a] }
func (h *turns) Push(t any)        { *h = append(*h, t.(*turn)) }

func (h *turns) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// lineUp brings in the first job of each account, and the fresh ones.
func (p *pass) lineUp(fresh []*Job) {
	for key := range p.accounts {
		p.heaviestUse = max(p.heaviestUse, p.ledger.recent(key.user, p.now))
	}
	for _, j := range fresh {
		p.heaviestUse = max(p.heaviestUse, p.ledger.recent(j.Shape.Owner, p.now))
	}
	for _, a := range p.accounts {
		first, _ := a.heads.Min()
		p.bring(&turn{job: first, head: true})
	}
	for _, j := range fresh {
		j.due = p.policy.due(j)
		p.bring(&turn{job: j, outOfLine: true})
	}
}

func (p *pass) bring(t *turn) {
	if t.job != nil {
		t.rank, t.next = p.rank(t.job), max(t.next, p.claimed[t.job])
		heap.Push(&p.turns, t)
	}
}

// next gives the turn that is due, or nil.
func (p *pass) next() *turn {
	for len(p.turns) > 0 {
		t := p.turns[0]
		if now := p.rank(t.job); now != t.rank {
			t.rank = now
			heap.Fix(&p.turns, 0)
			continue
		}
		heap.Pop(&p.turns)
		open := p.failures < p.policy.depth && !p.closed(t.job)
		if t.head && open {
			p.bring(&turn{job: behind(t.job.line.account.heads, t.job), head: true})
		}
		if t.head = false; open || t.outOfLine {
			return t
		}
	}
	return nil
}

// moveUp brings in the job behind this one in its line.
func (p *pass) moveUp(t *turn) {
	if !t.outOfLine {
		p.bring(&turn{job: behind(t.job.line.jobs, t.job)})
	}
}
