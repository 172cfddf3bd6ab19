package faults

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/protocol/schedv1"
)

// What is checked. mutants breaks each of them on purpose.
const (
	noJobLost    = "no acknowledged job is lost"
	oneJob       = "a submit makes one job"
	everyJobEnds = "every job ends"
	noCardTwice  = "no card is booked twice"
	wholeGangs   = "no gang is partial"
	fenceHolds   = "a fenced job never overlaps itself"
	noRerun      = "committed work never runs again"
	linearizable = "the history is linearizable"
	sameReplicas = "replicas are identical"
	sameReplay   = "snapshot and replay give the live state"
	staysUp      = "no daemon exits"
)

var breachLine = regexp.MustCompile(`BREACH of .*`)

func breach(t testing.TB, promise, format string, args ...any) {
	t.Helper()
	t.Errorf("BREACH of %q: %s", promise, fmt.Sprintf(format, args...))
}

func audit(w *world, l *load) {
	events := l.witness.events(w.T)
	auditStarts(w.T, events)
	auditJobs(l, events)
	l.history.check(w.T)
	auditReplicas(w)
}

// auditStarts goes by the tasks' own word.
func auditStarts(t testing.TB, events []event) {
	type task struct {
		job           uint64
		attempt, rank int
	}
	done, ran, restarts, overlaps := map[uint64]bool{}, map[task]bool{}, map[bool]int{}, 0
	for _, e := range events {
		if done[e.Job] = done[e.Job] || e.What == committed; e.What != started {
			continue
		}
		if len(e.Clashes) > 0 {
			breach(t, noCardTwice, "%+v", e)
		}
		if e.Overlaps && e.Fenced {
			breach(t, fenceHolds, "%+v", e)
		} else if e.Overlaps {
			overlaps++
		}
		if done[e.Job] || ran[task{e.Job, e.Attempt, e.Rank}] {
			breach(t, noRerun, "%+v", e)
		}
		if ran[task{e.Job, e.Attempt, e.Rank}] = true; e.Attempt > 1 {
			restarts[e.Fenced]++
		}
	}
	t.Logf("%d tasks started. In later attempts: %d fenced, and %d unfenced, of which %d met an earlier one", len(ran), restarts[true], restarts[false], overlaps)
}

// auditJobs holds the cluster's records against what it told its users, and against the tasks' word.
func auditJobs(l *load, events []event) {
	t, byJob, copies, states := l.T, map[uint64][]event{}, map[string]int{}, map[schedv1.JobState]int{}
	for _, e := range events {
		byJob[e.Job] = append(byJob[e.Job], e)
	}
	for _, job := range rig.JSON[[]struct{ Name string }](l.Shell, "jobs", "--all") {
		if copies[job.Name]++; copies[job.Name] == 2 {
			breach(t, oneJob, "%s is there twice", job.Name)
		}
	}
	l.Run("cluster", "settings", "--requests-per-second", "1000000")
	for _, p := range l.jobs {
		resp, err := l.admin.GetJob(t.Context(), &schedv1.GetJobRequest{Job: &schedv1.JobRef{Id: p.id}})
		job := resp.GetJob()
		states[job.GetState()]++
		switch state := job.GetState(); {
		case job.GetName() != p.spec.GetName():
			breach(t, noJobLost, "job %d was %s, and is %q now: %v", p.id, p.spec.GetName(), job.GetName(), err)
		case state != schedv1.JobState_JOB_STATE_SUCCEEDED && (state != schedv1.JobState_JOB_STATE_CANCELLED || !p.cancelled) && !outOfFreeRestarts(job):
			breach(t, everyJobEnds, "job %d is %v: %s: %v", p.id, state, job.GetReason(), job.GetAttempts())
		case p.result != nil && (state != p.result.GetState() || job.GetAttempt() != p.result.GetAttempt()):
			breach(t, noRerun, "job %d was %v in attempt %d, and is %v in attempt %d", p.id, p.result.GetState(), p.result.GetAttempt(), state, job.GetAttempt())
		default:
			auditAttempts(t, p.spec, job, byJob[p.id])
		}
	}
	t.Logf("%d jobs were acknowledged: %v", len(l.jobs), states)
}

// outOfFreeRestarts recognises the one documented way in which faults alone fail a job.
func outOfFreeRestarts(job *schedv1.Job) bool {
	const freeRestarts = 20
	otherCause := func(a *schedv1.Attempt) bool {
		cause := a.GetFailure().GetCause()
		return cause != schedv1.Cause_CAUSE_NODE_LOST && cause != schedv1.Cause_CAUSE_NODE_UNFIT
	}
	attempts := job.GetAttempts()
	return job.GetState() == schedv1.JobState_JOB_STATE_FAILED && len(attempts) > freeRestarts && !slices.ContainsFunc(attempts, otherCause)
}

func auditAttempts(t testing.TB, spec *schedv1.JobSpec, job *schedv1.Job, events []event) {
	size := int(spec.GetNodes())
	for _, a := range job.GetAttempts() {
		if len(slices.Compact(slices.Sorted(slices.Values(a.GetNodes())))) != size {
			breach(t, wholeGangs, "job %d needs %d nodes: %v", job.GetId(), size, a)
		}
		if a.GetFailure() == nil && a.GetNumber() < job.GetAttempt() {
			breach(t, noRerun, "job %d went on after %v", job.GetId(), a)
		}
	}
	whole := map[string]bool{}
	for _, e := range events {
		if e.What != committed && (e.World != size || e.Cards != int(spec.GetGpuMilli()/1000)) {
			breach(t, wholeGangs, "%+v, for %v", e, spec)
		}
		if e.What == finished && e.Attempt == int(job.GetAttempt()) {
			whole[e.Node] = true
		}
	}
	if job.GetState() == schedv1.JobState_JOB_STATE_SUCCEEDED && len(whole) != size {
		breach(t, wholeGangs, "job %d of %d nodes has succeeded, and finished on %v", job.GetId(), size, slices.Collect(maps.Keys(whole)))
	}
}

// auditReplicas compares the servers as they are, and again after one has rebuilt its state from its disk.
func auditReplicas(w *world) {
	same := func(promise string) bool {
		var r rig.Result
		rig.Eventually(w.T, "the servers are at the same entry", func() bool {
			r = w.Try("cluster", "verify", "--data", w.servers[0].Data)
			return !strings.Contains(r.Stderr, "never at the same entry")
		})
		if r.Code != 0 || strings.Count(r.Stdout, "\n") != 1+len(w.servers) {
			breach(w.T, promise, "%v", r)
		}
		return r.Code == 0
	}
	if !same(sameReplicas) {
		return
	}
	restarted, admin := w.servers[2], w.Client()
	rig.Eventually(w.T, restarted.Name+" has a snapshot", func() bool {
		addBallast(w.T.Context(), admin)
		return len(must(filepath.Glob(filepath.Join(restarted.Data, "raft", "snapshots", "*.snapshot")))) > 0
	})
	restarted.Kill()
	restarted.Start()
	same(sameReplay)
}
