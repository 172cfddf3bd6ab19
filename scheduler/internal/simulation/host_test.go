package simulation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/mirror"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

// host is a node: an agent that may crash or hang, and a journal and processes that outlive it.
type host struct {
	*world
	name  string
	cards int

	deafUntil, muteUntil, pausedUntil time.Duration

	mirror  *mirror.Mirror // nil while the agent is down
	lease   time.Duration
	wake    time.Duration
	journal map[wire.Key]*task
}

// task is the host's part in one attempt.
type task struct {
	key    wire.Key
	order  *wire.Order
	report *wire.Report

	// What the agent's process knows.
	phase           wire.Phase
	abandoned, busy bool

	// What the shim knows.
	running, stopping bool
	lease             time.Duration
	exit              *wire.TaskReport
}

func (h *host) tasks() []*task {
	return slices.SortedFunc(maps.Values(h.journal), func(a, b *task) int { return a.key.Compare(b.key) })
}

func (h *host) startAgent() {
	h.mirror, h.lease = mirror.New(h.Uint64()), 0
	inventory := &wire.Inventory{Address: h.name, CpuMilli: 4000, Supplies: []*schedv1.Supply{{Name: "backend-process", Amount: 1}}}
	for i := range h.cards {
		inventory.Devices = append(inventory.Devices, &schedv1.Device{Id: fmt.Sprint(i), Model: "card"})
	}
	h.mirror.SetInventory(inventory)
	for _, t := range h.tasks() {
		t.phase, t.abandoned, t.busy = wire.Phase_PHASE_UNSPECIFIED, false, false
		h.mirror.Adopt(t.key.ID())
	}
	h.work()
}

func (h *host) crashAgent(until time.Duration) {
	if h.mirror != nil {
		h.mirror = nil
		h.after(until-h.now, h.startAgent)
	}
}

func (h *host) crash(until time.Duration) {
	h.crashAgent(until)
	for _, t := range h.tasks() {
		h.end(t, schedv1.Cause_CAUSE_NODE_LOST)
	}
}

// inAgent runs do in the agent's present process, once that is not paused.
func (h *host) inAgent(delay time.Duration, do func()) {
	process := h.mirror
	var try func()
	try = func() {
		switch {
		case process == nil || h.mirror != process:
		case h.now < h.pausedUntil:
			h.after(h.pausedUntil-h.now, try)
		default:
			do()
			h.work()
		}
	}
	h.after(delay, try)
}

func (h *host) receive(d *wire.Desired) { h.inAgent(0, func() { h.apply(h.mirror.Receive(d)) }) }

func (h *host) apply(c mirror.Changes) {
	for _, key := range c.Abandon {
		t := h.journal[key]
		if t.abandoned = true; t.running {
			h.note("abandoned", h.name, key)
			h.after(h.upTo(300*time.Millisecond), func() { h.end(t, 0) }) // a kill takes time
		}
	}
	for _, a := range c.Assignments {
		key := a.GetId().Key()
		if h.journal[key] == nil {
			h.expect(a.GetOrder() != nil, "%s was given %v without an order", h.name, key)
			h.journal[key] = &task{key: key, order: a.GetOrder(), report: &wire.Report{Id: a.GetId()}}
		}
		h.journal[key].phase = a.GetPhase()
	}
	h.lease = max(h.lease, c.Lease)
}

// work does all that the agent can do now, and sends what is due.
func (h *host) work() {
	for _, t := range h.tasks() {
		h.advance(t)
	}
	messages, next := h.mirror.Outgoing(h.now)
	for _, status := range messages {
		if h.now >= h.muteUntil {
			h.transmit(func() { h.cluster.hear(h.name, status) })
		}
	}
	if next != h.wake {
		h.wake = next
		h.inAgent(next-h.now, func() {})
	}
}

func (h *host) advance(t *task) {
	slowly := func(longest time.Duration, do func()) {
		t.busy = true
		h.inAgent(h.upTo(longest), func() { t.busy = false; do() })
	}
	r := t.report
	switch {
	case t.busy:
	case t.abandoned:
		if !t.running {
			slowly(50*time.Millisecond, func() {
				delete(h.journal, t.key)
				h.apply(h.mirror.Forget(t.key))
			})
		}
		return
	case t.phase == wire.Phase_PHASE_UNSPECIFIED || r.GetReleased():
	case t.running:
		t.lease = max(t.lease, h.lease)
		if t.phase == wire.Phase_PHASE_STOP && !t.stopping {
			t.stopping = true
			h.after(h.upTo(2*time.Second), func() { h.end(t, 0) })
		}
	case t.exit != nil || r.GetFailure() != nil || t.phase == wire.Phase_PHASE_STOP:
		if t.exit.GetFailure() != nil {
			r.Tasks = []*wire.TaskReport{t.exit}
		}
		slowly(200*time.Millisecond, func() {
			if r.Released = true; t.exit != nil {
				r.Tasks = []*wire.TaskReport{t.exit}
			}
		})
	case !r.GetPrepared():
		slowly(500*time.Millisecond, func() {
			if h.chance(0.03) {
				r.Failure = &schedv1.Failure{Cause: []schedv1.Cause{schedv1.Cause_CAUSE_SETUP, schedv1.Cause_CAUSE_NODE_UNFIT}[h.IntN(2)]}
				return
			}
			r.Prepared, r.Port = true, 20000
			h.ledger.prepared[part{t.key, t.order.GetNodeRank()}] = true
		})
	case t.phase == wire.Phase_PHASE_START && h.now < h.lease:
		h.launch(t)
	}
	if proto.Size(r) > proto.Size(&wire.Report{Id: r.GetId()}) {
		h.mirror.Report(proto.CloneOf(r))
	}
}

func (h *host) launch(t *task) {
	h.ledger.start(h, t)
	t.running, t.lease = true, h.lease
	t.report.Tasks = []*wire.TaskReport{{Rank: t.order.GetNodeRank(), StartedNs: h.clock().UnixNano()}}
	cause := schedv1.Cause_CAUSE_UNSPECIFIED
	if h.chance(0.1) {
		cause = schedv1.Cause_CAUSE_EXIT
	}
	h.after(h.upTo([]time.Duration{grace / 10, grace, 4 * grace}[h.IntN(3)]), func() {
		if t.running && cause == 0 {
			h.ledger.succeeded[part{t.key, t.order.GetNodeRank()}] = true
		}
		h.end(t, cause)
	})
	var fence func()
	fence = func() {
		if t.running && h.now < t.lease {
			h.after(t.lease-h.now, fence)
		} else if t.running {
			h.note("fenced", h.name, t.key)
			h.end(t, schedv1.Cause_CAUSE_NODE_LOST)
		}
	}
	if t.order.GetSpec().GetFence() {
		fence()
	}
}

// end is the shim's, and so needs no agent.
func (h *host) end(t *task, cause schedv1.Cause) {
	if !t.running {
		return
	}
	t.running, t.exit = false, proto.CloneOf(t.report.GetTasks()[0])
	if t.exit.EndedNs = h.clock().UnixNano(); cause != 0 {
		t.exit.ExitCode, t.exit.Failure = 1, &schedv1.Failure{Cause: cause, ExitCode: 1}
	}
	h.inAgent(0, func() {})
}
