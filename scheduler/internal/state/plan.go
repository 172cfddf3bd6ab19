package state

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	// sharesPerRound bounds a raft entry.
	sharesPerRound = 4096
	// Jobs that are not yet committed go by ids from here, behind all others.
	firstFreshID = math.MaxUint64 / 2
	// What a job books that does not say.
	defaultCPUMilli = 1000
)

// Refuse says why no known node could ever run the job, or returns nil.
func (v *View) Refuse(owner string, spec *schedv1.JobSpec) *schedv1.Refusal {
	return place.Refuse(v.hosts, shapeOf(owner, spec))
}

// Matches lists the classes of node that could run the job.
func (v *View) Matches(owner string, spec *schedv1.JobSpec) []*schedv1.Match {
	return place.Matches(v.hosts, shapeOf(owner, spec))
}

// Plan is one round of placement.
type Plan struct {
	Commands []*statepb.Command
	// Revisit is when to plan again though nothing has changed; zero if never.
	Revisit time.Time
}

// Plan decides what starts now. The fresh submits are about to be committed:
// they take their places in the queue, and get their placements filled in.
func (v *View) Plan(policy place.Policy, now time.Time, silent map[string]bool, fresh []*statepb.Submit) Plan {
	if v.queue.Len()+len(fresh) == 0 {
		return Plan{}
	}
	outcome := policy.Place(place.Round{Now: now, Nodes: v.hosts, Silent: silent, Queue: v.waiting(fresh), Limit: sharesPerRound})
	plan, shares := Plan{Revisit: outcome.Revisit}, 0
	for _, decided := range outcome.Placements {
		p := &statepb.Placement{Position: decided.Position}
		for _, share := range decided.Shares {
			p.Shares = append(p.Shares, &statepb.Share{Node: share.Node, Devices: share.Devices})
		}
		if shares += len(p.GetShares()); shares >= sharesPerRound {
			plan.Revisit = now
		}
		if decided.Job >= firstFreshID {
			submit := fresh[decided.Job-firstFreshID]
			submit.Placements = append(submit.Placements, p)
			continue
		}
		p.Job = decided.Job
		plan.Commands = append(plan.Commands, &statepb.Command{Command: &statepb.Command_Place{Place: p}})
	}
	return plan
}

// waiting merges the fresh submits into the queue.
func (v *View) waiting(fresh []*statepb.Submit) iter.Seq[place.Waiting] {
	var extra []place.Waiting
	freshShapes := map[string]*place.Shape{}
	for i, s := range fresh {
		spec := s.GetSpec()
		j := &statepb.Job{Id: firstFreshID + uint64(i), Spec: spec, Held: spec.GetHold(), WaitsFor: spec.GetAfter()}
		traits := traitsOf(s.GetOwner(), spec)
		if known := v.shapes.byTraits[traits]; known != nil {
			freshShapes[traits] = known.shape
		} else if freshShapes[traits] == nil {
			freshShapes[traits] = shapeOf(s.GetOwner(), spec)
		}
		extra = append(extra, place.Waiting{Job: j.GetId(), Priority: spec.GetPriority(), Shape: freshShapes[traits], Elements: v.startable(j)})
	}
	slices.SortStableFunc(extra, func(a, b place.Waiting) int { return cmp.Compare(b.Priority, a.Priority) })
	return func(yield func(place.Waiting) bool) {
		rest := extra
		for key := range v.queue.all() {
			for ; len(rest) > 0 && rest[0].Priority > key.priority; rest = rest[1:] {
				if !yield(rest[0]) {
					return
				}
			}
			elements := func(yield func(place.Element) bool) { v.startable(v.jobs.get(key.job))(yield) }
			if !yield(place.Waiting{Job: key.job, Priority: key.priority, Shape: v.shapes.of(key.job), Elements: elements}) {
				return
			}
		}
		slices.Values(rest)(yield)
	}
}

func shapeOf(owner string, spec *schedv1.JobSpec) *place.Shape {
	milli := int64(spec.GetGpuMilli())
	return &place.Shape{
		Owner: owner, Alternatives: jobspec.Demands(spec), AllowModelled: spec.GetAllowModelled(),
		MinNodes: int(spec.GetMinNodes()), MaxNodes: int(spec.GetNodes()),
		Cards: int((milli + place.WholeCard - 1) / place.WholeCard), CardMilli: min(milli, place.WholeCard),
		CPUMilli: int64(cmp.Or(spec.GetCpuMilli(), defaultCPUMilli)), Memory: int64(spec.GetMemoryBytes()),
	}
}

// traitsOf is equal for jobs whose shapes are.
func traitsOf(owner string, spec *schedv1.JobSpec) string {
	encoded, _ := proto.Marshal(&schedv1.JobSpec{ // its text has been through a decoder, so it is UTF-8
		Name: owner, Backend: spec.GetBackend(), Image: spec.GetImage(), AllowModelled: spec.GetAllowModelled(),
		Alternatives: spec.GetAlternatives(), Demands: spec.GetDemands(), Nodes: spec.GetNodes(), MinNodes: spec.GetMinNodes(),
		GpuMilli: spec.GetGpuMilli(), CpuMilli: spec.GetCpuMilli(), MemoryBytes: spec.GetMemoryBytes(),
	})
	return string(encoded)
}

// shapes gives like jobs one shape, so that a round turns them all down at once.
type shapes struct {
	byJob    map[uint64]*sharedShape
	byTraits map[string]*sharedShape
}

type sharedShape struct {
	shape  *place.Shape
	traits string
	jobs   int
}

func (s shapes) of(job uint64) *place.Shape { return s.byJob[job].shape }

func (s shapes) add(j *statepb.Job) {
	traits := traitsOf(j.GetOwner(), j.GetSpec())
	if s.byTraits[traits] == nil {
		s.byTraits[traits] = &sharedShape{shape: shapeOf(j.GetOwner(), j.GetSpec()), traits: traits}
	}
	s.byJob[j.GetId()] = s.byTraits[traits]
	s.byTraits[traits].jobs++
}

func (s shapes) drop(job uint64) {
	shared := s.byJob[job]
	delete(s.byJob, job)
	if shared.jobs--; shared.jobs == 0 {
		delete(s.byTraits, shared.traits)
	}
}
