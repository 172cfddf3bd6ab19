package state

import (
	"bytes"
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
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
	if i, found := t.hostIndex(name); found {
		t.hosts = slices.Delete(t.hosts, i, i+1)
	}
}

func noNode(name string) error {
	return refuse(ErrNotFound, "there is no node %q; sched nodes lists them", name)
}

func (v *View) hostIndex(name string) (int, bool) {
	return slices.BinarySearchFunc(v.hosts, name, func(h *place.Node, name string) int { return strings.Compare(h.Name, name) })
}

func (v *View) host(name string) *place.Node {
	if i, found := v.hostIndex(name); found {
		return v.hosts[i]
	}
	return nil
}

// rebuildHost makes what placement sees of a node, with its bookings.
func (v *View) rebuildHost(n *statepb.Node) {
	inventory := n.GetInventory()
	if inventory == nil {
		return
	}
	cpus, memory := int64(inventory.GetCpuMilli()), int64(inventory.GetMemoryBytes())
	h := &place.Node{
		Name: n.GetName(), Ready: !n.GetDown() && n.GetDrain() == "" && inService(n, theHost), Supplies: schedv1.ToSupplies(hostSupplies(n)),
		CPUMilli: cpus, FreeCPUMilli: cpus, Memory: memory, FreeMemory: memory,
	}
	h.Class = v.classes.Of("", false, inventory.GetUsers(), h.Supplies)
	for _, d := range v.offeredDevices(n) {
		supplies := append(schedv1.ToSupplies(d.GetSupplies()), h.Supplies...)
		h.Devices = append(h.Devices, place.Device{
			ID: d.GetId(), Supplies: supplies, Faulty: d.GetFault() != "" || !inService(n, d.GetId()), FreeMilli: place.WholeCard,
			Class: v.classes.Of(d.GetModel(), d.GetModelled(), inventory.GetUsers(), supplies),
		})
	}
	for key, rank := range v.booked[h.Name] {
		h.Book(v.shapes.of(key.job), active(v.elements.get(key)).GetShares()[rank].GetDevices())
	}
	if i, found := v.hostIndex(h.Name); found {
		v.hosts[i] = h
	} else {
		v.hosts = slices.Insert(v.hosts, i, h)
	}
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
		CpuMilli: inventory.GetCpuMilli(), MemoryBytes: inventory.GetMemoryBytes(), Users: inventory.GetUsers(),
	}
	for _, key := range v.bookings(n.GetName()) {
		out.Jobs = append(out.Jobs, key.job)
	}
	out.Jobs = slices.Compact(out.Jobs)
	if h := v.host(n.GetName()); h != nil {
		out.UsedCpuMilli, out.UsedMemoryBytes = uint32(h.CPUMilli-h.FreeCPUMilli), uint64(h.Memory-h.FreeMemory)
		for i, d := range v.offeredDevices(n) {
			d = proto.CloneOf(d)
			d.UsedMilli = uint32(place.WholeCard - h.Devices[i].FreeMilli)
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
