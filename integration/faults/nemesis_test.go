package faults

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sched/sched/integration/internal/rig"
)

// kind is one harm, done to one choice of host.
type kind struct {
	victim func(*nemesis) *host
	harm   func(*nemesis, *host)
}

var kinds = map[string]kind{
	"kill the leader":            {(*nemesis).leader, (*nemesis).kill},
	"kill a follower":            {(*nemesis).follower, (*nemesis).kill},
	"kill every server":          {(*nemesis).leader, (*nemesis).killServers},
	"kill an agent":              {(*nemesis).agent, (*nemesis).kill},
	"kill an agent and its jobs": {(*nemesis).agent, (*nemesis).killAll},
	"pause the leader":           {(*nemesis).leader, (*nemesis).pause},
	"pause a follower":           {(*nemesis).follower, (*nemesis).pause},
	"pause an agent":             {(*nemesis).agent, (*nemesis).pause},
	"cut off the leader":         {(*nemesis).leader, (*nemesis).cutOff},
	"cut off an agent":           {(*nemesis).agent, (*nemesis).cutOff},
	"cut a server from the rest": {(*nemesis).server, (*nemesis).cutFromServers},
	"cut a follower's link":      {(*nemesis).follower, (*nemesis).cutFromLeader},
	"cut a server one way":       {(*nemesis).server, (*nemesis).cutOneWay},
	"cut an agent one way":       {(*nemesis).agent, (*nemesis).cutOneWay},
	"fill a server's disk":       {(*nemesis).server, (*nemesis).fillServer},
	"fill an agent's disk":       {(*nemesis).agent, func(n *nemesis, h *host) { n.fill(h) }},
}

// nemesis does harm in rounds: a fault, another on another host, and then everything is mended.
type nemesis struct {
	*world
	load   *load
	plan   trial
	random *rand.Rand
	deck   []string
	killed map[*host]bool
}

func newNemesis(w *world, l *load, plan trial) *nemesis {
	if len(plan.Kinds) == 0 {
		plan.Kinds = slices.Sorted(maps.Keys(kinds))
	}
	return &nemesis{world: w, load: l, plan: plan, random: rand.New(rand.NewPCG(plan.Seed, 0)), killed: map[*host]bool{}}
}

func (n *nemesis) run() {
	for done := 0; done < n.plan.Faults; {
		n.load.awaitProgress(n.plan.Settle)
		var until time.Time
		var harmed []*host
		for len(harmed) < 2 && done < n.plan.Faults {
			name := n.next()
			victim, lasts := kinds[name].victim(n), n.upTo(grace*3/4)
			if !victim.Running() && len(harmed) > 0 || slices.Contains(harmed, victim) {
				break // it would change little, so it opens the next round
			}
			n.deck, harmed, done = n.deck[1:], append(harmed, victim), done+1
			// Mostly for so long that the node is lost, and its jobs start elsewhere.
			if slices.Contains(n.agents, victim) && n.random.IntN(4) > 0 {
				lasts += grace + time.Second
			}
			n.T.Logf("%s fault %d: %s (%s)", time.Now().Format("15:04:05.000"), done, name, victim.Name)
			kinds[name].harm(n, victim)
			if end := time.Now().Add(lasts); end.After(until) {
				until = end
			}
			time.Sleep(n.upTo(time.Second))
		}
		time.Sleep(time.Until(until))
		n.mend()
	}
}

func (n *nemesis) upTo(d time.Duration) time.Duration {
	return time.Duration(n.random.Int64N(int64(d)))
}

// next gives every kind its turn before any comes again.
func (n *nemesis) next() string {
	if len(n.deck) == 0 {
		n.deck = slices.Clone(n.plan.Kinds)
		n.random.Shuffle(len(n.deck), func(i, j int) { n.deck[i], n.deck[j] = n.deck[j], n.deck[i] })
	}
	return n.deck[0]
}

func (n *nemesis) mend() {
	n.reconnect()
	for _, h := range n.hosts() {
		rig.Must(n.T, h.resize(diskSize))
		h.Signal(syscall.SIGCONT)
		if !h.Running() && !n.killed[h] {
			breach(n.T, staysUp, "%s has exited by itself", h.Name)
			n.T.FailNow()
		}
	}
	for h := range n.killed {
		h.Launch()
	}
	for h := range n.killed {
		h.AwaitReady()
	}
	clear(n.killed)
	n.resumeNodes()
}

// resumeNodes plays the operator: a node drains itself when its disk is full.
func (w *world) resumeNodes() {
	for _, node := range rig.JSON[[]struct{ Name, State string }](w.Shell, "nodes") {
		if strings.HasPrefix(node.State, "drain") {
			w.Run("node", "resume", node.Name)
		}
	}
}

func except(hosts []*host, one *host) []*host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return h == one })
}

func (n *nemesis) leader() *host   { return n.named(*n.load.leader.Load()) }
func (n *nemesis) follower() *host { return except(n.servers, n.leader())[n.random.IntN(2)] }

func (n *nemesis) server() *host {
	return []*host{n.leader(), n.follower()}[n.random.IntN(2)]
}

// agent is the one on which a long, fenced task started last.
func (n *nemesis) agent() *host {
	for _, e := range slices.Backward(n.load.witness.events(n.T)) {
		if e.What == started && e.Fenced && e.Lasts >= longJob {
			return n.named(e.Node)
		}
	}
	return n.agents[0]
}

func (n *nemesis) kill(h *host) {
	n.killed[h] = n.killed[h] || h.Running()
	h.Kill()
}

func (n *nemesis) killServers(*host) {
	for _, h := range n.servers {
		n.kill(h)
	}
}

func (n *nemesis) killAll(h *host) {
	n.kill(h)
	h.KillTasks()
}

func (n *nemesis) pause(h *host) { h.Signal(syscall.SIGSTOP) }

func (n *nemesis) separate(h *host, from ...*host) {
	n.cut([]*host{h}, from)
	n.cut(from, []*host{h})
}

func (n *nemesis) cutOff(h *host)         { n.separate(h, except(n.hosts(), h)...) }
func (n *nemesis) cutFromServers(h *host) { n.separate(h, except(n.servers, h)...) }
func (n *nemesis) cutFromLeader(h *host)  { n.separate(h, n.leader()) }

func (n *nemesis) cutOneWay(h *host) {
	ends := [2][]*host{{h}, except(n.hosts(), h)}
	first := n.random.IntN(2)
	n.cut(ends[first], ends[1-first])
}

// fillServer also uses up the free pages within raft's log, if the cluster can still write.
func (n *nemesis) fillServer(h *host) {
	before := strings.Count(h.Log(), diskFull)
	n.fill(h)
	for deadline := time.Now().Add(2 * grace); time.Now().Before(deadline); addBallast(n.T.Context(), n.load.admin) {
		if strings.Count(h.Log(), diskFull) > before {
			n.T.Logf("%s says: %s", h.Name, diskFull)
			return
		}
	}
}
