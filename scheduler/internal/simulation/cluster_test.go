package simulation

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/dispatch"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// cluster is raft as its users see it: one log, and a leader at a time that can add to it.
type cluster struct {
	*world
	log [][]byte
	// truth has applied every entry, and has never been through a snapshot.
	truth *state.State
	// The last snapshot is written only when it is needed, long after it was frozen.
	frozen   func() []byte
	frozenAt int

	leader  *leader   // nil during an election
	deposed []*leader // they still hear nodes, and do not know it yet
	waiting []request
}

type request struct {
	command *statepb.Command
	done    func(state.Result)
}

type leader struct {
	*cluster
	state      *state.State
	dispatcher *dispatch.Dispatcher
	inFlight   []byte
	wake       time.Duration
	dies       time.Duration
}

// One queue stops others' jobs by priority, and one to take back its quota.
var queues = []*schedv1.Queue{
	{Name: "urgent", Priority: 1, Preempt: true, MinRun: durationpb.New(time.Second)},
	{Name: "owed", QuotaMilli: 2000, MinRun: durationpb.New(time.Second)},
	{Name: "spare", MinRun: durationpb.New(time.Second)},
}

func newCluster(w *world) *cluster {
	c := &cluster{world: w, truth: state.New()}
	commands := []*statepb.Command{{Command: &statepb.Command_Found{Found: &statepb.Found{
		Admin:    &statepb.Token{Details: &schedv1.Token{Id: "admin", Role: schedv1.Role_ROLE_ADMIN}},
		Settings: state.Overlay(state.DefaultSettings(), &schedv1.Settings{NodeGrace: durationpb.New(grace)}),
	}}}}
	for _, h := range w.hosts {
		commands = append(commands, &statepb.Command{Command: &statepb.Command_JoinNode{JoinNode: &statepb.Node{Name: h.name, Key: []byte(h.name)}}})
	}
	for _, q := range queues {
		commands = append(commands, &statepb.Command{Command: &statepb.Command_SetQueue{SetQueue: &schedv1.SetQueueRequest{
			Queue: q, Fields: []string{"priority", "quota_milli", "preempt", "min_run"},
		}}})
	}
	c.commit(c.encode(commands))
	c.elect()
	return c
}

func (c *cluster) encode(commands []*statepb.Command) []byte {
	entry, err := state.Encode(c.clock(), commands)
	c.must(err)
	return entry
}

func (c *cluster) apply(s *state.State, index int) *state.Applied {
	applied, err := s.Apply(uint64(index), c.log[index-1])
	c.must(err)
	return applied.(*state.Applied)
}

func (c *cluster) commit(entry []byte) {
	c.log = append(c.log, entry)
	c.apply(c.truth, len(c.log))
	c.truth.Read(func(v *state.View) { c.must(v.Check()) })
}

func (c *cluster) freeze(s *state.State) func() []byte {
	write := s.Snapshot()
	return func() []byte {
		var snapshot bytes.Buffer
		c.must(write(&snapshot))
		return snapshot.Bytes()
	}
}

func (c *cluster) snapshot() {
	if c.leader != nil {
		c.note("snapshot")
		c.frozen, c.frozenAt = c.freeze(c.leader.state), len(c.log)
	}
}

// replica starts from the last snapshot, and replays the rest.
func (c *cluster) replica() *state.State {
	s := state.New()
	if c.frozen != nil {
		c.must(s.Restore(bytes.NewReader(c.frozen())))
	}
	for index := c.frozenAt + 1; index <= len(c.log); index++ {
		c.apply(s, index)
	}
	s.Read(func(v *state.View) { c.must(v.Check()) })
	c.expect(bytes.Equal(c.freeze(s)(), c.freeze(c.truth)()), "snapshot plus replay differs from the live state")
	return s
}

