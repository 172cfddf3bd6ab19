package state

import (
	"bytes"
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

func (t *transition) joinNode(name string, key []byte) error {
	if known := t.nodes.get(name); known != nil {
		if bytes.Equal(known.GetKey(), key) {
			return nil
		}
		return refuse(ErrConflict, "the name %s belongs to another node; choose one with --name, or free it with sched node remove %s", name, name)
	}
	t.nodes.put(name, &statepb.Node{Name: name, Key: key, JoinedAt: t.now})
	t.touchNode(name)
	t.record("node %s: joined", name)
	return nil
}

// changeNode edits a node's record, if there is one, and what follows from it.
func (t *transition) changeNode(name string, change func(*statepb.Node)) {
	if n := t.nodes.edit(name); n != nil {
		change(n)
		t.rebuildHost(n)
		t.touchNode(name)
		t.replan = true
	}
}

func (t *transition) setInventory(name string, inventory *wire.Inventory) {
	t.changeHealth(name, func(c *chart) { c.takeInventory(inventory) })
}

func (t *transition) nodeUp(name string) {
	t.changeNode(name, func(n *statepb.Node) { n.Down = false })
}

func (t *transition) nodeDown(name string) {
	t.changeNode(name, func(n *statepb.Node) { n.Down = true })
	for _, key := range t.bookings(name) {
		e := t.elements.get(key)
		t.report(name, &wire.Report{Id: attemptKey(e, active(e)).ID(), Released: true, Failure: &schedv1.Failure{
			Cause: schedv1.Cause_CAUSE_NODE_LOST, Message: "node " + name + " fell silent",
		}})
	}
	if n := t.nodes.get(name); n != nil && n.GetKey() == nil {
		t.forgetNode(name)
	}
}

func (t *transition) drain(req *schedv1.DrainNodeRequest) error {
	if t.nodes.get(req.GetName()).GetKey() == nil {
		return noNode(req.GetName())
	}
	if !req.GetDrain() {
		if err := t.resume(req.GetName(), req.GetDevices()); err != nil || len(req.GetDevices()) > 0 {
			return err
		}
	}
	reason, action := "", "resumed"
	if req.GetDrain() {
		reason, action = cmp.Or(req.GetReason(), "drained by "+t.actor), "drained"
	}
	t.changeNode(req.GetName(), func(n *statepb.Node) { n.Drain = reason })
	t.record("node %s: %s", req.GetName(), action)
	return nil
}

const maxLabels = 64

// label replaces the node's map of labels, since readers may keep it.
func (t *transition) label(req *schedv1.LabelNodeRequest) error {
	known, labels := t.nodes.get(req.GetName()), map[string]string{}
	if known.GetKey() == nil {
		return noNode(req.GetName())
	}
	maps.Copy(labels, known.GetLabels())
	maps.Copy(labels, req.GetLabels())
	if maps.DeleteFunc(labels, func(_, value string) bool { return value == "" }); len(labels) > maxLabels {
		return refuse(ErrLimit, "node %s would have %d labels, and the limit is %d", req.GetName(), len(labels), maxLabels)
	}
	t.changeNode(req.GetName(), func(n *statepb.Node) { n.Labels = labels })
	t.record("node %s: labelled", req.GetName())
	return nil
}

// removeNode takes a node's key away at once. One with work stays listed until
// it is lost, since its fenced tasks may run until then.
func (t *transition) removeNode(name string) error {
	if t.nodes.get(name) == nil {
		return noNode(name)
	}
	t.changeNode(name, func(n *statepb.Node) { n.Key, n.Drain = nil, "removed" })
	if len(t.booked[name]) == 0 {
		t.forgetNode(name)
	}
	t.record("node %s: removed", name)
	return nil
}

func (t *transition) forgetNode(name string) {
	t.nodes.remove(name)
	t.census.drop(name)
	t.compareRates()
	delete(t.changedAt, name)
	t.cluster.RemoveNode(name)
}

func noNode(name string) error {
	return refuse(ErrNotFound, "there is no node %q; sched nodes lists them", name)
}

// rebuildHost makes what placement sees of a node.
func (v *View) rebuildHost(n *statepb.Node) {
	inventory := n.GetInventory()
	if inventory == nil {
		return
	}
	h := v.classes.Node(&schedv1.Node{
		Name: n.GetName(), Labels: n.GetLabels(), Supplies: hostSupplies(n), Devices: v.offeredDevices(n),
		CpuMilli: inventory.GetCpuMilli(), MemoryBytes: inventory.GetMemoryBytes(), Users: inventory.GetUsers(),
	})
	h.Ready = !n.GetDown() && n.GetDrain() == "" && inService(n, theHost)
	for i, d := range h.Devices {
		h.Devices[i].Faulty = d.Faulty || !inService(n, d.ID)
	}
	v.cluster.SetNode(h)
}

func (v *View) noteBooking(node string, key elementKey, rank int) {
	if v.booked[node] == nil {
		v.booked[node] = map[elementKey]int{}
	}
	v.booked[node][key] = rank
}

// bookings lists the elements that hold a share of the node, oldest job first.
func (v *View) bookings(node string) []elementKey {
	return slices.SortedFunc(maps.Keys(v.booked[node]), elementKey.compare)
}

// Node gives a node's record, or nil. One without a key has been removed.
func (v *View) Node(name string) *statepb.Node { return v.nodes.get(name) }

// Nodes yields the records by name.
func (v *View) Nodes() iter.Seq[*statepb.Node] { return v.nodes.all() }

// NoLossBefore is until when leases from an earlier grace period may last.
func (v *View) NoLossBefore() time.Time { return timeOf(v.header.GetNoLossBefore()) }

// DescribeNode gives one node as users see it.
func (v *View) DescribeNode(name string) (*schedv1.Node, error) {
	n := v.nodes.get(name)
	if n == nil {
		return nil, noNode(name)
	}
	return v.describeNode(n), nil
}

// DescribeNodes yields the nodes from a name on, as users see them.
func (v *View) DescribeNodes(first string) iter.Seq[*schedv1.Node] {
	return func(yield func(*schedv1.Node) bool) {
		for n := range v.nodes.from(first) {
			if !yield(v.describeNode(n)) {
				return
			}
		}
	}
}

func (v *View) describeNode(n *statepb.Node) *schedv1.Node {
	inventory := n.GetInventory()
	out := &schedv1.Node{
		Name: n.GetName(), State: schedv1.NodeState_NODE_STATE_READY, Reason: n.GetDrain(), JoinedAt: stamp(n.GetJoinedAt()),
		Address: inventory.GetAddress(), Supplies: inventory.GetSupplies(), Unenforced: inventory.GetUnenforced(),
		CpuMilli: inventory.GetCpuMilli(), MemoryBytes: inventory.GetMemoryBytes(), Users: inventory.GetUsers(), Labels: n.GetLabels(),
	}
	for _, key := range v.bookings(n.GetName()) {
		out.Jobs = append(out.Jobs, key.job)
	}
	out.Jobs = slices.Compact(out.Jobs)
	defer v.consult()()
	if h := v.cluster.Node(n.GetName()); h != nil {
		out.UsedCpuMilli, out.UsedMemoryBytes = uint32(h.CPUMilli-h.Free().CPUMilli), uint64(h.Memory-h.Free().Memory)
		for i, d := range v.offeredDevices(n) {
			d = proto.CloneOf(d)
			d.UsedMilli = uint32(place.WholeCard - h.Free().Cards[i])
			out.Devices = append(out.Devices, d)
		}
	}
	switch {
	case inventory == nil:
		out.State, out.Reason = schedv1.NodeState_NODE_STATE_DOWN, "its agent has not reported yet"
	case n.GetDown():
		out.State, out.Reason = schedv1.NodeState_NODE_STATE_DOWN, "its agent has fallen silent"
	case n.GetDrain() != "" && len(out.GetJobs()) > 0:
		out.State = schedv1.NodeState_NODE_STATE_DRAINING
	case n.GetDrain() != "":
		out.State = schedv1.NodeState_NODE_STATE_DRAINED
	}
	describeHealth(n, out)
	return out
}
