package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

func names(supplies []*schedv1.Supply) (all []string) {
	for _, s := range supplies {
		all = append(all, s.GetName())
	}
	return all
}

func TestJobRunsWithTwoMessages(t *testing.T) {
	r := newRig(t)
	j := r.assign(`echo "$SCHED_JOB_ID $SCHED_ATTEMPT $SCHED_NODE $SCHED_ARRAY_INDEX $USER [${TOY_CARDS-unset}]"; printf '\377\r' >/dev/stderr
		echo speed >$SCRATCH/evidence`, withOrder(func(o *wire.Order) { o.ArrayIndex, o.Spec.Env["TOY_CARDS"] = new(uint32(7)), "0,1" }))
	task := j.succeeds("1 1 n1 7 " + account.Current().Name + " []\n\xff\r").GetTasks()[0]
	if got := names(task.GetEvidence()); !slices.Equal(got, []string{"speed", "peak-memory-bytes", "cpu-time-ns"}) {
		t.Errorf("the evidence is %v", got)
	}
	r.change(func() {
		if distinct := slices.CompactFunc(r.reports[j.id], func(a, b *wire.Report) bool { return proto.Equal(a, b) }); len(distinct) > 2 {
			t.Errorf("want a start and a release, got %v", distinct)
		}
		if !slices.Contains(names(r.inventory.GetSupplies()), "backend-process") || r.inventory.GetDevices()[2].GetBackend() != "process" {
			t.Errorf("the inventory is %v", r.inventory)
		}
	})
}

func TestRanksSeeOnlyTheirJobsCards(t *testing.T) {
	r := newRig(t)
	const script = `echo $RANK/$WORLD_SIZE $TOY_CARDS`
	r.assign(script, onCards("toy0", "toy2")).succeeds("0/2 0,2\n", "1/2 0,2\n")
	r.assign(script, onCards("toy1"), withSpec(func(s *schedv1.JobSpec) { s.CardsByUuid = true })).succeeds("0/1 TOY-1\n")
}

func TestGangStartsInTwoSteps(t *testing.T) {
	r := newRig(t)
	const script = `echo $RANK $PORT; cat $HOSTS; echo ran >>$MEET/ran`
	first, second, stopped := r.assign(script, inGang(0)), r.assign(script, inGang(1)), r.assign(script, inGang(1))
	port := first.report("prepared", (*wire.Report).GetPrepared).GetPort()
	second.report("prepared", (*wire.Report).GetPrepared)
	stopped.report("prepared", (*wire.Report).GetPrepared)
	stopped.enter(wire.Phase_PHASE_STOP)
	if got := stopped.released(); len(got.GetTasks()) > 0 || got.GetFailure() != nil || r.met("ran") != "" || port < 20000 || port > 29999 {
		t.Fatalf("before the start: port %d, ran %q, report %v", port, r.met("ran"), got)
	}
	r.stop()
	r.start()
	for rank, j := range []job{first, second} {
		r.change(func() { r.assignments[j.id].Port, r.assignments[j.id].Phase = port, wire.Phase_PHASE_START })
		j.succeeds(fmt.Sprintf("%d %d\nfirst slots=1\nsecond slots=1\n", rank, port))
	}
}

func TestFailureIsReportedWhileOthersRun(t *testing.T) {
	r := newRig(t)
	j := r.assign(`if [ $RANK = 0 ]; then trap 'echo saved; exit 1' TERM; touch $MEET/go; sleep 600 & wait; fi; `+awaitGo+
		`seq 5000; printf 'bad \377\n'; exit 7`, onCards("toy0", "toy1"))
	f := firstFailure(j.report("a failure", func(r *wire.Report) bool { return firstFailure(r) != nil }))
	lines := f.GetLastLines()
	if f.GetRank() != 1 || f.GetExitCode() != 7 || !strings.HasSuffix(lines, "5000\nbad ?\n") || len(lines) > 2048 || !utf8.ValidString(lines) {
		t.Errorf("the failure is %v", f)
	}
	j.enter(wire.Phase_PHASE_STOP)
	if peer := j.released().GetTasks()[0]; peer.GetFailure() != nil || peer.GetExitCode() != 1 || j.log(0) != "saved\n" {
		t.Errorf("the stopped rank logged %q, and ended as %v", j.log(0), peer)
	}
}