func (c *cluster) checkReplicas() {
	c.replica()
	if c.leader != nil {
		c.expect(bytes.Equal(c.freeze(c.leader.state)(), c.freeze(c.truth)()), "the leader's replica differs")
	}
}

func (c *cluster) elect() {
	l := &leader{cluster: c, state: c.replica(), dispatcher: dispatch.New(c.clock())}
	c.leader = l
	l.dispatch(dispatch.Greet)
	l.step()
}

// depose loses the leader's requests, and maybe its last entry.
func (c *cluster) depose(election, lingersUntil time.Duration) {
	l := c.leader
	if l == nil {
		return
	}
	if l.inFlight != nil && c.chance(0.5) {
		c.commit(l.inFlight)
	}
	l.dies, c.leader, c.waiting, c.deposed = lingersUntil, nil, nil, append(c.deposed, l)
	c.after(election, c.elect)
}

// propose may never call done.
func (c *cluster) propose(command *statepb.Command, done func(state.Result)) {
	if c.leader != nil {
		c.waiting = append(c.waiting, request{command, done})
		c.leader.step()
	}
}

func (c *cluster) hear(node string, status *wire.Status) {
	c.deposed = slices.DeleteFunc(c.deposed, func(l *leader) bool { return l.dies <= c.now })
	for _, l := range append(slices.Clone(c.deposed), c.leader) {
		if l != nil {
			l.hear(node, status)
		}
	}
}

func (l *leader) hear(node string, status *wire.Status) {
	l.dispatch(func(v *state.View) []dispatch.Message {
		messages, err := l.dispatcher.Hear(v, l.clock(), node, status)
		l.must(err)
		return messages
	})
	if beats := l.dispatcher.TakeBeats(); len(beats) > 0 && l.leader == l {
		// It has verified its leadership now, and answers a little later.
		l.after(l.upTo(5*time.Millisecond), func() {
			l.dispatch(func(v *state.View) []dispatch.Message { return l.dispatcher.Answer(v, beats) })
		})
	}
	if l.dispatcher.Busy() {
		l.step()
	}
}

func (l *leader) dispatch(step func(*state.View) []dispatch.Message) {
	l.state.Read(func(v *state.View) {
		for _, m := range step(v) {
			h := l.hosts[slices.IndexFunc(l.hosts, func(h *host) bool { return h.name == m.Node })]
			if l.now >= h.deafUntil {
				l.transmit(func() { h.receive(m.Desired) })
			}
		}
	})
}

// step is the server's loop: one entry at a time.
func (l *leader) step() {
	if l.leader != l || l.inFlight != nil {
		return
	}
	batch := l.waiting
	l.waiting = nil
	var commands []*statepb.Command
	for _, r := range batch {
		commands = append(commands, r.command)
	}
	var wake time.Time
	l.state.Read(func(v *state.View) { commands, wake = l.dispatcher.Compose(v, l.clock(), commands) })
	if due := wake.Sub(start); due != l.wake {
		l.wake = due
		l.after(due-l.now, l.step)
	}
	if len(commands) == 0 {
		return
	}
	l.inFlight = l.encode(commands)
	took := l.upTo(10 * time.Millisecond)
	if l.now < stormLasts && l.chance(0.05) {
		took = l.upTo(2 * time.Second)
	}
	l.after(took, func() {
		if l.leader != l {
			return
		}
		l.commit(l.inFlight)
		applied := l.apply(l.state, len(l.log))
		l.dispatch(func(v *state.View) []dispatch.Message { return l.dispatcher.Applied(v, applied) })
		for _, command := range commands {
			if node := command.GetNodeDown(); node != "" {
				l.note("lost node", node)
			} else if e := command.GetEvict(); e.GetReclaim() {
				l.note("reclaim", e)
			} else if e != nil {
				l.note("preemption", e)
			}
		}
		for i, r := range batch {
			r.done(applied.Results[len(commands)-len(batch)+i])
		}
		l.inFlight = nil
		l.step()
	})
}
