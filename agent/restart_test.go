package agent

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

func TestTasksOutliveTheAgent(t *testing.T) {
	r := newRig(t)
	const start = `echo run >>$MEET/runs; echo before; `
	ends, runsOn := r.assign(start+awaitGo+`echo after; echo x >$MEET/ended; exit 42`), r.assign(start+`sleep 600`)
	done := r.assign(start)
	ends.awaitLog(0, "before")
	runsOn.awaitLog(0, "before")
	done.succeeds()
	r.stop()
	r.letGo()
	r.await("the task to end", func() bool { return r.met("ended") != "" })
	r.change(func() { clear(r.reports) })
	r.config.Join = ""
	r.start()

	if got := firstFailure(ends.fails(schedv1.Cause_CAUSE_EXIT)); got.GetExitCode() != 42 || ends.log(0) != "before\nafter\n" {
		t.Errorf("it logged %q, and failed as %v", ends.log(0), got)
	}
	done.succeeds("before\n")
	runsOn.started()
	runsOn.enter(wire.Phase_PHASE_STOP)
	if got := runsOn.succeeds("before\n").GetTasks()[0]; got.GetSignal() != "SIGTERM" || r.met("runs") != "run\nrun\nrun\n" {
		t.Errorf("the runs are %q, and the last ended as %v", r.met("runs"), got)
	}
}

func TestReturningNodeKillsWhatHasMovedOn(t *testing.T) {
	r := newRig(t)
	j := r.assign(`echo ready; sleep 600`)
	j.awaitLog(0, "ready")
	r.stop()
	r.change(func() { delete(r.assignments, j.id) })
	r.start()
	r.assign(`true`).succeeds()
	if left := r.processes(); left > 0 {
		t.Errorf("new work ran beside %d old processes", left)
	}
}

func TestLostJournalRunsNothingTwice(t *testing.T) {
	r := newRig(t)
	j := r.assign(`echo run >>$MEET/runs; echo ready; sleep 600`)
	j.awaitLog(0, "ready")
	j.started()
	r.stop()
	must(0, os.Remove(r.data("journal.db")))
	r.start()
	if got := j.released(); got.GetFailure().GetCause() != schedv1.Cause_CAUSE_NODE_LOST || r.processes() > 0 || r.met("runs") != "run\n" {
		t.Errorf("%d processes, runs %q, report %v", r.processes(), r.met("runs"), got)
	}
}

func TestFilesAreNotTrustedAfterAReboot(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.StopTasksOnExit = true })
	running, prepared := r.assign(`echo half >$SCHED_CHECKPOINT_DIR/model; echo ready; sleep 600`), r.assign(`true`, inGang(0))
	running.awaitLog(0, "ready")
	prepared.report("prepared", (*wire.Report).GetPrepared)
	r.stop()
	for _, attempt := range []string{"1.0.1.1", "2.0.1.1"} {
		must(0, os.Truncate(r.data("work/"+attempt+"/launch"), 0))
	}
	r.start()
	prepared.fails(schedv1.Cause_CAUSE_NODE_LOST, "cannot go on")
	if running.fails(schedv1.Cause_CAUSE_NODE_LOST).GetCheckpoint() != nil {
		t.Error("files that may never have reached the disk replaced the checkpoint")
	}
}

func TestStopTasksOnExit(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.StopTasksOnExit = true })
	j := r.assign(`echo ready; sleep 600`)
	j.awaitLog(0, "ready")
	if r.stop(); r.processes() > 0 {
		t.Error("the task runs on")
	}
	r.start()
	j.fails(schedv1.Cause_CAUSE_NODE_LOST, "shut down")
}

func TestBackendMayDie(t *testing.T) {
	r := newRig(t)
	for range 2 {
		got := r.assign(`echo kept >$SCRATCH/evidence; kill -KILL $BACKEND_PID`, onCards("toy0")).succeeds("")
		if first := got.GetTasks()[0].GetEvidence()[0]; first.GetName() != "kept" {
			t.Errorf("the evidence begins with %v", first)
		}
	}
}

func TestCancelledCallSparesTheBackend(t *testing.T) {
	r := newRig(t)
	j := r.assign(`true`, withSpec(func(s *schedv1.JobSpec) { s.Plan = "hang" }))
	r.await("the backend to hang", func() bool { return r.met("hangs") != "" })
	j.enter(wire.Phase_PHASE_STOP)
	j.released()
	r.assign(`echo $BACKEND_PID`).succeeds(r.met("hangs"))
}