func TestCauses(t *testing.T) {
	r := newRig(t)
	r.assign(`kill -SEGV $$`).fails(schedv1.Cause_CAUSE_EXIT, "SIGSEGV")
	r.assign(`printf 'row 3 is wrong' >$SCRATCH/verdict; exit 1`).fails(schedv1.Cause_CAUSE_EXIT, "row 3 is wrong")
	r.assign(`kill -KILL $PPID; sleep 600`).fails(schedv1.Cause_CAUSE_NODE_LOST, "shim")
	r.assign(`sleep 600`, withSpec(func(s *schedv1.JobSpec) { s.TimeLimit = durationpb.New(time.Millisecond) })).fails(schedv1.Cause_CAUSE_TIME_LIMIT)
}

func TestNothingStartsIfPreparingFails(t *testing.T) {
	r := newRig(t)
	const setup, unfit = schedv1.Cause_CAUSE_SETUP, schedv1.Cause_CAUSE_NODE_UNFIT
	plan := func(text string) edit { return withSpec(func(s *schedv1.JobSpec) { s.Plan = text }) }
	for _, c := range []struct {
		edit  edit
		cause schedv1.Cause
		words string
	}{
		{withSpec(func(s *schedv1.JobSpec) { s.Command = []string{"no-such-program"} }), setup, `"no-such-program"`},
		{withSpec(func(s *schedv1.JobSpec) { s.Folder = "/no/such/folder" }), setup, `"/no/such/folder"`},
		{withSpec(func(s *schedv1.JobSpec) { s.Bundle = &schedv1.Blob{Digest: strings.Repeat("a", 64), Size: 1024} }), setup, "files"},
		{withSpec(func(s *schedv1.JobSpec) { s.Demands = wheels(5) }), unfit, "wheels: wanted at least 5, offered 4"},
		{withSpec(func(s *schedv1.JobSpec) { s.Backend = "other" }), unfit, "backend-other"},
		{plan("six wheels"), unfit, "wheels: wanted at least 6"},
		{plan("nonsense"), setup, "the plan is nonsense"},
		{plan("crash"), setup, "backend process"},
		{onCards("toy9"), unfit, "toy9"},
	} {
		if got := r.assign(`echo ran >$MEET/ran`, onCards("toy0"), inGang(0), c.edit).fails(c.cause, c.words); got.GetPrepared() || got.GetDrain() != "" {
			t.Errorf("the report is %v", got)
		}
	}
	if r.met("ran") != "" {
		t.Error("a task ran")
	}
}

func TestDiskThatFillsBeforeTheStartIsTheNodesFault(t *testing.T) {
	r := newRig(t)
	j := r.assign(`echo ran >$MEET/ran`, inGang(0))
	j.report("prepared", (*wire.Report).GetPrepared)
	task := filepath.Join(r.data("work"), must(os.ReadDir(r.data("work")))[0].Name(), "tasks", "0.0")
	must(0, os.MkdirAll(task, 0o700))
	must(0, os.Symlink("/dev/full", filepath.Join(task, "exit.json.draft")))
	j.enter(wire.Phase_PHASE_START)
	expectWords(t, j.fails(schedv1.Cause_CAUSE_NODE_UNFIT).GetDrain(), "no space left")
	if r.met("ran") != "" {
		t.Error("a task ran")
	}
}

func TestRootRunsJobsAsTheirOwners(t *testing.T) {
	nobody, err := account.Lookup("nobody")
	if os.Geteuid() != 0 || err != nil {
		t.Skip("it takes root, and an account named nobody")
	}
	r := newRig(t)
	owner := func(name string) edit { return withOrder(func(o *wire.Order) { o.Owner, o.AllowRoot = name, false }) }
	r.assign(`true`, owner("no-such-account")).fails(schedv1.Cause_CAUSE_SETUP, "no-such-account")
	r.assign(`true`, owner("root")).fails(schedv1.Cause_CAUSE_SETUP, "as root")
	bundle := r.store("in", "")
	r.assign(`id -u; stat -c %u in $HOSTS; touch new $SCRATCH/new $SCHED_CHECKPOINT_DIR/new`, owner("nobody"),
		withSpec(func(s *schedv1.JobSpec) { s.Bundle = bundle })).succeeds(strings.Repeat(fmt.Sprintln(nobody.UID), 3))

	must(0, os.WriteFile(filepath.Join(r.meet, "private"), []byte("root's own"), 0o600))
	got := r.assign(`true`, owner("nobody"), withSpec(func(s *schedv1.JobSpec) { s.Folder, s.Outputs = r.meet, []*schedv1.Output{{Name: "private"}} })).
		fails(schedv1.Cause_CAUSE_SETUP, "permission denied")
	if got.GetOutputs() != nil {
		t.Error("a file that the account cannot read came back")
	}
	must(0, os.Mkdir(filepath.Join(r.meet, fmt.Sprint("job-", r.jobs+1)), 0o777))
	r.assign(`true`, owner("nobody"), withOrder(func(o *wire.Order) { o.SharedCheckpoints = r.meet })).fails(schedv1.Cause_CAUSE_SETUP, "in the way")
}

