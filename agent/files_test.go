package agent

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

func TestFilesGoOutAndComeBack(t *testing.T) {
	r := newRig(t)
	bundle := r.store("data/in", "abc")
	ships := withSpec(func(s *schedv1.JobSpec) {
		s.Bundle, s.Outputs = bundle, []*schedv1.Output{{Name: "*.out"}, {Name: "never"}}
	})
	const script = `tr a-z A-Z <data/in >a.out; echo spoilt >data/in; chmod 500 data; printf done`
	for _, j := range []job{r.assign(script, ships), r.assign(script, ships), r.assign(script, ships)} {
		if got := r.fileIn(j.succeeds("done").GetOutputs(), "a.out"); got != "ABC" {
			t.Errorf("the output is %q", got)
		}
	}
	r.change(func() {
		if r.full = true; r.downloads != 1 {
			t.Errorf("the bundle was downloaded %d times", r.downloads)
		}
	})
	r.assign(`echo new >b.out`, ships).fails(schedv1.Cause_CAUSE_SETUP, "outputs", "over the quota")
}

func TestCheckpoints(t *testing.T) {
	r := newRig(t)
	const save = `cd $SCHED_CHECKPOINT_DIR; `
	restored := r.store("step", "1\n")
	restores := withOrder(func(o *wire.Order) { o.Checkpoint = restored })

	stopped := r.assign(save+`trap 'echo 2 >step; exit 0' TERM; cat step; sleep 600 & wait`, restores)
	stopped.awaitLog(0, "1\n")
	stopped.enter(wire.Phase_PHASE_STOP)
	if got := r.fileIn(stopped.released().GetCheckpoint(), "step"); got != "2\n" {
		t.Errorf("at the stop it saved %q", got)
	}
	for what, j := range map[string]job{
		"a success":       r.assign(save + `echo 3 >step`),
		"no change":       r.assign(`exit 1`, restores),
		"an empty folder": r.assign(`exit 1`),
		"shared storage":  r.assign(save+`echo 4 >step; exit 1`, withOrder(func(o *wire.Order) { o.SharedCheckpoints = r.meet })),
	} {
		if j.released().GetCheckpoint() != nil {
			t.Errorf("a checkpoint was saved after %s", what)
		}
	}
	if got := r.met("job-5/step"); got != "4\n" {
		t.Errorf("the shared folder has %q", got)
	}

	often := withSpec(func(s *schedv1.JobSpec) { s.CheckpointEvery = durationpb.New(time.Millisecond) })
	running := r.assign(save+`echo 5 >$SCRATCH/s; mv $SCRATCH/s step; `+awaitGo+`echo 6 >step; sleep 600`, often)
	if got := r.fileIn(running.report("a checkpoint", func(r *wire.Report) bool { return r.GetCheckpoint() != nil }).GetCheckpoint(), "step"); got != "5\n" {
		t.Errorf("on the way it saved %q", got)
	}
	r.change(func() { r.full = true })
	r.letGo()
	running.awaitLog(0, "not saved: over the quota")
}

func TestReleaseWaitsForTheServers(t *testing.T) {
	r := newRig(t)
	r.change(func() { r.away = true })
	j := r.assign(`echo last words; exit 1`)
	if j.report("the failure", func(r *wire.Report) bool { return firstFailure(r) != nil }).GetReleased() {
		t.Error("it was released without its log")
	}
	r.change(func() { r.away = false })
	if j.released(); j.log(0) != "last words\n" {
		t.Errorf("the log is %q", j.log(0))
	}
}
