package place

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/google/btree"
)

// Forever is how long a run lasts that never ends by itself.
const Forever time.Duration = math.MaxInt64

// Rehearsal carries out a cluster's decisions where there are no agents: for a
// forecast, or a replay. A run that is stopped takes its whole grace period, and later goes on where it was.
type Rehearsal struct {
	*Cluster
	Now time.Time
	// Started and Ended, if set, are told of each run. again says that it will start once more.
	Started func(j *Job, p Placement)
	Ended   func(j *Job, p Placement, again bool)

	parts   map[uint64]*part
	stays   map[RunID]*stay
	ends    *btree.BTreeG[*stay]
	revisit time.Time
}

// part is a job's progress.
type part struct {
	job     *Job
	lasts   time.Duration
	waiting []Element
	left    map[uint32]time.Duration // of elements that were stopped
	claims  int
}

// stay is a run, until it leaves.
type stay struct {
	Placement
	part         *part
	done, leaves instant
}

// NewRehearsal takes over a cluster on which nothing runs or waits.
func NewRehearsal(c *Cluster, now time.Time) *Rehearsal {
	return &Rehearsal{
		Cluster: c, Now: now, parts: map[uint64]*part{}, stays: map[RunID]*stay{},
		ends: btree.NewG(treeDegree, func(a, b *stay) bool { return cmp.Or(cmp.Compare(a.leaves, b.leaves), a.compare(b.RunID)) < 0 }),
	}
}

// Submit queues elements of a job, each of which runs for as long as lasts says. It sets the job's Elements.
func (r *Rehearsal) Submit(j *Job, lasts time.Duration, elements ...Element) {
	p := &part{job: j, lasts: lasts, waiting: elements}
	j.Elements = func(yield func(Element) bool) { slices.Values(p.waiting)(yield) }
	r.parts[j.ID] = p
	r.requeue(p)
}

func (r *Rehearsal) requeue(p *part) {
	if len(p.waiting) == 0 {
		r.Dequeue(p.job)
	} else {
		r.Enqueue(p.job, p.claims)
	}
}

// Next is when a run ends or a decision is due, if one ever is.
func (r *Rehearsal) Next() (at time.Time, due bool) {
	at = r.revisit
	if first, any := r.ends.Min(); any && first.leaves < never && (at.IsZero() || first.leaves < at.UnixNano()) {
		at = time.Unix(0, max(first.leaves, r.Now.UnixNano()))
	}
	return at, !at.IsZero()
}

// Advance sets the time, which must not pass Next, and ends the runs that are due.
func (r *Rehearsal) Advance(to time.Time) {
	r.Now = to
	for s, any := r.ends.Min(); any && s.leaves <= to.UnixNano(); s, any = r.ends.Min() {
		r.ends.Delete(s)
		delete(r.stays, s.RunID)
		for _, share := range s.Shares {
			r.Release(s.RunID, share.Node, to)
		}
		p, again := s.part, s.leaves < s.done && !s.part.job.NoRestart
		if again {
			if s.done < never {
				put(&p.left, s.Position, time.Duration(s.done-s.leaves))
			}
			p.waiting = slices.Insert(p.waiting, 0, Element{Position: s.Position})
			r.requeue(p)
		}
		if r.Ended != nil {
			r.Ended(p.job, s.Placement, again)
		}
	}
}

// Decide runs one round, and does as it says.
func (r *Rehearsal) Decide() {
	out := r.Plan(Round{Now: r.Now, Limit: math.MaxInt})
	r.revisit = out.Revisit
	for _, placed := range out.Placements {
		p := r.parts[placed.Job]
		p.waiting = slices.DeleteFunc(p.waiting, func(e Element) bool { return e.Position == placed.Position })
		p.claims = max(p.claims-1, 0)
		r.requeue(p)
		done, lasts := never, cmp.Or(p.left[placed.Position], p.lasts)
		if lasts != Forever {
			done = r.Now.Add(lasts).UnixNano()
		}
		r.start(p, placed, r.Now, done)
		if r.Started != nil {
			r.Started(p.job, placed)
		}
	}
	for _, eviction := range out.Evictions {
		for _, id := range eviction.Victims {
			r.stop(id, r.Now)
		}
		if eviction.Maintenance == nil {
			p := r.parts[eviction.For]
			p.claims++
			r.requeue(p)
		}
	}
}

func (r *Rehearsal) start(p *part, placed Placement, at time.Time, done instant) {
	r.Start(p.job, placed.Position, at, placed.Shares)
	s := &stay{Placement: placed, part: p, done: done, leaves: done}
	r.stays[placed.RunID] = s
	r.ends.ReplaceOrInsert(s)
}

func (r *Rehearsal) stop(id RunID, at time.Time) {
	s := r.stays[id]
	r.Stop(id, at)
	r.ends.Delete(s)
	s.leaves = min(s.leaves, at.Add(s.part.job.Grace).UnixNano())
	r.ends.ReplaceOrInsert(s)
}
