// Package dispatch is the leader's end of the sync with the nodes. Their
// messages and the time go in; raft commands and desired states come out. It has
// no clock, lock or I/O, so the server and the simulation run the same code.
package dispatch

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	// What nodes say beyond this, while raft is busy, is dropped. They say it again.
	maxPendingBytes = 16 << 20
	expiredPerEntry = 1000
)

// Message is for one node.
type Message struct {
	Node    string
	Desired *wire.Desired
}

// Dispatcher serves one term of one leader.
type Dispatcher struct {
	nodes map[string]*contact
	watch

	pending      []*statepb.Command
	pendingBytes int
	beats        map[string]Beat
	replan       bool
	revisit      time.Time
}

// contact is what the leader knows of a node that is not worth replicating.
type contact struct {
	heard     time.Time
	condemned bool              // its loss is decided, and may not be committed yet
	ordered   map[wire.Key]bool // assignments whose order has been sent
	inventory *wire.Inventory   // the one that digest is of
	digest    []byte
}

// Beat is a heartbeat that waits for its answer.
type Beat struct {
	node string
	beat *wire.Beat
	held *wire.Version
}

// New starts a term. Every node gets a fresh grace period.
func New(now time.Time) *Dispatcher {
	return &Dispatcher{
		nodes: map[string]*contact{}, beats: map[string]Beat{}, replan: true,
		watch: watch{since: now, checked: now, silent: map[string]bool{}},
	}
}

// Greet asks every node for a heartbeat.
func Greet(v *state.View) (messages []Message) {
	for n := range v.Nodes() {
		messages = append(messages, Message{n.GetName(), &wire.Desired{Protocol: wire.Protocol, ReportNow: true}})
	}
	return messages
}

func (d *Dispatcher) contact(node string) *contact {
	if d.nodes[node] == nil {
		d.nodes[node] = &contact{}
	}
	return d.nodes[node]
}

// Hear takes a node's message. The error is for the operator: the node is told nothing.
func (d *Dispatcher) Hear(v *state.View, now time.Time, node string, s *wire.Status) ([]Message, error) {
	record := v.Node(node)
	if record.GetKey() == nil {
		return nil, nil
	}
	if s.GetProtocol() != wire.Protocol {
		return nil, fmt.Errorf("it speaks protocol %d, and this server %d; upgrade the older one", s.GetProtocol(), wire.Protocol)
	}
	c := d.contact(node)
	if c.condemned = c.condemned && !record.GetDown(); c.condemned {
		return nil, nil
	}
	if inventory := s.GetInventory(); inventory != nil && !proto.Equal(inventory, record.GetInventory()) {
		if err := checkInventory(inventory); err != nil {
			return nil, err
		}
		d.propose(&statepb.Command{Command: &statepb.Command_Inventory{Inventory: &statepb.NodeInventory{Node: node, Inventory: inventory}}})
	}
	c.heard = now
	if d.silent[node] {
		delete(d.silent, node)
		d.replan = true
	}
	for _, r := range s.GetReports() {
		if v.IsNews(node, r) {
			d.propose(&statepb.Command{Command: &statepb.Command_Report{Report: &statepb.NodeReport{Node: node, Report: r}}})
		}
	}
	// Only once it has killed what was moved elsewhere.
	if record.GetDown() && v.IsCurrent(node, s.GetHeld()) && !s.GetClearing() {
		d.propose(&statepb.Command{Command: &statepb.Command_NodeUp{NodeUp: node}})
	}
	if s.GetBeat() != nil {
		d.beats[node] = Beat{node, s.GetBeat(), s.GetHeld()}
	}
	if len(s.GetMissing()) == 0 {
		return nil, nil
	}
	for _, id := range s.GetMissing() {
		delete(c.ordered, id.Key())
	}
	return []Message{d.tell(v, node)}, nil
}

func (d *Dispatcher) propose(command *statepb.Command) {
	if d.pendingBytes < maxPendingBytes {
		d.pending, d.pendingBytes = append(d.pending, command), d.pendingBytes+proto.Size(command)
	}
}

// Silent names the nodes that get no new work, since they have missed their last heartbeats.
func (d *Dispatcher) Silent() map[string]bool { return maps.Clone(d.silent) }

