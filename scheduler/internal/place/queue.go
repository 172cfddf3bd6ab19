package place

import (
	"time"

	"github.com/google/btree"
)

// DefaultMinRun is the MinRun of a queue that has no settings.
const DefaultMinRun = 10 * time.Minute

// Queue is a queue's settings. Amounts are thousandths of cards.
type Queue struct {
	Priority  int32
	Quota     int64         // guaranteed, and lent to others while it is unused
	Limit     *int64        // nil for none
	UserLimit *int64        // for each user; nil for none
	Preempt   bool          // its jobs may stop those of a lower priority
	MinRun    time.Duration // for which its own jobs are safe from that, and from reclaims
}

type queue struct {
	Queue
	used    int64
	leaving int64 // the part of used that is stopping
	coming  int64 // the part of used that waits for victims to go, within a round
	byUser  map[string]int64
	runs    *btree.BTreeG[*run]
}

func (c *Cluster) queue(name string) *queue {
	q := c.queues[name]
	if q == nil {
		q = &queue{Queue: Queue{MinRun: DefaultMinRun}, byUser: map[string]int64{}, runs: newRunTree()}
		c.queues[name] = q
	}
	return q
}

// SetQueue changes a queue's settings. What runs beyond a new limit runs on.
func (c *Cluster) SetQueue(name string, settings Queue) { c.queue(name).Queue = settings }

// Load is what a queue holds now.
type Load struct {
	Milli            int64
	Running, Waiting int // elements that hold an allocation, and jobs that could start one
}

// Loads gives the load of every queue that has one.
func (c *Cluster) Loads() map[string]Load {
	loads := map[string]Load{}
	for name, q := range c.queues {
		if q.runs.Len() > 0 {
			loads[name] = Load{Milli: q.used, Running: q.runs.Len()}
		}
	}
	for key, l := range c.lines {
		load := loads[key.queue]
		load.Waiting += l.jobs.Len()
		loads[key.queue] = load
	}
	return loads
}

// charge counts a run's cards against its queue and its user.
func (c *Cluster) charge(r *run, milli int64) {
	q, user := c.queue(r.job.Queue), r.job.Shape.Owner
	q.used += milli
	if q.byUser[user] += milli; q.byUser[user] == 0 {
		delete(q.byUser, user)
	}
	c.ledger.user(user).hold(milli, r.start)
}

// headroom is how much more the limits allow the queue, and one user in it.
func (q *queue) headroom(user string) (ofQueue, ofUser int64) {
	ofQueue, ofUser = never, never
	if q.Limit != nil {
		ofQueue = *q.Limit - q.used
	}
	if q.UserLimit != nil {
		ofUser = *q.UserLimit - q.byUser[user]
	}
	return ofQueue, ofUser
}

// allowedNodes is the most nodes that the job may take now.
func (c *Cluster) allowedNodes(j *Job) int {
	s := j.Shape
	return s.nodesWithin(min(c.queue(j.Queue).headroom(s.Owner)))
}

func (s *Shape) nodesWithin(milli int64) int {
	if s.Cards == 0 {
		return s.MaxNodes
	}
	return int(min(milli/s.milli(), int64(s.MaxNodes)))
}

// forbids reports whether the shape is over a limit all by itself.
func (q *queue) forbids(s *Shape) bool {
	return q.Limit != nil && s.leastMilli() > *q.Limit || q.UserLimit != nil && s.leastMilli() > *q.UserLimit
}

// guarantees reports whether the quota covers one more run of the shape.
func (q *queue) guarantees(s *Shape) bool {
	return s.Cards > 0 && q.used-q.leaving+s.leastMilli() <= q.Quota
}

// borrows reports whether the queue would hold more than its quota with that much less.
func (q *queue) borrows(less int64) bool {
	return q.Quota == 0 || q.used-q.leaving-q.coming-less > q.Quota
}
