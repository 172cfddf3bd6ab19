package place

import (
	"iter"
	"time"

	"github.com/google/btree"
)

// waiting holds the jobs that could start. Like jobs stand in one line, so that
// a round turns them all down at once, however many they are.
type waiting struct {
	lines    map[lineKey]*line
	accounts map[accountKey]*account
	claims   map[*Job]int // how many of a job's elements have had room cleared for them
	spare    *btree.FreeListG[*Job]
}

// account is one user's jobs in one queue: those with cards, or those without, which no limit touches.
type account struct {
	heads *btree.BTreeG[*Job] // the first of each line
}

type accountKey struct {
	queue, user string
	cards       bool
}

type line struct {
	account *account
	jobs    *btree.BTreeG[*Job]
}

type lineKey struct {
	accountKey
	traits             string
	minNodes, maxNodes int
	limit, grace       time.Duration
}

func (j *Job) accountKey() accountKey { return accountKey{j.Queue, j.Shape.Owner, j.Shape.Cards > 0} }

func (j *Job) lineKey() lineKey {
	s := j.Shape
	return lineKey{j.accountKey(), s.perNode(), s.MinNodes, s.MaxNodes, j.Limit, j.Grace}
}

func newWaiting() waiting {
	return waiting{
		lines: map[lineKey]*line{}, accounts: map[accountKey]*account{}, claims: map[*Job]int{},
		spare: btree.NewFreeListG[*Job](btree.DefaultFreeListSize),
	}
}

func (w *waiting) newTree() *btree.BTreeG[*Job] {
	return btree.NewWithFreeListG(treeDegree, func(a, b *Job) bool { return a.compare(b) < 0 }, w.spare)
}

// Waits reports whether the job is in a cluster's queue.
func (j *Job) Waits() bool { return j.line != nil }

// Enqueue makes a job wait, if it does not yet. claims is how many of its
// elements have had others stopped for them: those go ahead of all else.
func (c *Cluster) Enqueue(j *Job, claims int) {
	if delete(c.claims, j); claims > 0 {
		c.claims[j] = claims
	}
	if j.Waits() {
		return
	}
	key := j.lineKey()
	if c.accounts[key.accountKey] == nil {
		c.accounts[key.accountKey] = &account{heads: c.newTree()}
	}
	if c.lines[key] == nil {
		c.lines[key] = &line{account: c.accounts[key.accountKey], jobs: c.newTree()}
	}
	j.line, j.due = c.lines[key], c.policy.due(j)
	j.line.change(func() { j.line.jobs.ReplaceOrInsert(j) })
}

// Dequeue takes a job out of the queue, if it is there.
func (c *Cluster) Dequeue(j *Job) {
	l := j.line
	if l == nil {
		return
	}
	l.change(func() { l.jobs.Delete(j) })
	j.line = nil
	delete(c.claims, j)
	if l.jobs.Len() == 0 {
		delete(c.lines, j.lineKey())
	}
	if l.account.heads.Len() == 0 {
		delete(c.accounts, j.accountKey())
	}
}

func (l *line) change(change func()) {
	before, _ := l.jobs.Min()
	change()
	if after, _ := l.jobs.Min(); after != before {
		if before != nil {
			l.account.heads.Delete(before)
		}
		if after != nil {
			l.account.heads.ReplaceOrInsert(after)
		}
	}
}

// allWaiting yields the jobs in no particular order.
func (w *waiting) allWaiting() iter.Seq[*Job] {
	return func(yield func(*Job) bool) {
		more := true
		for _, l := range w.lines {
			if l.jobs.Ascend(func(j *Job) bool { more = yield(j); return more }); !more {
				return
			}
		}
	}
}

// behind finds the next job in a tree, or returns nil.
func behind(tree *btree.BTreeG[*Job], j *Job) (next *Job) {
	tree.AscendGreaterOrEqual(j, func(other *Job) bool {
		if other != j {
			next = other
		}
		return next == nil
	})
	return next
}
