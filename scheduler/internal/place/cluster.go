// Package place decides which nodes could ever run a job, where waiting jobs
// start now, and which running ones make way. It has no clock, lock or I/O: a
// decision depends only on what a Cluster holds, and not on how it came to.
package place

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/btree"
)

const treeDegree = 16

// Cluster holds nodes, queues, and the jobs that run and wait. Even its
// questions work on shared caches, so no two calls may overlap.
type Cluster struct {
	policy Policy
	nodes  []*Node // by name
	byName map[string]*Node
	fleet  *fleet // nil when it is out of date

	changes uint64
	newest  *Node

	runs     map[RunID]*run
	stopping *btree.BTreeG[*run]
	queues   map[string]*queue
	waiting
	windows []*Maintenance // by their starts
	mix     mix
	ledger  ledger

	scratch Room
}

// fleet is what follows from which nodes there are, whatever runs on them.
type fleet struct {
	classes    []*Class // of cards
	models     []string
	cards      map[string]int // by model
	largest    struct{ cpuMilli, milli int64 }
	labelled   bool
	restricted bool // some node serves certain users only
	hasSlow    bool

	costs    *costs
	wants    map[wantKey]*want
	admitted map[wantKey][]string // models
	slowUses map[slowKey]slowUse
}

// NewCluster makes an empty cluster.
func NewCluster(policy Policy) *Cluster {
	return &Cluster{
		policy: policy, byName: map[string]*Node{}, runs: map[RunID]*run{}, stopping: newRunTree(),
		queues: map[string]*queue{}, waiting: newWaiting(), mix: mix{seen: tally{}}, ledger: newLedger(),
	}
}

// SetPolicy changes how waiting jobs are ordered and placed from now on.
func (c *Cluster) SetPolicy(policy Policy) {
	jobs, claims := slices.Collect(c.allWaiting()), maps.Clone(c.claims)
	for _, j := range jobs {
		c.Dequeue(j)
	}
	c.policy, c.fleet = policy, nil
	for _, j := range jobs {
		c.Enqueue(j, claims[j])
	}
}

// Nodes lists the nodes by name. The caller must not change them.
func (c *Cluster) Nodes() []*Node { return c.nodes }

// Node finds a node, or returns nil.
func (c *Cluster) Node(name string) *Node { return c.byName[name] }

func (c *Cluster) slotOf(name string) (int, bool) {
	return slices.BinarySearchFunc(c.nodes, name, func(n *Node, name string) int { return strings.Compare(n.Name, name) })
}

// SetNode adds a node, or replaces the one of that name and takes over its bookings.
func (c *Cluster) SetNode(n *Node) {
	n.empty()
	slot, known := c.slotOf(n.Name)
	if n.slot, c.byName[n.Name] = slot, n; !known {
		c.nodes, c.fleet = slices.Insert(c.nodes, slot, n), nil
	} else {
		old := c.nodes[slot]
		c.nodes[slot] = n
		c.unlink(old)
		for _, b := range old.bookings {
			n.book(b.run, n.cardsNamed(b.run.shares[b.run.shareOn(n.Name)].Devices))
		}
		if !sameKind(old, n) {
			c.fleet = nil
		} else if c.fleet != nil {
			clear(c.fleet.slowUses) // they hang on its memory and its measurements too
		}
	}
	n.windows = c.windowsOn(n.Name)
	c.touch(n)
}

func sameKind(a, b *Node) bool {
	return a.Class == b.Class && a.CPUMilli == b.CPUMilli && maps.Equal(a.Labels, b.Labels) &&
		slices.EqualFunc(a.Devices, b.Devices, func(x, y Device) bool { return x.Class == y.Class && x.Slow == y.Slow })
}

// RemoveNode forgets a node on which nothing runs.
func (c *Cluster) RemoveNode(name string) {
	if slot, known := c.slotOf(name); known {
		c.unlink(c.nodes[slot])
		c.nodes, c.fleet = slices.Delete(c.nodes, slot, slot+1), nil
		delete(c.byName, name)
	}
}

// touch lets the indexes know that a node has changed.
func (c *Cluster) touch(n *Node) {
	c.unlink(n)
	c.changes++
	if n.changed, n.older = c.changes, c.newest; n.older != nil {
		n.older.newer = n
	}
	c.newest = n
}

func (c *Cluster) unlink(n *Node) {
	if n.newer != nil {
		n.newer.older = n.older
	} else if c.newest == n {
		c.newest = n.older
	}
	if n.older != nil {
		n.older.newer = n.newer
	}
	n.newer, n.older = nil, nil
}

