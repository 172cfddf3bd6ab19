package state

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

func TestAKeyMakesOneJobPerOwner(t *testing.T) {
	c := newCluster(t, 1)
	others := c.submission("key", &schedv1.JobSpec{})
	others.GetSubmit().Owner = "other"
	ids := []uint64{c.do(c.submission("key", &schedv1.JobSpec{})).Job, c.do(others).Job, c.do(c.submission("key", &schedv1.JobSpec{})).Job}
	if !slices.Equal(ids, []uint64{1, 2, 1}) {
		t.Errorf("got %v", ids)
	}
}

func TestDependencies(t *testing.T) {
	for _, test := range []struct {
		end                         func(part)
		succeeded, failed, ofFailed schedv1.JobState
	}{{part.succeed, starting, cancelled, cancelled}, {part.fail, cancelled, starting, queued}} {
		c := newCluster(t, 1)
		after := func(job uint64, when string) uint64 {
			return c.submit(&schedv1.JobSpec{After: []*schedv1.Dependency{{Job: job, When: when}}})
		}
		first := c.submit(&schedv1.JobSpec{})
		wanted := map[uint64]schedv1.JobState{after(first, "succeeded"): test.succeeded, after(first, "ended"): starting}
		onFailure := after(first, "failed")
		wanted[onFailure], wanted[after(onFailure, "succeeded")] = test.failed, test.ofFailed
		for id := range wanted {
			c.expect(id, queued, 0)
		}
		test.end(c.start(first)[0])
		wanted[after(first, "succeeded")] = test.succeeded // submitted afterwards
		for id, state := range wanted {
			if job := c.job(id); job.GetState() != state {
				t.Errorf("wanted %v, got %v", state, job)
			}
		}
		if err := c.try(c.submission("", &schedv1.JobSpec{After: []*schedv1.Dependency{{Job: 99, When: "ended"}}})).Err; !errors.Is(err, ErrNotFound) {
			t.Errorf("after a job that does not exist: %v", err)
		}
	}
}

func TestAnArrayKeepsToItsCap(t *testing.T) {
	c := newCluster(t, 1)
	id := c.submit(&schedv1.JobSpec{Array: &schedv1.Array{Ranges: []*schedv1.IndexRange{{First: 10, Last: 50, Step: 10}}, Limit: 2}})
	c.cancel(&schedv1.JobRef{Id: id, ArrayIndex: new(uint32(30))})
	for _, position := range []uint32{0, 1, 3} {
		if progress := c.job(id).GetElements(); progress.GetRunning() != 2 {
			t.Fatalf("got %v", progress)
		}
		c.parts(id, position)[0].succeed()
	}
	c.parts(id, 4)[0].fail()
	if job := c.expect(id, failed, 0); job.GetExitCode() != 7 || !strings.HasPrefix(job.GetReason(), "element 50") || job.GetElements().GetCancelled() != 1 {
		t.Errorf("got %v", job)
	}
}

func TestAWideArrayStoresOnlyWhatHappened(t *testing.T) {
	c := newCluster(t, 0)
	id := c.submit(&schedv1.JobSpec{Array: &schedv1.Array{Ranges: []*schedv1.IndexRange{{Last: 99_999}}}})
	c.cancel(&schedv1.JobRef{Id: id})
	if job := c.expect(id, cancelled, 0); job.GetElements().GetCancelled() != 100_000 || c.view.elements.rows.Len() != 0 {
		t.Errorf("%d records for %v", c.view.elements.rows.Len(), job)
	}
}

func TestHold(t *testing.T) {
	c := newCluster(t, 1)
	id := c.submit(&schedv1.JobSpec{Hold: true})
	c.expect(id, queued, 0)
	c.do(&statepb.Command{Command: &statepb.Command_Hold{Hold: &schedv1.HoldJobRequest{Id: id}}})
	c.expect(id, starting, 1)
}

func TestRetention(t *testing.T) {
	c := newCluster(t, 1)
	c.configure(&schedv1.Settings{Retention: durationpb.New(time.Hour), RetainedJobs: new(uint32(2))})
	open := c.submit(&schedv1.JobSpec{})
	for _, key := range []string{"a", "b", "c"} {
		c.start(c.do(c.submission(key, &schedv1.JobSpec{})).Job)[0].succeed()
	}
	for _, step := range []struct {
		after time.Duration
		gone  []uint64
	}{{0, nil}, {minRetention, []uint64{2}}, {time.Minute, nil}, {time.Hour, []uint64{3, 4}}} {
		c.pass(step.after)
		ids := c.view.Expirable(c.now, 100)
		if !slices.Equal(ids, step.gone) {
			t.Fatalf("after %v more, %v expire", step.after, ids)
		}
		c.do(&statepb.Command{Command: &statepb.Command_Expire{Expire: &statepb.Expire{Jobs: append(ids, open)}}})
	}
	if c.view.jobs.rows.Len() != 1 || c.view.elements.rows.Len() != 1 || len(c.view.submitted) != 0 {
		t.Error("an expired job has left something behind")
	}
	if _, err := c.view.Describe(&schedv1.JobRef{Id: 2}); err == nil || !strings.Contains(err.Error(), "no longer kept") {
		t.Errorf("got %v", err)
	}
	if id := c.submit(&schedv1.JobSpec{}); id != 5 {
		t.Errorf("id %d is used again", id)
	}
}
