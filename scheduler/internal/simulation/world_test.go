package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sched/sched/internal/wire"
)

const (
	grace = 6 * time.Second
	// Faults and submits come during this time. Afterwards every job must end.
	stormLasts = 60 * time.Second
	calmLasts  = 3 * time.Hour
)

var start = time.Unix(1_700_000_000, 0)

func TestSimulation(t *testing.T) {
	seeds := 300
	if os.Getenv("SCHED_LONG") != "" {
		seeds = 10_000
	}
	seen, ran := map[string]int{}, 0
	for seed := range seeds {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			ran++
			for what, count := range run(t, uint64(seed)).seen {
				seen[what] += count
			}
		})
	}
	t.Log(seen)
	// A simulation in which nothing goes wrong proves nothing.
	for _, what := range []string{
		"lost node", "fenced", "abandoned", "restart", "repeated submit", "leader crash", "snapshot",
		"preemption", "reclaim", "cancelled", "succeeded", "failed",
	} {
		if ran == seeds && seen[what] == 0 {
			t.Errorf("no seed had a case of %q", what)
		}
	}
}

func TestASeedTellsOneStory(t *testing.T) {
	if a, b := run(t, 7), run(t, 7); !slices.EqualFunc(a.cluster.log, b.cluster.log, slices.Equal) {
		t.Error("two runs of one seed made different logs")
	}
}

type event struct {
	at     time.Duration
	serial int
	do     func()
}

// world is one run.
type world struct {
	t *testing.T
	*rand.Rand
	now    time.Duration
	events []event // the next one last
	serial int
	seen   map[string]int

	loss, doubling, lateness float64
	cluster                  *cluster
	hosts                    []*host
	users                    *users
	ledger                   *ledger
}

func run(t *testing.T, seed uint64) *world {
	w := &world{t: t, Rand: rand.New(rand.NewPCG(seed, 0)), seen: map[string]int{}}
	w.loss, w.doubling, w.lateness = w.Float64()*0.3, w.Float64()*0.2, w.Float64()*0.1
	w.ledger = &ledger{world: w, prepared: map[part]bool{}, started: map[part]bool{}, succeeded: map[part]bool{}}
	for i := range 2 + w.IntN(4) {
		w.hosts = append(w.hosts, &host{world: w, name: fmt.Sprintf("n%d", i), cards: 1 + w.IntN(3), journal: map[wire.Key]*task{}})
	}
	w.cluster = newCluster(w)
	for _, h := range w.hosts {
		h.startAgent()
	}
	w.users = newUsers(w)
	for range w.IntN(12) {
		w.after(w.upTo(stormLasts), w.fault)
	}
	for w.now < stormLasts || !w.settled() {
		if w.now > calmLasts {
			w.users.checkEnd()
			t.Fatal("the cluster did not come to rest")
		}
		next := w.events[len(w.events)-1]
		w.events, w.now = w.events[:len(w.events)-1], next.at
		next.do()
	}
	w.users.checkEnd()
	w.cluster.checkReplicas()
	return w
}

func (w *world) settled() bool {
	return !slices.ContainsFunc(w.hosts, func(h *host) bool { return len(h.journal) > 0 }) && w.users.settled()
}

func (w *world) after(d time.Duration, do func()) {
	w.serial++
	e := event{w.now + max(d, 0), w.serial, do}
	i, _ := slices.BinarySearchFunc(w.events, e, func(a, b event) int { return cmp.Or(cmp.Compare(b.at, a.at), cmp.Compare(b.serial, a.serial)) })
	w.events = slices.Insert(w.events, i, e)
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d))) }

func (w *world) chance(p float64) bool { return w.Float64() < p }

func (w *world) clock() time.Time { return start.Add(w.now) }

func (w *world) note(what string, details ...any) {
	w.seen[what]++
	if testing.Verbose() && os.Getenv("SCHED_LONG") == "" {
		w.t.Log(w.now, what, details)
	}
}

func (w *world) expect(holds bool, format string, args ...any) {
	if !holds {
		w.t.Fatalf("at %v: %s", w.now, fmt.Sprintf(format, args...))
	}
}

func (w *world) must(err error) { w.expect(err == nil, "%v", err) }

// transmit is the network. Once the storm is over it only delays.
func (w *world) transmit(deliver func()) {
	stormy, copies := w.now < stormLasts, 1
	if stormy && w.chance(w.loss) {
		return
	} else if stormy && w.chance(w.doubling) {
		copies = 2
	}
	for range copies {
		delay := w.upTo(20 * time.Millisecond)
		if stormy && w.chance(w.lateness) {
			delay = w.upTo(3 * grace)
		}
		w.after(delay, deliver)
	}
}

func (w *world) fault() {
	h, until := w.hosts[w.IntN(len(w.hosts))], w.now+w.upTo(3*grace)
	switch w.IntN(8) {
	case 0:
		w.note("agent crash", h.name)
		h.crashAgent(until)
	case 1:
		w.note("host crash", h.name)
		h.crash(until)
	case 2:
		w.note("agent pause", h.name, until)
		h.pausedUntil = max(h.pausedUntil, until)
	case 3:
		w.note("partition", h.name, until)
		h.deafUntil, h.muteUntil = until, until
	case 4:
		w.note("one-way partition", h.name, until)
		*[]*time.Duration{&h.deafUntil, &h.muteUntil}[w.IntN(2)] = until
	case 5:
		w.note("leader pause", until)
		w.cluster.depose(w.upTo(time.Second), until)
	case 6:
		w.note("leader crash")
		w.cluster.depose(w.upTo(2*grace), w.now)
	case 7:
		w.cluster.snapshot()
	}
}
