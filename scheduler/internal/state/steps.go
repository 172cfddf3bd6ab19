package state

import (
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// Steps travel in every desired state of their node, and stay in its reports.
const (
	maxLiveSteps = 16
	maxSteps     = 1000
)

// Step names a command that exec added to an attempt.
type Step struct {
	Attempt wire.Key
	Number  uint32
	Node    string
}

func (t *transition) addStep(open *schedv1.ExecOpen) (Step, error) {
	j, position, err := t.find(open.GetJob())
	if err != nil {
		return Step{}, err
	}
	name, key := jobspec.FormatRef(open.GetJob()), elementKey{j.GetId(), position}
	if isArray(j) && open.GetJob().ArrayIndex == nil {
		return Step{}, refuse(ErrConflict, "job %s is an array; name one of its elements, such as %s_%d", name, name, *arrayIndex(j, 0))
	}
	e := t.elements.edit(key)
	a, perNode := active(e), ranksPerNode(j.GetSpec())
	nodeRank, live := int(open.GetRank()/perNode), 0
	for _, step := range a.GetSteps() {
		if step.GetOpen() != nil {
			live++
		}
	}
	switch {
	case a.GetPhase() != wire.Phase_PHASE_START:
		return Step{}, refuse(ErrConflict, "job %s is not running", name)
	case nodeRank >= len(a.GetShares()):
		return Step{}, refuse(ErrNotFound, "job %s has no rank %d; its last is %d", name, open.GetRank(), len(a.GetShares())*int(perNode)-1)
	case a.GetShares()[nodeRank].GetReport().GetReleased():
		return Step{}, refuse(ErrConflict, "rank %d of job %s has ended", open.GetRank(), name)
	case live >= maxLiveSteps || len(a.GetSteps()) >= maxSteps:
		return Step{}, refuse(ErrLimit, "an attempt takes %d execs at once and %d in all, and job %s has had them", maxLiveSteps, maxSteps, name)
	}
	step := Step{Attempt: attemptKey(e, a), Number: uint32(len(a.GetSteps())) + 1, Node: a.GetShares()[nodeRank].GetNode()}
	a.Steps = append(a.Steps, &wire.Step{Number: step.Number, Open: open})
	t.touchNode(step.Node)
	t.record("job %s: exec beside rank %d", name, open.GetRank())
	return step, nil
}

// retireSteps drops the commands of the node's steps that have ended.
func (t *transition) retireSteps(a *statepb.Attempt, node string, r *wire.Report) {
	for i, step := range a.GetSteps() {
		if step.GetOpen() != nil && taskOf(r, step.GetNumber(), step.GetOpen().GetRank()).GetEndedNs() != 0 {
			a.Steps[i] = &wire.Step{Number: step.GetNumber()}
			t.touchNode(node)
		}
	}
}