// Busy reports whether Compose has work that does not wait for the time.
func (d *Dispatcher) Busy() bool { return len(d.pending) > 0 || d.replan }

// TakeBeats hands over the heartbeats heard so far. Answer them only after
// making sure of still being the leader: an answer is a promise, to a fenced
// task, that nobody will restart it for a grace period.
func (d *Dispatcher) TakeBeats() []Beat {
	beats := make([]Beat, 0, len(d.beats))
	for _, node := range slices.Sorted(maps.Keys(d.beats)) {
		beats = append(beats, d.beats[node])
	}
	clear(d.beats)
	return beats
}

// Answer renews the nodes' leases, and mends the desired state of those that are behind.
func (d *Dispatcher) Answer(v *state.View, beats []Beat) (messages []Message) {
	for _, b := range beats {
		var m Message
		switch {
		case v.Node(b.node).GetKey() == nil:
			continue
		case v.IsCurrent(b.node, b.held):
			m = Message{b.node, d.heading(v, b.node)}
			m.Desired.Version, m.Desired.Unchanged = b.held, true
		default:
			m = d.tell(v, b.node)
		}
		m.Desired.Answers = b.beat
		messages = append(messages, m)
	}
	return messages
}

// Compose gives the commands of the next entry, which end with the requested
// ones, and when to call again at the latest. Call Applied before the next call.
func (d *Dispatcher) Compose(v *state.View, now time.Time, requested []*statepb.Command) (commands []*statepb.Command, wake time.Time) {
	commands, d.pending, d.pendingBytes = d.pending, nil, 0
	if !now.Before(d.nextCheck) {
		commands = append(commands, d.check(v, now)...)
		if ids := v.Expirable(now, expiredPerEntry); len(ids) > 0 {
			commands = append(commands, &statepb.Command{Command: &statepb.Command_Expire{Expire: &statepb.Expire{Jobs: ids}}})
		}
	}
	var fresh []*statepb.Submit
	for _, command := range requested {
		if submit := command.GetSubmit(); submit != nil {
			fresh = append(fresh, submit)
		}
	}
	if d.replan || len(fresh) > 0 || !d.revisit.IsZero() && !now.Before(d.revisit) {
		plan := v.Plan(now, d.silent, fresh)
		commands, d.revisit, d.replan = append(commands, plan.Commands...), plan.Revisit, false
	}
	if wake = d.nextCheck; !d.revisit.IsZero() && d.revisit.Before(wake) {
		wake = d.revisit
	}
	return append(commands, requested...), wake
}

// Applied tells the nodes what an entry has changed. applied is nil if the entry's fate is unknown.
func (d *Dispatcher) Applied(v *state.View, applied *state.Applied) (messages []Message) {
	if applied == nil {
		d.replan = true
		return nil
	}
	d.replan = d.replan || applied.Replan
	for _, node := range applied.Nodes {
		if v.Node(node).GetKey() != nil {
			messages = append(messages, d.tell(v, node))
		}
	}
	return messages
}

func (d *Dispatcher) heading(v *state.View, node string) *wire.Desired {
	c := d.contact(node)
	if inventory := v.Node(node).GetInventory(); inventory != c.inventory {
		c.inventory, c.digest = inventory, inventory.Digest()
	}
	return &wire.Desired{Protocol: wire.Protocol, GraceNs: int64(v.Settings().GetNodeGrace().AsDuration()), InventoryDigest: c.digest}
}

// tell gives a node's whole desired state, with a page of the orders that it lacks.
func (d *Dispatcher) tell(v *state.View, node string) Message {
	desired, c := d.heading(v, node), d.contact(node)
	desired.Version, desired.Servers, desired.Assignments = v.Version(), v.Servers(), v.Assignments(node)
	desired.Care = v.Care(node)
	ordered, room := map[wire.Key]bool{}, wire.PageBytes
	for _, a := range desired.GetAssignments() {
		key := a.GetId().Key()
		if ordered[key] = c.ordered[key]; ordered[key] || a.GetReported() || a.GetPhase() == wire.Phase_PHASE_STOP || room <= 0 {
			continue
		}
		order := v.Order(node, key)
		if size := proto.Size(order); size <= room || room == wire.PageBytes {
			a.Order, ordered[key], room = order, true, room-size
		} else {
			room = 0
		}
	}
	c.ordered = ordered
	return Message{node, desired}
}