func TestNodeFindsNATSAtANewPort(t *testing.T) {
	r := newRig(t)
	r.moveBroker()
	r.assign(`echo found`).succeeds("found\n")
}

func TestFence(t *testing.T) {
	r := newRig(t, func(r *rig) { r.grace = 2 * time.Second })
	fenced := r.assign(`echo ready; sleep 600`, withSpec(func(s *schedv1.JobSpec) { s.Fence = true }))
	free := r.assign(awaitGo)
	fenced.started()
	r.stop()
	r.start()
	lease := r.data("work/1.0.1.1/lease")
	before := string(must(os.ReadFile(lease)))
	r.await("the next agent to renew the lease", func() bool { return string(must(os.ReadFile(lease))) != before })
	r.change(func() { r.deaf = true })
	fenced.fails(schedv1.Cause_CAUSE_NODE_LOST, "fenced")
	r.letGo()
	free.succeeds()
}

func TestNothingStartsWithoutALease(t *testing.T) {
	r := newRig(t, func(r *rig) { r.grace = 2 * time.Second })
	fence := withSpec(func(s *schedv1.JobSpec) { s.Fence = true })
	witness := r.assign(`sleep 600`, fence)
	witness.started()
	r.change(func() { r.deaf = true })
	witness.fails(schedv1.Cause_CAUSE_NODE_LOST, "fenced")

	moved, plain, fenced := r.assign(`echo ran >$MEET/moved`), r.assign(awaitGo), r.assign(`echo ran`, fence)
	for _, j := range []job{moved, plain, fenced} {
		r.await("the job to be prepared", func() bool {
			_, err := os.Stat(r.data(fmt.Sprintf("work/%d.0.1.1/launch", j.id)))
			return err == nil
		})
	}
	// One message takes the first job away and renews the lease, as for a node that was declared lost.
	r.mu.Lock()
	delete(r.assignments, moved.id)
	r.index, r.deaf = r.index+1, false
	r.mu.Unlock()
	plain.started()
	if _, err := os.Stat(r.data("work/3.0.1.1/lease")); err == nil {
		t.Error("a job that is not fenced has a lease file")
	}
	r.letGo()
	plain.succeeds()
	fenced.succeeds("ran\n")
	if r.met("moved") != "" {
		t.Error("work that had moved on was started")
	}
}

func TestRefusesToStart(t *testing.T) {
	r := newRig(t)
	refused := func(change func(*Config), words string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		config := r.config
		config.Ready = cancel
		change(&config)
		if err := Run(ctx, config); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want an error that says %q", err, words)
		}
	}
	refused(func(*Config) {}, "another agent is using")
	r.stop()
	other := newCluster(t)
	refused(func(c *Config) { c.Join = other.token }, "another cluster")
	refused(func(c *Config) { c.Name = "n2" }, `belongs to node "n1"`)
	refused(func(c *Config) { c.Data, c.Join = t.TempDir(), "" }, "has not joined")
	refused(func(c *Config) { c.Data, c.Join = t.TempDir(), r.token[:40] }, "cut short")
	refused(func(c *Config) { c.Data, c.Name = t.TempDir(), "a.b" }, `"a.b" is not allowed`)
	refused(func(c *Config) { c.Devices = "sm00:1" }, "choose from: toy, none")
	refused(func(c *Config) { c.Devices = "toy:0" }, "PROFILE:COUNT")
	refused(func(c *Config) { c.Prolog = "/no/such/hook" }, "/no/such/hook")
	refused(func(c *Config) { c.Interface = "nope0" }, `no network interface "nope0"`)
	refused(func(c *Config) { c.Advertise = "127.0.0.1:80" }, "without a port")
	refused(func(c *Config) { c.Backends = append(c.Backends, c.Backends[0]) }, "both call themselves")

	if mode := must(os.Stat(r.data("identity.json"))).Mode(); mode != 0o600 {
		t.Errorf("the key has mode %v", mode)
	}
	must(0, os.WriteFile(r.data("identity.json"), []byte(`{"version": 2}`), 0o600))
	refused(func(*Config) {}, "format 2")
	must(0, os.WriteFile(r.data("identity.json"), []byte(`{"vers`), 0o600))
	refused(func(*Config) {}, "identity.json is damaged")
}
