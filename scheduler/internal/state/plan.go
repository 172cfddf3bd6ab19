package state

import (
	"math"
	"time"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	// sharesPerRound bounds a raft entry.
	sharesPerRound = 4096
	// Jobs that are not yet committed go by ids from here, behind all others.
	firstFreshID = math.MaxUint64 / 2
)

// consult gives one reader at a time the use of the cluster, whose questions work on shared caches.
func (v *View) consult() (done func()) {
	v.consulting.Lock()
	return v.consulting.Unlock
}

// Refuse says why the queue's limits or the known nodes could never allow the job, or returns nil.
func (v *View) Refuse(owner string, spec *schedv1.JobSpec) *schedv1.Refusal {
	defer v.consult()()
	return v.cluster.Refuse(spec.GetQueue(), place.ShapeOf(owner, spec))
}

// Matches lists the classes of node that could run the job.
func (v *View) Matches(owner string, spec *schedv1.JobSpec) []*schedv1.Match {
	defer v.consult()()
	return v.cluster.Matches(place.ShapeOf(owner, spec))
}

// Doubt names the classes of card that admit the job and meet none of its preferred alternatives, or returns nil.
func (v *View) Doubt(owner string, spec *schedv1.JobSpec) *schedv1.Refusal {
	if len(spec.GetPreferred()) == 0 {
		return nil
	}
	defer v.consult()()
	return v.cluster.Doubt(place.ShapeOf(owner, spec))
}

// Plan is one round of placement.
type Plan struct {
	Commands []*statepb.Command
	// Revisit is when to plan again though nothing has changed; zero if never.
	Revisit time.Time
}

// Plan decides what starts now, and what makes way. The fresh submits are about to be
// committed: they take their places in the queue, and get their placements filled in.
func (v *View) Plan(now time.Time, silent map[string]bool, fresh []*statepb.Submit) Plan {
	defer v.consult()()
	round := place.Round{Now: now, Silent: silent, Limit: sharesPerRound}
	for i, s := range fresh {
		spec := s.GetSpec()
		record := &statepb.Job{Id: firstFreshID + uint64(i), Spec: spec, Held: spec.GetHold(), WaitsFor: spec.GetAfter()}
		j := place.JobOf(record.GetId(), spec, v.demand.shapeOf(s.GetOwner(), spec).shape, now)
		j.Elements, j.Typical, round.Fresh = v.startable(record), v.cluster.TypicalRun(), append(round.Fresh, j)
	}
	outcome := v.cluster.Plan(round)
	plan := Plan{Revisit: outcome.Revisit}
	for _, decided := range outcome.Placements {
		p := &statepb.Placement{Position: decided.Position}
		for _, share := range decided.Shares {
			p.Shares = append(p.Shares, &statepb.Share{Node: share.Node, Devices: share.Devices})
		}
		if decided.Job >= firstFreshID {
			submit := fresh[decided.Job-firstFreshID]
			submit.Placements = append(submit.Placements, p)
			continue
		}
		p.Job = decided.Job
		plan.Commands = append(plan.Commands, &statepb.Command{Command: &statepb.Command_Place{Place: p}})
	}
	for _, decided := range outcome.Evictions {
		eviction := &statepb.Eviction{Job: decided.For, Reclaim: decided.Reclaim}
		if decided.Maintenance != nil {
			eviction.Maintenance = decided.Maintenance.Name
		}
		for _, victim := range decided.Victims {
			e := v.elements.get(elementKey{victim.Job, victim.Position})
			eviction.Victims = append(eviction.Victims, attemptKey(e, active(e)).ID())
		}
		plan.Commands = append(plan.Commands, &statepb.Command{Command: &statepb.Command_Evict{Evict: eviction}})
	}
	return plan
}
