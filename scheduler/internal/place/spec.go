package place

import (
	"cmp"
	"slices"
	"time"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// What a job books that does not say.
const defaultCPUMilli = 1000

// ShapeOf gives what a completed spec needs.
func ShapeOf(owner string, spec *schedv1.JobSpec) *Shape {
	milli := int64(spec.GetGpuMilli())
	selection, _ := jobspec.ParseSelection(spec.GetSelect(), spec.GetExclude()) // checked when it was completed
	s := &Shape{
		Owner: owner, Alternatives: jobspec.Demands(spec), Preferred: preferencesOf(spec.GetPreferred()),
		AllowModelled: spec.GetAllowModelled(), MinNodes: int(spec.GetMinNodes()), MaxNodes: int(spec.GetNodes()),
		Selection: selection, Mixed: spec.GetMixed(), Same: spec.GetSame(), Near: spec.GetNear(),
		Cards: int((milli + WholeCard - 1) / WholeCard), CardMilli: min(milli, WholeCard),
		CPUMilli: int64(cmp.Or(spec.GetCpuMilli(), defaultCPUMilli)), Memory: int64(spec.GetMemoryBytes()),
	}
	if ranked := preferencesOf(spec.GetAlternatives()); len(ranked) > 0 && ranked[0].Rank != ranked[len(ranked)-1].Rank {
		s.Ranked = ranked
	}
	return s
}

// ShapeFields copies all that ShapeOf reads of a spec.
func ShapeFields(s *schedv1.JobSpec) *schedv1.JobSpec {
	return &schedv1.JobSpec{
		Backend: s.GetBackend(), Image: s.GetImage(), AllowModelled: s.GetAllowModelled(),
		Alternatives: s.GetAlternatives(), Preferred: s.GetPreferred(), Demands: s.GetDemands(),
		Nodes: s.GetNodes(), MinNodes: s.GetMinNodes(), GpuMilli: s.GetGpuMilli(), CpuMilli: s.GetCpuMilli(), MemoryBytes: s.GetMemoryBytes(),
		Select: s.GetSelect(), Exclude: s.GetExclude(), Mixed: s.GetMixed(), Same: s.GetSame(), Near: s.GetNear(),
	}
}

func preferencesOf(alternatives []*schedv1.Alternative) (preferences []Preference) {
	for _, a := range alternatives {
		preferences = append(preferences, Preference{a.GetRank(), schedv1.ToDemands(a.GetDemands())})
	}
	slices.SortStableFunc(preferences, func(a, b Preference) int { return cmp.Compare(a.Rank, b.Rank) })
	return preferences
}

// JobOf gives a job, as yet without its Elements.
func JobOf(id uint64, spec *schedv1.JobSpec, shape *Shape, submitted time.Time) *Job {
	return &Job{
		ID: id, Queue: spec.GetQueue(), Priority: spec.GetPriority(), Shape: shape, Submitted: submitted,
		Limit: spec.GetTimeLimit().AsDuration(), Grace: spec.GetGrace().AsDuration(), NoRestart: spec.GetNoRestart() || spec.GetInteractive(),
	}
}

// JobFields copies all that JobOf and ShapeOf read of a spec.
func JobFields(s *schedv1.JobSpec) *schedv1.JobSpec {
	fields := ShapeFields(s)
	fields.Queue, fields.Priority, fields.TimeLimit, fields.Grace = s.GetQueue(), s.GetPriority(), s.GetTimeLimit(), s.GetGrace()
	fields.NoRestart, fields.Interactive = s.GetNoRestart(), s.GetInteractive()
	return fields
}

// QueueOf gives what placement needs of a queue's settings; nil has the defaults.
func QueueOf(q *schedv1.Queue) Queue {
	settings := Queue{Priority: q.GetPriority(), Quota: int64(q.GetQuotaMilli()), Preempt: q.GetPreempt(), MinRun: DefaultMinRun}
	if q.GetMinRun() != nil {
		settings.MinRun = q.GetMinRun().AsDuration()
	}
	if q != nil && q.LimitMilli != nil {
		settings.Limit = new(int64(q.GetLimitMilli()))
	}
	if q != nil && q.UserLimitMilli != nil {
		settings.UserLimit = new(int64(q.GetUserLimitMilli()))
	}
	return settings
}

// Node makes what placement sees of a node, which is not yet ready.
func (cs Classes) Node(host *schedv1.Node) *Node {
	n := &Node{
		Name: host.GetName(), Labels: host.GetLabels(), Supplies: schedv1.ToSupplies(host.GetSupplies()),
		CPUMilli: int64(host.GetCpuMilli()), Memory: int64(host.GetMemoryBytes()),
	}
	n.Class = cs.Of("", false, host.GetUsers(), n.Supplies)
	for _, d := range host.GetDevices() {
		device := Device{
			ID: d.GetId(), Supplies: append(schedv1.ToSupplies(d.GetSupplies()), n.Supplies...),
			Faulty: d.GetFault() != "", Slow: d.GetAvoided() != "",
		}
		device.Class = cs.Of(d.GetModel(), d.GetModelled(), host.GetUsers(), device.Supplies)
		for _, link := range d.GetLinks() {
			put(&device.Links, link.GetPeer(), link.GetStrength())
		}
		n.Devices = append(n.Devices, device)
	}
	return n
}
