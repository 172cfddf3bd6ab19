package state

import (
	"github.com/sched/sched/internal/wire"
)

// IsCurrent reports whether a node that holds this version knows all that it should be doing.
func (v *View) IsCurrent(node string, held *wire.Version) bool {
	return held.GetEpoch() == v.header.GetEpoch() && held.GetIndex() >= v.changedAt[node]
}

// Assignments lists what the node should be doing, without the orders.
func (v *View) Assignments(node string) (assignments []*wire.Assignment) {
	for _, key := range v.bookings(node) {
		e, rank := v.elements.get(key), v.booked[node][key]
		a := active(e)
		assignment := &wire.Assignment{
			Id: attemptKey(e, a).ID(), Phase: a.GetPhase(), Reported: a.GetShares()[rank].GetReport() != nil,
		}
		if a.GetPhase() != wire.Phase_PHASE_PREPARE {
			assignment.Port = a.GetShares()[0].GetReport().GetPort()
		}
		for _, step := range a.GetSteps() {
			if step.GetOpen() != nil && int(step.GetOpen().GetRank()/ranksPerNode(v.jobs.get(key.job).GetSpec())) == rank {
				assignment.Steps = append(assignment.Steps, step)
			}
		}
		assignments = append(assignments, assignment)
	}
	return assignments
}

// Order gives what a node needs to run one of its assignments.
func (v *View) Order(node string, id wire.Key) *wire.Order {
	e, rank, ok := v.assigned(node, id)
	if !ok {
		return nil
	}
	j, shares := v.jobs.get(id.Job), active(e).GetShares()
	order := &wire.Order{
		Spec: j.GetSpec(), Owner: j.GetOwner(), ArrayIndex: arrayIndex(j, id.Position),
		NodeRank: uint32(rank), Devices: shares[rank].GetDevices(), Checkpoint: e.GetCheckpoint(),
		SharedCheckpoints: v.Settings().GetCheckpointDir(), AllowRoot: v.Settings().GetAllowRoot(),
		Qualified: qualifiedFor(v.nodes.get(node), j.GetSpec(), shares[rank].GetDevices()),
	}
	for _, share := range shares {
		order.Addresses = append(order.Addresses, share.GetAddress())
	}
	return order
}

// Runs reports whether the node has a part in the job now.
func (v *View) Runs(node string, job uint64) bool {
	for key := range v.booked[node] {
		if key.job == job {
			return true
		}
	}
	return false
}

// RunsRank reports whether a rank of the attempt is the node's, and is not released.
func (v *View) RunsRank(node string, id wire.Key, rank uint32) bool {
	_, nodeRank, ok := v.assigned(node, id)
	return ok && int(rank/ranksPerNode(v.jobs.get(id.Job).GetSpec())) == nodeRank
}
