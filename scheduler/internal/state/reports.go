package state

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// IsNews reports whether a node's report would change the state.
func (v *View) IsNews(node string, r *wire.Report) bool {
	merged, _ := v.merge(node, r)
	return merged != nil
}

// assigned finds the node's rank in an attempt in which it still has a part.
func (v *View) assigned(node string, id wire.Key) (e *statepb.Element, rank int, ok bool) {
	key := elementKey{id.Job, id.Position}
	if rank, ok = v.booked[node][key]; !ok {
		return nil, 0, false
	}
	e = v.elements.get(key)
	return e, rank, attemptKey(e, active(e)) == id
}

// merge adds a report to what is known, so that order and repeats do not
// matter. It returns nil if nothing is new. A node speaks for its own ranks only.
func (v *View) merge(node string, r *wire.Report) (merged *wire.Report, rank int) {
	e, rank, ok := v.assigned(node, r.GetId().Key())
	if !ok {
		return nil, 0
	}
	a := active(e)
	known := a.GetShares()[rank].GetReport()
	merged = &wire.Report{
		Prepared: known.GetPrepared() || r.GetPrepared(),
		Released: r.GetReleased(),
		Port:     cmp.Or(known.GetPort(), r.GetPort()),
		Failure:  cmp.Or(known.GetFailure(), r.GetFailure()),
		Outputs:  cmp.Or(known.GetOutputs(), r.GetOutputs()),
		Drain:    cmp.Or(known.GetDrain(), r.GetDrain()),
		Silence:  r.GetSilence(),
		Tasks:    slices.Clone(known.GetTasks()),

		Checkpoint: known.GetCheckpoint(), CheckpointNs: known.GetCheckpointNs(),
	}
	if rank == 0 && r.GetCheckpoint() != nil && r.GetCheckpointNs() > known.GetCheckpointNs() {
		merged.Checkpoint, merged.CheckpointNs = r.GetCheckpoint(), r.GetCheckpointNs()
	}
	perNode := ranksPerNode(v.jobs.get(e.GetJob()).GetSpec())
	for _, task := range r.GetTasks() {
		if int(task.GetRank()/perNode) != rank || int(task.GetStep()) > len(a.GetSteps()) {
			continue
		}
		switch i, found := slices.BinarySearchFunc(merged.Tasks, task, compareTasks); {
		case !found:
			merged.Tasks = slices.Insert(merged.Tasks, i, task)
		case progress(task) > progress(merged.Tasks[i]):
			merged.Tasks[i] = task
		}
	}
	if known != nil && proto.Equal(known, merged) {
		return nil, 0
	}
	return merged, rank
}

func compareTasks(a, b *wire.TaskReport) int {
	return cmp.Or(cmp.Compare(a.GetStep(), b.GetStep()), cmp.Compare(a.GetRank(), b.GetRank()))
}

// progress grows as a task starts, ends, and has its result collected.
func progress(task *wire.TaskReport) (steps int) {
	for _, reached := range []bool{task.GetStartedNs() != 0, task.GetEndedNs() != 0, task.GetFailure() != nil} {
		if reached {
			steps++
		}
	}
	return steps + len(task.GetEvidence())
}

// weight orders causes by how much they explain. When a node dies its peers
// fail first, and when one rank is out of time or memory the others follow.
func weight(f *schedv1.Failure) int {
	return slices.Index([]schedv1.Cause{
		schedv1.Cause_CAUSE_EXIT, schedv1.Cause_CAUSE_NO_OUTPUT, schedv1.Cause_CAUSE_TIME_LIMIT, schedv1.Cause_CAUSE_OUT_OF_MEMORY,
		schedv1.Cause_CAUSE_NODE_UNFIT, schedv1.Cause_CAUSE_SETUP, schedv1.Cause_CAUSE_NODE_LOST,
	}, f.GetCause())
}

// diagnose says what went wrong first in the active attempt, or returns nil.
func diagnose(spec *schedv1.JobSpec, e *statepb.Element) *schedv1.Failure {
	if e.GetCancellation() != nil {
		return e.GetCancellation()
	}
	a := active(e)
	if a.GetFailure().GetCause() == schedv1.Cause_CAUSE_PREEMPTED {
		return a.GetFailure() // however its tasks take the stop
	}
	var first *schedv1.Failure
	var firstNode string
	var firstAt int64
	consider := func(f *schedv1.Failure, node string, at int64) {
		if f != nil && (first == nil || cmp.Or(cmp.Compare(weight(first), weight(f)), cmp.Compare(at, firstAt)) < 0) {
			first, firstNode, firstAt = f, node, at
		}
	}
	if a.GetFailure().GetCause() == schedv1.Cause_CAUSE_NO_OUTPUT {
		consider(a.GetFailure(), a.GetFailure().GetNode(), 0)
	}
	for _, share := range a.GetShares() {
		r, taskFailed := share.GetReport(), false
		for _, task := range r.GetTasks() {
			if task.GetStep() == 0 && task.GetFailure() != nil {
				consider(task.GetFailure(), share.GetNode(), task.GetEndedNs())
				taskFailed = true
			}
		}
		// Outputs that a failed task never wrote are no news.
		if !taskFailed || r.GetFailure().GetCause() != schedv1.Cause_CAUSE_SETUP {
			consider(r.GetFailure(), share.GetNode(), 0)
		}
	}
	if first == nil {
		return cmp.Or(unfinished(spec, a), hung(spec, a))
	}
	first = proto.CloneOf(first)
	first.Node = firstNode
	return first
}

// unfinished keeps a node that gave up without a reason from passing for a success.
func unfinished(spec *schedv1.JobSpec, a *statepb.Attempt) *schedv1.Failure {
	perNode := ranksPerNode(spec)
	for nodeRank, share := range a.GetShares() {
		for local := range perNode {
			if r := share.GetReport(); r.GetReleased() && taskOf(r, 0, uint32(nodeRank)*perNode+local).GetEndedNs() == 0 {
				return &schedv1.Failure{Cause: schedv1.Cause_CAUSE_NODE_LOST, Node: share.GetNode(), Message: "node " + share.GetNode() + " gave the attempt up"}
			}
		}
	}
	return nil
}

// hung names the rank that fell silent first, once every node that still runs is silent.
func hung(spec *schedv1.JobSpec, a *statepb.Attempt) *schedv1.Failure {
	var silences []*wire.Silence
	nodes := map[*wire.Silence]string{}
	for _, share := range a.GetShares() {
		switch r := share.GetReport(); {
		case r.GetReleased():
		case r.GetSilence() == nil:
			return nil
		default:
			silences, nodes[r.GetSilence()] = append(silences, r.GetSilence()), share.GetNode()
		}
	}
	first := wire.FirstSilence(silences)
	if first == nil || spec.GetNoOutput() == nil {
		return nil
	}
	blame := "fell silent first"
	if first.GetSinceNs() == 0 {
		blame = "never has"
	}
	return &schedv1.Failure{
		Cause: schedv1.Cause_CAUSE_NO_OUTPUT, Node: nodes[first], Rank: new(first.GetRank()),
		Message: "no rank has written anything for " + spec.GetNoOutput().AsDuration().String() + ", and this one " + blame,
	}
}
