package state

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
)

const maxWindows = 256

// Maintenance lists the windows that have not ended, by name.
func (v *View) Maintenance(now time.Time) []*schedv1.Maintenance {
	return slices.DeleteFunc(slices.Clone(v.header.GetMaintenance()), func(m *schedv1.Maintenance) bool { return !m.GetUntil().AsTime().After(now) })
}

// Resolve gives a window with the names of the nodes that its choices match, and the jobs there that may outlast its start.
func (v *View) Resolve(window *schedv1.Maintenance, selection jobspec.Selection) (*schedv1.Maintenance, []uint64) {
	defer v.consult()()
	window = proto.CloneOf(window)
	window.Nodes = nil
	for n := range v.nodes.all() {
		hasModel := slices.ContainsFunc(n.GetInventory().GetDevices(), func(d *schedv1.Device) bool { return selection.AllowsModel(d.GetModel()) })
		if selection.AllowsNode(n.GetName(), n.GetLabels()) && (hasModel || selection.AllowsModel("")) {
			window.Nodes = append(window.Nodes, n.GetName())
		}
	}
	return window, v.cluster.Outlasting(window.GetNodes(), window.GetFrom().AsTime())
}

func (t *transition) setMaintenance(window *schedv1.Maintenance) error {
	windows := withNamed(t.Maintenance(timeOf(t.now)), window)
	if len(windows) > maxWindows {
		return refuse(ErrLimit, "the cluster has %d maintenance windows, which is the limit", maxWindows)
	}
	t.header.Maintenance, t.replan = windows, true
	t.noteMaintenance()
	t.record("maintenance %s: set from %s until %s", window.GetName(),
		window.GetFrom().AsTime().Format(time.RFC3339), window.GetUntil().AsTime().Format(time.RFC3339))
	return nil
}

func (t *transition) removeMaintenance(name string) error {
	if _, found := findNamed(t.header.GetMaintenance(), name); !found {
		return refuse(ErrNotFound, "there is no maintenance %q; sched maintenance list shows them", name)
	}
	t.header.Maintenance, t.replan = withoutNamed(t.header.GetMaintenance(), name), true
	t.noteMaintenance()
	t.record("maintenance %s: removed", name)
	return nil
}

func (v *View) noteMaintenance() {
	var windows []*place.Maintenance
	for _, m := range v.header.GetMaintenance() {
		windows = append(windows, &place.Maintenance{Name: m.GetName(), Nodes: m.GetNodes(), From: m.GetFrom().AsTime(), Until: m.GetUntil().AsTime()})
	}
	v.cluster.SetMaintenance(windows)
}