func TestOnlyServedUsers(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.ServeUsers = []string{"ada"} })
	r.assign(`true`).fails(schedv1.Cause_CAUSE_NODE_UNFIT, "ada")
}

func TestNoProcessOutlivesItsJob(t *testing.T) {
	r := newRig(t)
	const stubborn = `trap '' TERM; (setsid sh -c 'echo ready; exec sleep 600' &); `
	grace := withSpec(func(s *schedv1.JobSpec) { s.Grace = durationpb.New(10 * time.Millisecond) })
	stopped, abandoned, failed := r.assign(stubborn+"sleep 600", grace), r.assign(stubborn+"sleep 600"), r.assign(stubborn+awaitGo+"exit 3", grace)
	for _, j := range []job{stopped, abandoned, failed} {
		j.awaitLog(0, "ready")
	}
	r.change(func() { delete(r.assignments, abandoned.id) })
	r.await("the abandoned job's files to go", func() bool { return len(must(os.ReadDir(r.data("work")))) == 2 })
	r.letGo()
	stopped.enter(wire.Phase_PHASE_STOP)
	stopped.succeeds()
	failed.fails(schedv1.Cause_CAUSE_EXIT)
	if left := r.processes(); left > 0 {
		t.Errorf("%d processes are left", left)
	}
}

func TestHooks(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.config.Prolog = r.hook(`echo before $SCHED_JOB_ID $SCHED_JOB_DEVICES$MEET >>order; [ $SCHED_JOB_ID != 2 ] || { echo no scratch disk; exit 1; }`)
		r.config.Epilog = r.hook(`echo after >>order; [ $SCHED_JOB_ID != 3 ]`)
	})
	const script = `echo job >>$MEET/order`
	r.assign(script, onCards("toy1")).succeeds()
	expectWords(t, r.assign(script).fails(schedv1.Cause_CAUSE_NODE_UNFIT, "prolog").GetDrain(), "no scratch disk")
	expectWords(t, r.assign(script).succeeds().GetDrain(), "epilog")
	if got, want := r.met("order"), "before 1 toy1\njob\nafter\nbefore 2\nafter\nbefore 3\njob\nafter\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSilence(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.Devices = "toy:3" })
	j := r.assign(`[ $RANK = 1 ] || exec sleep 600; echo hello; `+awaitGo+`while sleep 0.01; do echo more; done`, onCards("toy0", "toy1", "toy2"),
		withSpec(func(s *schedv1.JobSpec) { s.NoOutput = durationpb.New(200 * time.Millisecond) }))
	if got := j.report("silence", func(r *wire.Report) bool { return r.GetSilence().GetSinceNs() != 0 }); got.GetSilence().GetRank() != 1 {
		t.Errorf("the silence is %v", got.GetSilence())
	}
	r.letGo()
	r.await("the silence to end", func() bool { return r.reports[j.id][len(r.reports[j.id])-1].GetSilence() == nil })
}

func TestReportsAreBounded(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.Devices = "toy:24" })
	var cards []string
	for i := range 24 {
		cards = append(cards, fmt.Sprint("toy", i))
	}
	j := r.assign(`seq 9999 | tee $SCRATCH/evidence $SCRATCH/verdict; exit 1`, onCards(cards...))
	if got := j.fails(schedv1.Cause_CAUSE_EXIT); proto.Size(got) > 64<<10 || len(got.GetTasks()) != 24 {
		t.Errorf("the report has %d tasks in %d bytes", len(got.GetTasks()), proto.Size(got))
	}
	expectWords(t, j.log(0), "evidence do not fit")
}
