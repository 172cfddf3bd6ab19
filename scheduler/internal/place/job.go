package place

import (
	"cmp"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
)

// instant is a time in Unix nanoseconds.
type instant = int64

// never is the end of a run without a time limit.
const never instant = 1 << 62

// Shape is what a job needs. Jobs of one shape fit or fail alike.
type Shape struct {
	Owner              string
	Alternatives       [][]contract.Demand
	Preferred          []Preference // beyond what it demands, by rank
	Ranked             []Preference // its alternatives, if some are better than others
	AllowModelled      bool
	MinNodes, MaxNodes int
	Selection          jobspec.Selection
	Mixed              bool     // its cards may be of several models
	Same               string   // a label that must have one value on all its nodes
	Near               []string // labels of which it should span few values, the widest first

	// Per node.
	Cards     int
	CardMilli int64 // of each card
	CPUMilli  int64
	Memory    int64

	traits string
}

// perNode is equal for shapes that ask the same of each node, whoever owns them.
func (s *Shape) perNode() string {
	if s.traits == "" {
		var b strings.Builder
		fmt.Fprintf(&b, "%d %d %d %d %t %t %q %q", s.Cards, s.CardMilli, s.CPUMilli, s.Memory, s.AllowModelled, s.Mixed, s.Same, s.Selection)
		list := func(demands []contract.Demand) {
			b.WriteByte('|')
			for _, d := range demands {
				fmt.Fprintf(&b, "%q%s%d", d.Name, d.Bound, d.Amount)
			}
		}
		for _, demands := range s.Alternatives {
			list(demands)
		}
		for kind, preferences := range [][]Preference{s.Preferred, s.Ranked} {
			for _, p := range preferences {
				fmt.Fprintf(&b, " %d:%d", kind, p.Rank)
				list(p.Demands)
			}
		}
		s.traits = b.String()
	}
	return s.traits
}

// milli is the thousandths of cards that it takes on each node.
func (s *Shape) milli() int64 { return int64(s.Cards) * s.CardMilli }

// leastMilli is the same for all the nodes that it needs.
func (s *Shape) leastMilli() int64 { return s.milli() * int64(s.MinNodes) }

// Job is all that placement knows of a job. It must not change while a cluster has it.
type Job struct {
	ID        uint64
	Queue     string
	Priority  int32
	Shape     *Shape
	Submitted time.Time
	Limit     time.Duration // 0 for none
	Grace     time.Duration // that it has to stop in
	Typical   time.Duration // the cluster's TypicalRun when it was submitted
	NoRestart bool
	// Elements yields those that could start now.
	Elements iter.Seq[Element]

	line *line   // while it waits
	due  instant // its place in line
}

// endFrom is by when a run that starts then is sure to be gone.
func (j *Job) endFrom(start instant) instant {
	if j.Limit == 0 {
		return never
	}
	return min(start+int64(j.Limit+j.Grace), never)
}

// compare orders one user's jobs in one queue.
func (j *Job) compare(other *Job) int {
	return cmp.Or(cmp.Compare(other.Priority, j.Priority), cmp.Compare(j.due, other.due), cmp.Compare(j.ID, other.ID))
}

// Element is one run of a job: its only one, or one of an array's.
type Element struct {
	Position  uint32
	NotBefore time.Time // set while it backs off before a restart
}

// RunID names an element.
type RunID struct {
	Job      uint64
	Position uint32
}

func (a RunID) compare(b RunID) int {
	return cmp.Or(cmp.Compare(a.Job, b.Job), cmp.Compare(a.Position, b.Position))
}

// Share is one node's part of an allocation.
type Share struct {
	Node    string
	Devices []string
}

// run is an element that holds an allocation.
type run struct {
	id         RunID
	job        *Job
	start, end instant
	shares     []Share // those that are not released
	stopping   bool
	planned    bool // it exists only within a round
}

func (r *run) milli() int64 { return r.job.Shape.milli() * int64(len(r.shares)) }

func (r *run) compareEnds(other *run) int {
	return cmp.Or(cmp.Compare(r.end, other.end), r.id.compare(other.id))
}