func (c *Cluster) survey() *fleet {
	if c.fleet != nil {
		return c.fleet
	}
	f := &fleet{cards: map[string]int{}, wants: map[wantKey]*want{}, admitted: map[wantKey][]string{}, slowUses: map[slowKey]slowUse{}}
	seen := map[*Class]bool{}
	for slot, n := range c.nodes {
		n.slot = slot
		f.labelled, f.restricted = f.labelled || len(n.Labels) > 0, f.restricted || len(n.Class.Users) > 0
		f.largest.cpuMilli, f.largest.milli = max(f.largest.cpuMilli, n.CPUMilli), max(f.largest.milli, int64(len(n.Devices))*WholeCard)
		for _, d := range n.Devices {
			f.hasSlow = f.hasSlow || d.Slow
			if f.cards[d.Class.label]++; !seen[d.Class] {
				seen[d.Class], f.classes = true, append(f.classes, d.Class)
			}
		}
	}
	f.models = slices.Sorted(maps.Keys(f.cards))
	c.fleet = f
	return f
}

// Takes reports whether an element of the job may start on exactly these shares now.
func (c *Cluster) Takes(j *Job, shares []Share, now time.Time) bool {
	s, a, seen := j.Shape, newAdmission(j.Shape, ""), map[*Node]bool{}
	var first *Node
	for _, share := range shares {
		n := c.byName[share.Node]
		if n == nil || seen[n] || !n.Ready || !a.host(n) || !n.free.holdsHost(s) || n.closedTo(j, now.UnixNano()) != nil {
			return false
		}
		seen[n], first = true, cmp.Or(first, n)
		cards := n.cardsNamed(share.Devices)
		if len(cards) != s.Cards || len(share.Devices) != s.Cards || n.Labels[s.Same] != first.Labels[s.Same] {
			return false
		}
		for _, card := range cards {
			d := &n.Devices[card]
			if !s.Mixed && a.model == "" {
				a = newAdmission(s, d.Class.label)
			}
			if !a.usable(d) || n.free.Cards[card] < s.CardMilli {
				return false
			}
		}
	}
	return s.MinNodes <= len(shares) && len(shares) <= c.allowedNodes(j)
}

// Start books an allocation on nodes that the cluster has.
func (c *Cluster) Start(j *Job, position uint32, at time.Time, shares []Share) {
	r := &run{id: RunID{j.ID, position}, job: j, start: at.UnixNano(), end: j.endFrom(at.UnixNano()), shares: slices.Clone(shares)}
	c.runs[r.id] = r
	c.queue(j.Queue).runs.ReplaceOrInsert(r)
	for _, share := range shares {
		n := c.byName[share.Node]
		n.book(r, n.cardsNamed(share.Devices))
		c.touch(n)
	}
	c.charge(r, r.milli())
}

// Stop notes that a run has been told to stop, and so ends within its grace period.
func (c *Cluster) Stop(id RunID, at time.Time) {
	r := c.runs[id]
	if r == nil || r.stopping {
		return
	}
	c.setStopping(r, true)
	c.stopping.ReplaceOrInsert(r)
	r.end = min(r.end, at.Add(r.job.Grace).UnixNano())
	for _, share := range r.shares {
		n := c.byName[share.Node]
		n.book(r, n.release(r))
		c.touch(n)
	}
}

func (c *Cluster) setStopping(r *run, stopping bool) {
	if r.stopping = stopping; stopping {
		c.queue(r.job.Queue).leaving += r.milli()
	} else {
		c.queue(r.job.Queue).leaving -= r.milli()
	}
}

// Release gives back a run's share of one node. It is safe to repeat.
func (c *Cluster) Release(id RunID, node string, at time.Time) {
	r := c.runs[id]
	if r == nil || r.shareOn(node) < 0 {
		return
	}
	n, q, milli, share := c.byName[node], c.queue(r.job.Queue), r.job.Shape.milli(), r.shareOn(node)
	n.release(r)
	c.touch(n)
	r.shares = slices.Delete(r.shares, share, share+1)
	c.charge(r, -milli)
	c.ledger.record(r, milli, at.UnixNano())
	if r.stopping {
		q.leaving -= milli
	}
	if len(r.shares) == 0 {
		delete(c.runs, id)
		q.runs.Delete(r)
		c.stopping.Delete(r)
		if r.job.Limit == 0 && milli > 0 {
			c.mix.learnRun(time.Duration(at.UnixNano() - r.start))
		}
	}
}

func (r *run) shareOn(node string) int {
	return slices.IndexFunc(r.shares, func(s Share) bool { return s.Node == node })
}

// newRunTree orders runs as they come to mind as victims: by rising priority, then the newest first.
func newRunTree() *btree.BTreeG[*run] {
	return btree.NewG(treeDegree, func(a, b *run) bool {
		return cmp.Or(cmp.Compare(a.job.Priority, b.job.Priority), cmp.Compare(b.start, a.start), b.id.compare(a.id)) < 0
	})
}

// Outlasting lists the jobs that run on the nodes, and may still do so then.
func (c *Cluster) Outlasting(nodes []string, then time.Time) (jobs []uint64) {
	for _, name := range nodes {
		if n := c.byName[name]; n != nil {
			for _, b := range n.bookings {
				if b.run.end > then.UnixNano() {
					jobs = append(jobs, b.run.id.Job)
				}
			}
		}
	}
	slices.Sort(jobs)
	return slices.Compact(jobs)
}
