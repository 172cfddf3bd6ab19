// Package replay runs a workload through the code that places jobs in a cluster, with no
// agents and no clock, so that a policy can be tried first. docs/replay.md is the manual.
package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
)

const (
	maxNodes = 100_000
	maxJobs  = 1_000_000
)

// Workload is a cluster, and the jobs that come to it. Replays do not change it.
type Workload struct {
	nodes  []place.Node
	queues map[string]place.Queue
	jobs   []job
}

type job struct {
	name string
	place.Job
	lasts time.Duration
}

func (j *job) milli() int64 { return int64(j.Shape.MinNodes*j.Shape.Cards) * j.Shape.CardMilli }

// cluster gives an empty one, with the nodes under those names.
func (w *Workload) cluster(policy place.Policy, names func(index int) string) *place.Cluster {
	nodes := make([]*place.Node, len(w.nodes))
	for i, n := range w.nodes {
		n.Name, n.Ready = names(i), true
		nodes[i] = &n
	}
	slices.SortFunc(nodes, func(a, b *place.Node) int { return cmp.Compare(a.Name, b.Name) })
	c := place.NewCluster(policy)
	for _, n := range nodes {
		c.SetNode(n)
	}
	for name, q := range w.queues {
		c.SetQueue(name, q)
	}
	return c
}

// capacity is in thousandths of cards.
func (w *Workload) capacity() (milli int64) {
	for _, n := range w.nodes {
		milli += int64(len(n.Devices)) * place.WholeCard
	}
	return milli
}

// numbered gives names that sort as their numbers do.
func numbered(n int) string { return fmt.Sprintf("%06d", n) }

func plainNode(classes place.Classes, name, model string, cards int, cpuMilli, memory int64) place.Node {
	n := place.Node{Name: name, Class: classes.Of("", false, nil, nil), CPUMilli: cpuMilli, Memory: memory}
	class := classes.Of(model, false, nil, nil)
	for card := range cards {
		n.Devices = append(n.Devices, place.Device{ID: fmt.Sprint(card), Class: class})
	}
	return n
}

func checkNodeCount(nodes int) error {
	if nodes < 1 || nodes > maxNodes {
		return fmt.Errorf("a replay takes 1 to %d nodes, not %d", maxNodes, nodes)
	}
	return nil
}

// FromHistory makes a workload of what a cluster has run, with all its nodes and cards in service.
// If size is not 0, there are that many nodes: the first by name, and then copies of each in turn.
func FromHistory(nodes []*schedv1.Node, queues []*schedv1.Queue, past []*schedv1.PastJob, size int) (*Workload, error) {
	if len(nodes) == 0 {
		return nil, errors.New("the cluster has no nodes")
	} else if err := checkNodeCount(cmp.Or(size, len(nodes))); err != nil {
		return nil, err
	}
	w, classes := &Workload{queues: map[string]place.Queue{}}, place.Classes{}
	for i := range cmp.Or(size, len(nodes)) {
		n := classes.Node(nodes[i%len(nodes)])
		if i >= len(nodes) {
			n.Name += fmt.Sprint("+", i/len(nodes))
		}
		for card := range n.Devices {
			n.Devices[card].Faulty = false
		}
		w.nodes = append(w.nodes, *n)
	}
	for _, q := range queues {
		w.queues[q.GetName()] = place.QueueOf(q)
	}
	for _, p := range past {
		shape := place.ShapeOf(p.GetOwner(), p.GetSpec())
		for _, run := range p.GetRuns() {
			j := job{name: fmt.Sprint(p.GetId()), Job: *place.JobOf(0, p.GetSpec(), shape, run.GetReadyAt().AsTime()), lasts: run.GetRan().AsDuration()}
			if run.ArrayIndex != nil {
				j.name += fmt.Sprint("_", run.GetArrayIndex())
			}
			w.jobs = append(w.jobs, j)
		}
	}
	if len(w.jobs) == 0 {
		return nil, errors.New("the cluster's history has no job that has run")
	}
	w.jobs = w.jobs[max(len(w.jobs)-maxJobs, 0):]
	return w, nil
}
