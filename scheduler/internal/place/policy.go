package place

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// Policy is a way to order and place jobs. Quotas, limits, priorities and preemption hold under each.
type Policy struct {
	Name string

	// score judges a share on a node that has room for it, by one of its cards or -1. Lower is better.
	score     func(c *Cluster, n *Node, s *Shape, card int) int64
	firstCard bool // instead of the fullest, among cards of one score

	// handicap is how much later than its submission a job stands in line.
	handicap  func(*Job) time.Duration
	fairShare bool

	backfill     bool
	reservations int
	depth        int // how many waiting jobs a round turns down before it stops
	// literal is for the textbook: each job is tried, and only on the nodes that it would have without reservations.
	literal bool
}

// Default is the policy of a new cluster.
func Default() Policy {
	return Policy{
		Name: "default", score: leastWaste, handicap: bySize, fairShare: true,
		backfill: true, reservations: 4, depth: 256,
	}
}

func policies() []Policy {
	easy := func(name string, score func(*Cluster, *Node, *Shape, int) int64) Policy {
		return Policy{
			Name: name, score: score, handicap: func(*Job) time.Duration { return 0 },
			backfill: true, reservations: 1, depth: math.MaxInt, literal: true,
		}
	}
	firstFit, fifo := easy("first-fit", func(*Cluster, *Node, *Shape, int) int64 { return 0 }), easy("fifo", bestFit)
	firstFit.firstCard = true
	fifo.backfill, fifo.reservations, fifo.depth = false, 0, 1
	return []Policy{Default(), easy("best-fit", bestFit), firstFit, easy("easy", bestFit), fifo}
}

// PolicyNamed finds the default policy or a baseline.
func PolicyNamed(name string) (Policy, error) {
	var names []string
	for _, p := range policies() {
		if p.Name == name {
			return p, nil
		}
		names = append(names, p.Name)
	}
	return Policy{}, fmt.Errorf("there is no policy %q; choose one of %s", name, strings.Join(names, ", "))
}

func (p *Policy) due(j *Job) instant { return j.Submitted.UnixNano() + int64(p.handicap(j)) }

// bestFit scores by the CPUs and cards that would be left, as whole percentages of the largest node.
func bestFit(c *Cluster, n *Node, s *Shape, _ int) int64 {
	largest := c.survey().largest
	left := float64(n.free.CPUMilli-s.CPUMilli)/float64(max(largest.cpuMilli, 1)) + float64(n.freeMilli-s.milli())/float64(max(largest.milli, 1))
	return -int64(100 * (1 - left/2))
}

// bySize lets short and small jobs go first, but never by more than six days. A gang counts as smaller than it is,
// since whole nodes take long enough to come free. docs/replay.md says how the settings were chosen.
func bySize(j *Job) time.Duration {
	const free, most = time.Hour, 6 * 24 * time.Hour
	if j.Limit == 0 {
		return max(j.Typical-free, 0) // whatever its size, so that such jobs keep their order
	}
	size := math.Pow(max(float64(j.Shape.milli())/WholeCard, 1), 0.75)
	if j.Shape.MinNodes > 1 {
		size = 0.7 * float64(j.Shape.MinNodes)
	}
	return time.Duration(min(float64(max(j.Limit-free, 0))*size, float64(most)))
}
