package place

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/sched/sched/protocol/contract"
)

type job struct {
	name     string
	priority int32
	shape    *Shape
	waiting  []Element
	running  [][]Share
}

// sim is a cluster that carries out what the policy decides, and audits it.
type sim struct {
	t       *testing.T
	now     time.Time
	classes Classes
	nodes   []*Node
	silent  map[string]bool
	jobs    []*job // a job's id is its index
	limit   int
}

func newSim(t *testing.T) *sim {
	return &sim{t: t, now: time.Unix(0, 0), classes: Classes{}, silent: map[string]bool{}, limit: 1000}
}

func (s *sim) addNode(name string, cpuMilli, memory int64, users []string) *Node {
	n := &Node{Name: name, Ready: true, CPUMilli: cpuMilli, FreeCPUMilli: cpuMilli, Memory: memory, FreeMemory: memory}
	n.Class = s.classes.Of("", false, users, nil)
	s.nodes = append(s.nodes, n)
	return n
}

func (s *sim) addCard(n *Node, model string, modelled bool, supplies ...contract.Supply) {
	class := s.classes.Of(model, modelled, n.Class.Users, supplies)
	n.Devices = append(n.Devices, Device{ID: fmt.Sprint(len(n.Devices)), Class: class, Supplies: supplies, FreeMilli: WholeCard})
}

// submit queues a job. Equal shapes become one value, as they do in the scheduler.
func (s *sim) submit(name string, shape *Shape, elements int) *job {
	j := &job{name: name, shape: shape}
	if i := slices.IndexFunc(s.jobs, func(other *job) bool { return reflect.DeepEqual(other.shape, shape) }); i >= 0 {
		j.shape = s.jobs[i].shape
	}
	for position := range uint32(elements) {
		j.waiting = append(j.waiting, Element{Position: position})
	}
	s.jobs = append(s.jobs, j)
	return j
}

func (s *sim) node(name string) *Node {
	return s.nodes[slices.IndexFunc(s.nodes, func(n *Node) bool { return n.Name == name })]
}

// end releases the job's oldest running element.
func (s *sim) end(j *job) {
	for _, share := range j.running[0] {
		s.node(share.Node).Release(j.shape, share.Devices)
	}
	j.running = j.running[1:]
}

func (s *sim) round() Outcome {
	var queue []Waiting
	for id, j := range s.jobs {
		if len(j.waiting) > 0 {
			queue = append(queue, Waiting{Job: uint64(id), Priority: j.priority, Shape: j.shape, Elements: slices.Values(j.waiting)})
		}
	}
	slices.SortStableFunc(queue, func(a, b Waiting) int { return cmp.Compare(b.Priority, a.Priority) })
	round := Round{Now: s.now, Nodes: s.nodes, Silent: s.silent, Queue: slices.Values(queue), Limit: s.limit}
	out := InOrder{}.Place(round)
	if again := (InOrder{}).Place(round); !reflect.DeepEqual(out, again) {
		s.t.Fatalf("the same round gave %v, then %v", out, again)
	}
	for _, p := range out.Placements {
		s.start(s.jobs[p.Job], p)
	}
	s.audit()
	return out
}

func (s *sim) start(j *job, p Placement) {
	i := slices.IndexFunc(j.waiting, func(e Element) bool { return e.Position == p.Position })
	if i < 0 || j.waiting[i].NotBefore.After(s.now) || len(p.Shares) < j.shape.MinNodes || len(p.Shares) > j.shape.MaxNodes {
		s.t.Fatalf("%s, of shape %+v, starts as %+v", j.name, j.shape, p)
	}
	j.waiting, j.running = slices.Delete(j.waiting, i, i+1), append(j.running, p.Shares)
	for i, share := range p.Shares {
		n := s.node(share.Node)
		if s.silent[n.Name] || !n.Takes(j.shape, share.Devices) || i > 0 && p.Shares[i-1].Node >= n.Name {
			s.t.Fatalf("%s, of shape %+v, starts as %+v, but its node is %+v", j.name, j.shape, p, n)
		}
		n.Book(j.shape, share.Devices)
	}
}

// audit counts what runs, and judges it by the contract alone.
func (s *sim) audit() {
	type resource struct{ node, name string }
	used := map[resource]int64{}
	for _, j := range s.jobs {
		for _, share := range slices.Concat(j.running...) {
			used[resource{share.Node, "cpu"}] += j.shape.CPUMilli
			used[resource{share.Node, "memory"}] += j.shape.Memory
			for _, d := range s.node(share.Node).Devices {
				if !slices.Contains(share.Devices, d.ID) {
					continue
				}
				used[resource{share.Node, d.ID}] += j.shape.CardMilli
				if _, ok := contract.AdmitAny(j.shape.Alternatives, d.Supplies); !ok || d.Class.Modelled && !j.shape.AllowModelled {
					s.t.Fatalf("%s runs on %+v", j.name, d)
				}
			}
		}
	}
	for _, n := range s.nodes {
		check := func(name string, capacity, free int64) {
			if taken := used[resource{n.Name, name}]; taken > capacity || taken != capacity-free {
				s.t.Fatalf("%s of %s: %d of %d are used, and %d count as free", name, n.Name, taken, capacity, free)
			}
		}
		check("cpu", n.CPUMilli, n.FreeCPUMilli)
		check("memory", n.Memory, n.FreeMemory)
		for _, d := range n.Devices {
			check(d.ID, WholeCard, d.FreeMilli)
		}
	}
}
