package dev

import (
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"sync"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/protocol/schedv1"
)

func TestEveryAcknowledgedJobOutlivesAKill(t *testing.T) {
	c := rig.Dev(t, "--cpus", "2", "--devices", "sm86:1")
	copyExample(t, c, "target-gather")
	plan := rig.JSON[rig.Job](c.Shell, "run", "job.yaml")
	if len(plan.Evidence) == 0 {
		t.Fatalf("no evidence in %+v", plan)
	}
	c.Exits(3, "run", "--", "sh", "-c", "echo ended before; exit 3")
	running := c.Submit("--cpus", "2", "--", "sh", "-c", "echo before; until [ -e go ]; do sleep 0.02; done; echo after; exit 4")
	c.AwaitLog(running, "before", 1)

	// The kill falls among submits.
	const beforeTheKill = 20
	acknowledged, api := make(chan [2]string, 10_000), c.Client()
	var submitters sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	for submitter := range 4 {
		submitters.Go(func() {
			for i := 0; ctx.Err() == nil && i < beforeTheKill; i++ {
				word := fmt.Sprintf("word-%d-%d", submitter, i)
				if resp, err := api.Submit(ctx, &schedv1.SubmitRequest{Spec: &schedv1.JobSpec{Command: []string{"echo", word}}}); err == nil {
					acknowledged <- [2]string{fmt.Sprint(resp.GetId()), word}
				}
			}
		})
	}
	rig.Eventually(t, "submits are acknowledged", func() bool { return len(acknowledged) >= beforeTheKill })
	c.Dev.Kill()
	stop()
	submitters.Wait()
	close(acknowledged)
	rig.Write(t, filepath.Join(c.Dir, "go"), "")
	c.Dev.Start()

	if after := c.Status("1"); !reflect.DeepEqual(after, plan) {
		t.Errorf("the plan was %+v, and is %+v", plan, after)
	}
	rig.Contains(t, c.Run("fetch", "1", "-o", "again"), "correct.npy")
	rig.Contains(t, c.Run("logs", "2"), "ended before")
	c.Exits(4, "wait", running)
	if log, job := c.Run("logs", running), c.Status(running); log != "before\nafter" || job.Attempt != 1 {
		t.Errorf("the running job has the log %q, and is %+v", log, job)
	}
	for job := range acknowledged {
		if log := c.Run("logs", "-f", job[0]); log != job[1] {
			t.Errorf("job %s printed %q, and not %s", job[0], log, job[1])
		}
	}
}
