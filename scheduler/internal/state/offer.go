package state

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const sparedByCap = "; it stays in service, as the cap on automatic drains is reached"

// hostSupplies gives the host's supplies, from discovery and from qualification.
func hostSupplies(n *statepb.Node) []*schedv1.Supply {
	return withMeasures(n.GetInventory().GetSupplies(), subjectOf(n, theHost))
}

func withMeasures(supplies []*schedv1.Supply, s *statepb.Subject) []*schedv1.Supply {
	supplies = slices.Clip(supplies)
	for _, m := range s.GetMeasures() {
		supplies = append(supplies, m.GetSupply())
	}
	return supplies
}

// offeredDevices gives a node's devices with what the cluster has learnt of them. The caller must not change them.
func (v *View) offeredDevices(n *statepb.Node) []*schedv1.Device {
	devices := slices.Clone(n.GetInventory().GetDevices())
	for i, d := range devices {
		s, ailment := subjectOf(n, d.GetId()), ailmentOf(n, d.GetId())
		if len(s.GetMeasures()) == 0 && s.GetSickness() == "" && qualifying(s) == "" && ailment == 0 {
			continue
		}
		d = proto.CloneOf(d)
		d.Supplies, d.Qualifying, d.Ailment = withMeasures(d.GetSupplies(), s), qualifying(s), ailment
		switch {
		case s.GetWithdrawn():
			d.Fault = sickness(n, s)
		case s.GetSickness() != "" && d.GetFault() == "":
			d.Avoided = sickness(n, s) + sparedByCap
		default:
			d.Avoided = v.slowness(n, s)
		}
		devices[i] = d
	}
	return devices
}

func ailmentOf(n *statepb.Node, device string) schedv1.Ailment {
	return n.GetInventory().GetQualifier().GetAilments()[device]
}

func sickness(n *statepb.Node, s *statepb.Subject) string {
	return fmt.Sprintf("%s (%s)", s.GetSickness(), recordName(n, s.GetSickRecord()))
}

// slowness words the first rate at which a device is well below its class, if there is one.
func (v *View) slowness(n *statepb.Node, s *statepb.Subject) string {
	for _, m := range s.GetMeasures() {
		r := rateOf(s, m)
		if class := v.census.rates[r.rateKey]; m.GetRate() && class != nil && isSlow(r.level, class.median) {
			return fmt.Sprintf("it is slow: its %s is %.0f%% of the median of %d like devices (%s)",
				r.supply, 100*float64(r.level)/float64(class.median), class.count, recordName(n, m.GetRecord()))
		}
	}
	return ""
}

func qualifying(s *statepb.Subject) string {
	return cmp.Or(s.GetDue().GetReason(), s.GetRunning().GetReason())
}

// inService reports whether the host or a device is neither withdrawn nor held for a qualification.
func inService(n *statepb.Node, device string) bool {
	s := subjectOf(n, device)
	return !s.GetWithdrawn() && !s.GetDue().GetHolds() && !s.GetRunning().GetHolds()
}

// describeHealth adds to a node's description what its inventory does not say.
func describeHealth(n *statepb.Node, out *schedv1.Node) {
	host := subjectOf(n, theHost)
	out.Supplies, out.Qualifying = hostSupplies(n), qualifying(host)
	if isSpared(host) {
		out.Warning = sickness(n, host) + sparedByCap
	}
	for _, s := range n.GetHealth().GetSubjects() {
		if s.GetMissing() {
			out.Missing = append(out.Missing, &schedv1.Device{
				Id: s.GetDevice(), Ailment: ailmentOf(n, s.GetDevice()), Fault: fmt.Sprintf("%s (%s)", vanished, recordName(n, lastRecord(s).GetNumber())),
			})
		}
	}
	switch {
	case out.GetState() != schedv1.NodeState_NODE_STATE_READY:
	case host.GetWithdrawn() && len(out.GetJobs()) > 0:
		out.State, out.Reason = schedv1.NodeState_NODE_STATE_DRAINING, sickness(n, host)
	case host.GetWithdrawn():
		out.State, out.Reason = schedv1.NodeState_NODE_STATE_DRAINED, sickness(n, host)
	case !inService(n, theHost):
		out.Reason = "being qualified: " + qualifying(host)
	}
}

// qualifiedFor lists the supplies from qualification that a node needs, to admit a job on these devices again.
func qualifiedFor(n *statepb.Node, spec *schedv1.JobSpec, devices []string) []*schedv1.Supply {
	supplies := withMeasures(nil, subjectOf(n, theHost))
	for _, id := range devices {
		supplies = withMeasures(supplies, subjectOf(n, id))
	}
	if len(supplies) == 0 {
		return nil
	}
	demands := slices.Concat(jobspec.Demands(spec)...)
	return slices.DeleteFunc(supplies, func(s *schedv1.Supply) bool {
		return !slices.ContainsFunc(demands, func(d contract.Demand) bool { return d.Name == s.GetName() })
	})
}
