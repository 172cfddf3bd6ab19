package place

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/sched/sched/protocol/contract"
)

type simJob struct {
	*Job
	name    string
	waiting []Element
	running []*simRun
	claims  int
}

type simRun struct {
	Placement
	start    time.Time
	stopping bool
}

// sim carries out what a cluster decides, and audits it from its own books.
type sim struct {
	*Cluster
	t        testing.TB
	now      time.Time
	classes  Classes
	silent   map[string]bool
	settings map[string]Queue
	jobs     []*simJob // a job's id is its index plus one
	limit    int
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newSim(t testing.TB, policy Policy) *sim {
	return &sim{Cluster: NewCluster(policy), t: t, now: epoch, classes: Classes{}, silent: map[string]bool{}, settings: map[string]Queue{}, limit: 1000}
}

// newNode makes one that the cluster does not have yet.
func (s *sim) newNode(name string, cpuMilli, memory int64, users []string) *Node {
	return &Node{Name: name, Ready: true, CPUMilli: cpuMilli, Memory: memory, Class: s.classes.Of("", false, users, nil)}
}

func (s *sim) addCard(n *Node, model string, modelled bool, supplies ...contract.Supply) {
	class := s.classes.Of(model, modelled, n.Class.Users, supplies)
	n.Devices = append(n.Devices, Device{ID: fmt.Sprint(len(n.Devices)), Class: class, Supplies: supplies})
}

// addNodes adds like nodes, with a CPU and a GiB for each card.
func (s *sim) addNodes(count, cards int) {
	for i := range count {
		n := s.newNode(fmt.Sprintf("n%05d", i), 1000*int64(cards), int64(cards)<<30, nil)
		for range cards {
			s.addCard(n, "card", false)
		}
		s.SetNode(n)
	}
}

func (s *sim) changeNode(name string, change func(*Node)) {
	old := s.Node(name)
	n := &Node{Name: name, Ready: old.Ready, Class: old.Class, Labels: old.Labels, Devices: slices.Clone(old.Devices), CPUMilli: old.CPUMilli, Memory: old.Memory}
	change(n)
	s.SetNode(n)
}

func (s *sim) setQueue(name string, q Queue) {
	s.settings[name] = q
	s.SetQueue(name, q)
}

func (s *sim) submit(name string, job Job, elements int) *simJob {
	j := &simJob{Job: &job, name: name}
	for position := range uint32(elements) {
		j.waiting = append(j.waiting, Element{Position: position})
	}
	j.ID, j.Submitted, j.Typical = uint64(len(s.jobs)+1), s.now, s.TypicalRun()
	j.Elements = func(yield func(Element) bool) { slices.Values(j.waiting)(yield) }
	s.jobs = append(s.jobs, j)
	s.requeue(j)
	s.Learn(j.Shape, elements)
	return j
}

func (s *sim) job(id uint64) *simJob { return s.jobs[id-1] }

func (s *sim) requeue(j *simJob) {
	if len(j.waiting) > 0 {
		s.Enqueue(j.Job, j.claims)
	} else {
		s.Dequeue(j.Job)
	}
}

// end releases a run. One that was stopped waits again.
func (s *sim) end(j *simJob, r *simRun) {
	for _, share := range r.Shares {
		s.Release(r.RunID, share.Node, s.now)
	}
	j.running = slices.DeleteFunc(j.running, func(other *simRun) bool { return other == r })
	if r.stopping && !j.NoRestart {
		j.waiting = append(j.waiting, Element{Position: r.Position})
		s.requeue(j)
	}
}

func (s *sim) ask() Round { return Round{Now: s.now, Silent: s.silent, Limit: s.limit} }

func (s *sim) round() Outcome {
	out := s.Plan(s.ask())
	if again := s.Plan(s.ask()); !reflect.DeepEqual(out, again) {
		s.t.Fatalf("the same round gave %v, then %v", out, again)
	}
	if afresh := s.rehearse(Round{Now: s.now}).Plan(s.ask()); !reflect.DeepEqual(out, afresh) {
		s.t.Fatalf("the round gave %v, but %v on a copy without caches", out, afresh)
	}
	s.obey(out)
	s.audit()
	return out
}

func (s *sim) obey(out Outcome) {
	for _, p := range out.Placements {
		s.start(s.job(p.Job), p)
	}
	for _, e := range out.Evictions {
		for _, id := range e.Victims {
			j := s.job(id.Job)
			r := j.running[slices.IndexFunc(j.running, func(r *simRun) bool { return r.RunID == id })]
			if r.stopping {
				s.t.Fatalf("%s is stopped twice", j.name)
			} else if e.Maintenance == nil {
				s.judgeEviction(s.job(e.For), j, r)
			}
			r.stopping = true
			s.Stop(id, s.now)
		}
		if e.Maintenance == nil {
			s.job(e.For).claims++
			s.requeue(s.job(e.For))
		}
	}
}

func (s *sim) judgeEviction(by, victim *simJob, r *simRun) {
	own, other := s.settings[by.Queue], s.settings[victim.Queue]
	switch {
	case s.now.Sub(r.start) < other.MinRun:
		s.t.Fatalf("%s is stopped before its minimum run time", victim.name)
	case by.Queue == victim.Queue && (!own.Preempt || by.Priority <= victim.Priority):
		s.t.Fatalf("%s is stopped for %s, which does not outrank it", victim.name, by.name)
	case by.Queue != victim.Queue && own.Quota == 0 && (!own.Preempt || own.Priority <= other.Priority):
		s.t.Fatalf("%s is stopped for %s, which has neither a quota nor a higher priority", victim.name, by.name)
	case by.Queue != victim.Queue && other.Quota > 0 && s.held(victim.Queue, "", true) <= other.Quota:
		s.t.Fatalf("%s is stopped within its queue's quota", victim.name)
	}
}

// held counts the cards of a queue, or of one user there, with or without those that are stopping.
func (s *sim) held(queue, user string, stopping bool) (milli int64) {
	for _, j := range s.jobs {
		for _, r := range j.running {
			if j.Queue == queue && (user == "" || j.Shape.Owner == user) && (stopping || !r.stopping) {
				milli += int64(len(r.Shares)*j.Shape.Cards) * j.Shape.CardMilli
			}
		}
	}
	return milli
}

func (s *sim) start(j *simJob, p Placement) {
	i := slices.IndexFunc(j.waiting, func(e Element) bool { return e.Position == p.Position })
	if i < 0 || j.waiting[i].NotBefore.After(s.now) || !s.Takes(j.Job, p.Shares, s.now) {
		s.t.Fatalf("%s, of shape %+v, starts as %+v", j.name, j.Shape, p)
	}
	s.judgePairing(j, p)
	j.waiting, j.running = slices.Delete(j.waiting, i, i+1), append(j.running, &simRun{Placement: p, start: s.now})
	j.claims = max(j.claims-1, 0)
	s.requeue(j)
	s.Start(j.Job, p.Position, s.now, p.Shares)
}

// judgePairing goes by the contract and the job's own words alone.
func (s *sim) judgePairing(j *simJob, p Placement) {
	shape, models, domains := j.Shape, map[string]bool{}, map[string]bool{}
	for _, share := range p.Shares {
		n := s.Node(share.Node)
		if domains[n.Labels[shape.Same]] = true; !n.Ready || s.silent[n.Name] || !shape.Selection.AllowsNode(n.Name, n.Labels) || len(share.Devices) != shape.Cards {
			s.t.Fatalf("%s starts on %+v", j.name, n)
		}
		for _, d := range n.Devices {
			if !slices.Contains(share.Devices, d.ID) {
				continue
			}
			_, admitted := contract.AdmitAny(shape.Alternatives, d.Supplies)
			if models[d.Class.Model] = true; !admitted || d.Faulty || d.Class.Modelled && !shape.AllowModelled || !shape.Selection.AllowsModel(d.Class.Model) {
				s.t.Fatalf("%s starts on %+v", j.name, d)
			}
		}
	}
	if len(p.Shares) < shape.MinNodes || len(p.Shares) > shape.MaxNodes || len(domains) > 1 || len(models) > 1 && !shape.Mixed {
		s.t.Fatalf("%s, of shape %+v, starts as %+v", j.name, shape, p)
	}
}

// audit counts what runs, and holds capacities, limits and the cluster's own counts to that.
func (s *sim) audit() {
	type resource struct{ node, name string }
	used := map[resource]int64{}
	for _, j := range s.jobs {
		for _, r := range j.running {
			for _, share := range r.Shares {
				used[resource{share.Node, "cpu"}] += j.Shape.CPUMilli
				used[resource{share.Node, "memory"}] += j.Shape.Memory
				for _, id := range share.Devices {
					used[resource{share.Node, id}] += j.Shape.CardMilli
				}
			}
		}
	}
	for _, n := range s.Nodes() {
		check := func(name string, capacity, free int64) {
			if taken := used[resource{n.Name, name}]; taken > capacity || taken != capacity-free {
				s.t.Fatalf("%s of %s: %d of %d are used, and %d count as free", name, n.Name, taken, capacity, free)
			}
		}
		check("cpu", n.CPUMilli, n.Free().CPUMilli)
		check("memory", n.Memory, n.Free().Memory)
		for i, d := range n.Devices {
			check(d.ID, WholeCard, n.Free().Cards[i])
		}
	}
	for name := range maps.Keys(s.queues) {
		q, held := s.settings[name], s.held(name, "", true)
		if counted := s.queues[name].used; counted != held || q.Limit != nil && held > *q.Limit {
			s.t.Fatalf("the jobs that run in the queue %q hold %d, and it counts %d; its settings are %+v", name, held, counted, q)
		}
		for user := range s.queues[name].byUser {
			if q.UserLimit != nil && s.held(name, user, true) > *q.UserLimit {
				s.t.Fatalf("%s is over the limit of the queue %q", user, name)
			}
		}
	}
}
