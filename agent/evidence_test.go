package agent

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

func TestCardUseComesBackWhereItIsKnown(t *testing.T) {
	r := newRig(t)
	// A task that ends before the first reading has no figures, so each one lives longer.
	for seconds := 0.2; seconds < patience.Seconds(); seconds *= 2 {
		tasks := r.assign(fmt.Sprint("sleep ", seconds), onCards("toy1", "toy2")).succeeds().GetTasks()
		if got := names(tasks[0].GetEvidence()); !slices.Equal(got, []string{"peak-memory-bytes", "cpu-time-ns"}) {
			t.Fatalf("a card that tells nothing gave %v", got)
		}
		var got []string
		for _, supply := range tasks[1].GetEvidence()[2:] {
			got = append(got, fmt.Sprint(supply.GetName(), " ", supply.GetAmount(), " ", supply.GetKind()))
		}
		if slices.Equal(got, []string{"card-busy-percent 75 modelled", "peak-card-memory-bytes 1073741824 modelled"}) {
			return
		} else if got != nil {
			t.Fatalf("the card's evidence is %q", got)
		}
	}
	t.Error("no task had its card read")
}

func TestWhatAModelTookOfItsHostIsModelled(t *testing.T) {
	r := newRig(t)
	for script, want := range map[string]string{"true": "measured", "echo speed >$SCRATCH/evidence": "modelled"} {
		evidence := r.assign(script).succeeds().GetTasks()[0].GetEvidence()
		if len(evidence) < 2 || slices.ContainsFunc(evidence, func(s *schedv1.Supply) bool { return s.GetKind() != want }) {
			t.Errorf("%s: the evidence is %v, want it all %s", script, evidence, want)
		}
	}
}

func TestRankThatLostAPeerLetsThatPeerFailFirst(t *testing.T) {
	r := newRig(t)
	j := r.assign(`if [ $RANK = 0 ]; then echo lost a peer; exit 1; fi
		until [ -e $SCRATCH/../tasks/0.0/exit.json ]; do sleep 0.01; done; exit 17`, onCards("toy0", "toy1"))
	j.report("a failure", func(r *wire.Report) bool { return firstFailure(r) != nil })
	j.enter(wire.Phase_PHASE_STOP)
	if got := j.released(); firstFailure(got).GetExitCode() != 17 || got.GetTasks()[0].GetExitCode() != 1 {
		t.Errorf("the report is %v", got)
	}
}
