package place

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sched/sched/protocol/contract"
)

func randomCluster(t *testing.T, random *rand.Rand) *sim {
	s := newSim(t)
	for i := range 1 + random.IntN(5) {
		n := s.addNode(fmt.Sprint("n", i), 4000<<random.IntN(3), 8<<30<<random.IntN(3), nil)
		for range random.IntN(5) {
			s.addCard(n, "card", random.IntN(8) == 0,
				contract.Supply{Name: "isa", Amount: random.Uint64N(2)},
				contract.Supply{Name: "bandwidth", Amount: random.Uint64N(10), Noisy: true})
		}
	}
	return s
}

func randomShape(random *rand.Rand) *Shape {
	s := &Shape{
		MinNodes: 1 + random.IntN(3), Cards: random.IntN(3), AllowModelled: random.IntN(2) == 0,
		CPUMilli: 1000 * random.Int64N(6), Memory: random.Int64N(12) << 30,
	}
	s.MaxNodes = s.MinNodes + random.IntN(2)
	if s.Cards == 0 {
		return s
	}
	if s.CardMilli = WholeCard; s.Cards == 1 {
		s.CardMilli = 250 * (1 + random.Int64N(4))
	}
	for range random.IntN(3) {
		s.Alternatives = append(s.Alternatives, []contract.Demand{
			{Name: "isa", Bound: contract.Exactly, Amount: random.Uint64N(2)},
			{Name: "bandwidth", Bound: contract.AtLeast, Amount: random.Uint64N(6)},
		}[:1+random.IntN(2)])
	}
	return s
}

// The sim audits every round.
func TestNothingIsOverbookedAndEveryPossibleJobRuns(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := randomCluster(t, random)
			s.limit = 1 + random.IntN(10)
			for i := range 30 {
				shape := randomShape(random)
				refusal, matched := Refuse(s.nodes, shape), len(Matches(s.nodes, shape)) > 0
				if refusal == nil && !matched || refusal != nil && (refusal.GetDemand() == "" || len(refusal.GetOffers()) == 0) {
					t.Fatalf("%+v is refused as %v, and matched: %v", shape, refusal, matched)
				}
				j := s.submit(fmt.Sprint(i), shape, 1+random.IntN(3))
				j.priority, j.waiting[0].NotBefore = random.Int32N(2), s.now.Add(time.Duration(random.IntN(3))*time.Second)
				n := s.nodes[random.IntN(len(s.nodes))]
				n.Ready, s.silent[n.Name] = random.IntN(4) > 0, random.IntN(4) == 0
				if j := s.jobs[random.IntN(len(s.jobs))]; len(j.running) > 0 {
					s.end(j)
				}
				s.round()
				s.now = s.now.Add(time.Second)
			}

			s.now, s.silent = s.now.Add(time.Hour), nil
			for _, n := range s.nodes {
				n.Ready = true
			}
			for busy := true; busy; busy = len(s.round().Placements) > 0 {
				for _, j := range s.jobs {
					for len(j.running) > 0 {
						s.end(j)
					}
				}
			}
			for _, j := range s.jobs {
				if ran, possible := len(j.waiting) == 0, Possible(s.nodes, j.shape); ran != possible {
					t.Fatalf("%+v ran: %v, but was possible: %v", j.shape, ran, possible)
				}
			}
		})
	}
}

// Small jobs end one at a time, oldest first, and there are always more to take their place.
func TestTheFirstInLineNeverStarves(t *testing.T) {
	small := &Shape{MinNodes: 1, MaxNodes: 1, Cards: 1, CardMilli: WholeCard, CPUMilli: 1000, Memory: 1 << 30}
	for name, big := range map[string]*Shape{
		"cards":  {MinNodes: 2, MaxNodes: 2, Cards: 4, CardMilli: WholeCard},
		"cpus":   {MinNodes: 2, MaxNodes: 2, CPUMilli: 4000},
		"memory": {MinNodes: 2, MaxNodes: 2, Memory: 4 << 30},
	} {
		s := newSim(t)
		for i := range 4 {
			n := s.addNode(fmt.Sprint("n", i), 4000, 4<<30, nil)
			for range 4 {
				s.addCard(n, "card", false)
			}
		}
		stream := s.submit("stream", small, 1000)
		s.round()
		first := s.submit("first", big, 1)
		first.priority = 1
		slices.SortStableFunc(stream.running, func(a, b []Share) int { return slices.Compare(a[0].Devices, b[0].Devices) }) // the nodes take turns
		for range len(stream.running) {
			s.end(stream)
			s.round()
		}
		if len(first.running) == 0 {
			t.Errorf("a job that needs all the %s of two nodes outwaited every job that ran before it", name)
		}
	}
}
