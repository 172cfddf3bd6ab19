package place

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
)

func forSeeds(t *testing.T, seeds uint64, test func(*testing.T, *rand.Rand)) {
	if os.Getenv("SCHED_LONG") != "" {
		seeds *= 20
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

func pick[T any](random *rand.Rand, among ...T) T { return among[random.IntN(len(among))] }

func randomCluster(t *testing.T, random *rand.Rand) *sim {
	s := newSim(t, pick(random, append(policies(), Default(), Default(), Default())...))
	for i := range 1 + random.IntN(6) {
		n := s.newNode(fmt.Sprint("n", i), 4000<<random.IntN(3), 8<<30<<random.IntN(3), nil)
		n.Labels = map[string]string{"rack": pick(random, "a", "b")}
		for range random.IntN(5) {
			s.addCard(n, pick(random, "old", "new", "new"), random.IntN(8) == 0,
				contract.Supply{Name: "isa", Amount: random.Uint64N(2)},
				contract.Supply{Name: "bandwidth", Amount: random.Uint64N(10), Noisy: true})
			n.Devices[len(n.Devices)-1].Slow = random.IntN(8) == 0
		}
		s.SetNode(n)
	}
	for _, name := range []string{"x", "y", "z"} {
		s.setQueue(name, Queue{
			Priority: random.Int32N(2), Quota: WholeCard * random.Int64N(4), Preempt: random.IntN(2) == 0, MinRun: pick(random, 0, 3*time.Minute),
			Limit: pick(random, nil, nil, new(int64(4*WholeCard))), UserLimit: pick(random, nil, nil, new(int64(3*WholeCard))),
		})
	}
	return s
}

func randomJob(random *rand.Rand) Job {
	s := &Shape{
		Owner: pick(random, "ada", "bob"), MinNodes: pick(random, 1, 1, 2, 3), Cards: random.IntN(3), AllowModelled: random.IntN(2) == 0,
		CPUMilli: 1000 * random.Int64N(6), Memory: random.Int64N(12) << 30, Mixed: random.IntN(2) == 0, Same: pick(random, "", "", "rack"),
		Selection: must(jobspec.ParseSelection(pick(random, nil, nil, []string{"rack=a"}, []string{"model=new"}), pick(random, nil, nil, []string{"n1"}))),
	}
	s.MaxNodes = s.MinNodes + random.IntN(2)
	if s.CardMilli = int64(min(s.Cards, 1)) * WholeCard; s.Cards == 1 {
		s.CardMilli = 250 * (1 + random.Int64N(4))
	}
	for rank := range random.Uint32N(3) * uint32(min(s.Cards, 1)) {
		demands := []contract.Demand{
			{Name: "isa", Bound: contract.Exactly, Amount: random.Uint64N(2)},
			{Name: "bandwidth", Bound: contract.AtLeast, Amount: random.Uint64N(6)},
		}[:1+random.IntN(2)]
		s.Alternatives, s.Ranked = append(s.Alternatives, demands), append(s.Ranked, Preference{rank, demands})
	}
	return Job{
		Queue: pick(random, "x", "y", "z"), Priority: random.Int32N(2), Shape: s,
		Limit: pick(random, 0, 5*time.Minute, 5*time.Hour), Grace: pick(random, 0, time.Minute),
	}
}

func (s *sim) endAll(ends func(*simJob, *simRun) bool) {
	for _, j := range s.jobs {
		for _, r := range slices.Clone(j.running) {
			if ends(j, r) {
				s.end(j, r)
			}
		}
	}
}

// The sim audits every round: nothing is overbooked, no refused pairing is placed, limits
// and quotas hold, a waiting job holds no quota, and the caches change no decision.
func TestEveryRoundIsSoundAndEveryPossibleJobRuns(t *testing.T) {
	forSeeds(t, 150, func(t *testing.T, random *rand.Rand) {
		s := randomCluster(t, random)
		s.limit = 1 + random.IntN(10)
		if random.IntN(3) == 0 {
			s.SetMaintenance([]*Maintenance{{"repair", []string{"n0", "n2"}, s.now.Add(10 * time.Minute), s.now.Add(20 * time.Minute)}})
		}
		for i := range 30 {
			job := randomJob(random)
			refusal, matched := s.Refuse("", job.Shape), len(s.Matches(job.Shape)) > 0
			if refusal == nil && !matched || refusal != nil && (refusal.GetDemand() == "" || len(refusal.GetOffers()) == 0) {
				t.Fatalf("%+v is refused as %v, and matched: %v", job.Shape, refusal, matched)
			}
			j := s.submit(fmt.Sprint(i), job, 1+random.IntN(3))
			j.waiting[0].NotBefore = s.now.Add(time.Duration(random.IntN(3)) * time.Minute)
			s.changeNode(pick(random, s.Nodes()...).Name, func(n *Node) {
				n.Ready, s.silent[n.Name] = random.IntN(6) > 0, random.IntN(6) == 0
				for i := range n.Devices {
					n.Devices[i].Faulty = random.IntN(8) == 0
				}
			})
			s.endAll(func(_ *simJob, r *simRun) bool { return random.IntN(8) == 0 || r.stopping && random.IntN(2) == 0 })
			starts := s.Why(j.Job, s.ask()).Cause == Starts
			if s.round(); starts && len(j.running) == 0 {
				t.Fatalf("why said that job %s starts, and it did not", j.name)
			}
			s.now = s.now.Add(time.Minute)
		}

		s.now, s.silent = s.now.Add(time.Hour), nil
		for _, n := range slices.Clone(s.Nodes()) {
			s.changeNode(n.Name, func(n *Node) {
				n.Ready = true
				for i := range n.Devices {
					n.Devices[i].Faulty = false
				}
			})
		}
		for busy := true; busy; busy = len(s.round().Placements) > 0 {
			s.endAll(func(*simJob, *simRun) bool { return true })
		}
		for _, j := range s.jobs {
			// Under FIFO a job that can never start holds up all behind it.
			if ran, possible := len(j.waiting) == 0, s.Refuse(j.Queue, j.Shape) == nil; ran != possible && s.policy.backfill {
				t.Fatalf("job %s, %+v, ran: %v, but was possible: %v", j.name, j.Shape, ran, possible)
			}
		}
	})
}

func TestTenTenthsFillOneCardExactly(t *testing.T) {
	for _, policy := range policies() {
		for cards := 1; cards <= 3; cards++ {
			s := newSim(t, policy)
			s.addNodes(cards, 1)
			tenth := &Shape{MinNodes: 1, MaxNodes: 1, Cards: 1, CardMilli: WholeCard / 10}
			for range 10 {
				s.submit("tenth", Job{Shape: tenth}, 1)
				s.round()
			}
			whole := s.submit("whole", Job{Shape: &Shape{MinNodes: 1, MaxNodes: 1, Cards: 1, CardMilli: WholeCard}}, cards-1)
			crumb := s.submit("crumb", Job{Shape: &Shape{MinNodes: 1, MaxNodes: 1, Cards: 1, CardMilli: 1}}, 1)
			if s.round(); len(whole.waiting) > 0 || len(crumb.running) > 0 || s.held("", "", true) != int64(cards)*WholeCard {
				t.Errorf("%s, %d cards: ten tenths leave %d whole cards, and a crumb runs: %v", policy.Name, cards, len(whole.running), len(crumb.running) > 0)
			}
		}
	}
}

func cardsShape(nodes, cards int) *Shape {
	return &Shape{MinNodes: nodes, MaxNodes: nodes, Cards: cards, CardMilli: WholeCard}
}

// Whatever other queues have borrowed, a queue gets its whole quota once the victims' grace is over, and never stops more than it needs.
func TestAQuotaIsReclaimed(t *testing.T) {
	forSeeds(t, 100, func(t *testing.T, random *rand.Rand) {
		s, nodes := newSim(t, Default()), 2+random.IntN(4)
		s.addNodes(nodes, 4)
		wanted := cardsShape(1+random.IntN(nodes-1), 1+random.IntN(4))
		s.setQueue("owner", Queue{Quota: wanted.leastMilli()})
		s.setQueue("borrower", Queue{Quota: WholeCard, Priority: 5})
		for range 4 * nodes {
			s.submit("borrower", Job{Queue: "borrower", Shape: cardsShape(1, 1+random.IntN(2)), Grace: time.Minute}, 2)
			s.round()
			s.now = s.now.Add(time.Minute)
		}
		owner := s.submit("owner", Job{Queue: "owner", Shape: wanted}, 1)
		s.round()
		if again := s.round(); len(again.Evictions) > 0 {
			t.Fatalf("a second round stops more: %v", again.Evictions)
		}
		if stopped := s.held("borrower", "", true) - s.held("borrower", "", false); stopped > wanted.leastMilli()+int64(wanted.MinNodes)*WholeCard {
			t.Fatalf("%d thousandths are stopped for %+v", stopped, wanted)
		}
		for len(owner.running) == 0 {
			before := s.held("borrower", "", true)
			first := true
			s.endAll(func(_ *simJob, r *simRun) bool {
				ends := first && r.stopping
				first = first && !ends
				return ends
			})
			if s.held("borrower", "", true) == before {
				t.Fatalf("%+v does not start, though all its victims have gone", wanted)
			}
			s.round()
		}
	})
}

// A gang that is first in line is told when it will start. Then come jobs of every length, some of which end early.
func TestBackfillNeverDelaysAReservation(t *testing.T) {
	backfilled := 0
	forSeeds(t, 150, func(t *testing.T, random *rand.Rand) {
		s, nodes := newSim(t, pick(random, Default(), Default(), must(PolicyNamed("easy")))), 2+random.IntN(5)
		s.addNodes(nodes, 4)
		limit := func() time.Duration { return time.Duration(1+random.IntN(24)) * 15 * time.Minute }
		for range 2 * nodes {
			s.submit("old", Job{Shape: cardsShape(1, 1+random.IntN(2)), Limit: limit()}, 1)
		}
		s.round()
		gang := s.submit("gang", Job{Priority: 1, Shape: cardsShape(2+random.IntN(nodes-1), 3+random.IntN(2)), Limit: 10 * limit()}, 1)
		promised, outlook := s.Forecast(gang.Job, s.ask())()
		if s.round(); outlook != Foreseen {
			t.Fatal("the gang is told no start")
		}
		for len(gang.running) == 0 {
			if !s.now.Before(promised) {
				t.Fatalf("the gang was to start at %v, and still waits", promised)
			}
			s.now = s.now.Add(15 * time.Minute)
			s.endAll(func(j *simJob, r *simRun) bool { return s.now.Sub(r.start) >= j.Limit || random.IntN(20) == 0 })
			s.submit("new", Job{Shape: cardsShape(pick(random, 1, 1, 1, 2), 1+random.IntN(4)), Limit: limit()}, 1+random.IntN(2))
			if placed := len(s.round().Placements); len(gang.running) == 0 {
				backfilled += placed
			}
		}
	})
	if backfilled < 100 {
		t.Errorf("only %d jobs filled a gap", backfilled)
	}
}

// Small jobs run for up to an hour, and there are always more to take their place. Those that come
// within the wide job's handicap may go first, and then it must start within the time that those and the running ones take.
func TestAWideJobStartsUnderAnEndlessStream(t *testing.T) {
	forSeeds(t, 40, func(t *testing.T, random *rand.Rand) {
		s := newSim(t, Default())
		s.addNodes(4, 4)
		small := Job{Shape: &Shape{MinNodes: 1, MaxNodes: 1, Cards: 1, CardMilli: WholeCard, CPUMilli: 1000, Memory: 1 << 30}, Limit: pick(random, 0, time.Hour)}
		width := 2 + random.IntN(3)
		wide, handicap := Job{Limit: pick(random, 0, time.Hour, 3*time.Hour), Shape: pick(random,
			cardsShape(width, 4), &Shape{MinNodes: width, MaxNodes: width, CPUMilli: 4000}, &Shape{MinNodes: width, MaxNodes: width, Memory: 4 << 30})}, 6*time.Hour
		if wide.Limit <= time.Hour {
			handicap = 0
		} else if strings.HasSuffix(t.Name(), "=0") {
			wide.Limit, handicap = 5000*time.Hour, 6*24*time.Hour
		}
		step := func() {
			s.now = s.now.Add(5 * time.Minute)
			s.endAll(func(j *simJob, r *simRun) bool { return s.now.Sub(r.start) >= time.Hour || random.IntN(10) == 0 })
			for range 8 - s.Loads()[""].Waiting {
				s.submit("small", small, 1)
			}
			s.round()
		}
		for range 5 {
			step()
		}
		j := s.submit("wide", wide, 1)
		for len(j.running) == 0 {
			if step(); s.now.Sub(j.Submitted) > handicap+4*time.Hour {
				t.Fatalf("%+v with the limit %v still waits, among jobs with the limit %v", wide.Shape, wide.Limit, small.Limit)
			}
		}
	})
}
