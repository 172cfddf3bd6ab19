package attempt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sched/sched/agent/internal/port"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/internal/wire"
)

const parallelStarts = 8

// bringUp prepares if need be, waits for the word, and starts the tasks that have not been started.
func (a *Attempt) bringUp() error {
	if a.plan == nil {
		if err := a.prepare(); err != nil {
			return err
		}
	}
	a.report.Prepared, a.report.Port = true, a.plan.Port
	if a.assignment().GetPhase() == wire.Phase_PHASE_PREPARE {
		a.commit() // from now on the gang relies on this plan
	}
	for a.assignment().GetPhase() != wire.Phase_PHASE_START || a.going.Err() != nil {
		select {
		case <-a.updated:
		case <-a.going.Done():
			return a.going.Err()
		}
	}
	a.startSaver()
	a.keepLease()
	if a.spec.GetInteractive() {
		for _, rank := range a.ranks() {
			a.add(rank, nil, time.Now())
		}
		a.commit() // no shim bears witness to these
		return nil
	}
	defer a.send()
	return a.startTasks()
}

func (a *Attempt) allStarted() bool { return len(a.tasks) == int(a.localSize()) }

func (a *Attempt) startTasks() error {
	ranks := a.ranks()
	started := make([]*shim.Task, len(ranks))
	var starts errgroup.Group
	starts.SetLimit(parallelStarts)
	for i, rank := range ranks {
		if a.task(rank) != nil {
			continue
		}
		starts.Go(func() error {
			spec, err := a.shimSpec(a.plan, rank, a.launchOf(rank), false)
			if err == nil {
				started[i], err = a.startShim(a.going, a.taskDir(0, rank), spec, nil)
			}
			return err
		})
	}
	err := starts.Wait()
	for i, t := range started {
		if t != nil {
			a.follow(a.add(ranks[i], t, t.StartedAt()))
		}
	}
	return err
}

// startShim holds a task back while the node has no lease: the order to start it may be so old
// that the work has moved on.
func (a *Attempt) startShim(ctx context.Context, dir string, spec shim.Spec, stdio []*os.File) (*shim.Task, error) {
	if err := a.awaitLease(ctx); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t, err := shim.Start(a.node.Shim, dir, spec, stdio)
	if err == nil {
		a.track(t)
		return t, nil
	}
	failed, notFound := shim.Recover(dir)
	switch {
	case errors.Is(err, shim.ErrUnwritable):
		return nil, broken(err)
	case errors.Is(err, shim.ErrLeaseExpired) || notFound == nil && (failed.Exit().Fenced || failed.Exit().Lost):
		return nil, lost(err)
	case notFound != nil: // the shim itself did not start
		return nil, unfit(err)
	}
	return nil, err
}

// recover finds the tasks that an earlier agent started. The streams of its execs broke with it.
func (a *Attempt) recover() {
	found, _ := os.ReadDir(a.path(tasksFolder)) // none if it never got so far
	for _, entry := range found {
		var step, rank uint32
		if _, err := fmt.Sscanf(entry.Name(), "%d.%d", &step, &rank); err != nil {
			continue
		}
		t, err := shim.Recover(filepath.Join(a.path(tasksFolder), entry.Name()))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			a.fail(broken(err)) // it may run on, out of reach
			continue
		case step == 0:
			a.add(rank, t, t.StartedAt())
		default:
			a.steps[step] = orphanStep(rank, t)
		}
		a.track(t)
	}
	if a.spec.GetInteractive() {
		for _, r := range a.report.GetTasks() {
			if r.GetStep() == 0 {
				a.add(r.GetRank(), nil, time.Unix(0, r.GetStartedNs()))
			}
		}
	}
}

// resume takes up an adopted attempt. It reports false if the attempt is not wanted.
func (a *Attempt) resume() bool {
	for _, t := range a.tasks {
		a.ship(t)
	}
	// Only the cluster knows whether the attempt still stands, and whether a stopped task was meant to stop.
	select {
	case <-a.updated:
	case <-a.wanted.Done():
		return false
	}
	// Without the plan, the job's files cannot be trusted either. Exit codes can.
	begun, needsPlan := a.report.GetPrepared() || len(a.tasks) > 0, !a.allStarted() || len(a.spec.GetOutputs()) > 0
	if err := a.restorePlan(); err != nil && begun && needsPlan {
		a.fail(lost(fmt.Errorf("the attempt cannot go on after the agent's restart: %w", err)))
	}
	if len(a.tasks) > 0 {
		a.report.Prepared = true
		a.startSaver()
		a.keepLease()
	}
	for _, t := range a.tasks {
		a.watch(t)
	}
	for number, s := range a.steps {
		a.helpers.Go(func() { a.endOrphan(number, s) })
	}
	a.send()
	return true
}

func (a *Attempt) restorePlan() error {
	p, err := loadPlan(a.path(planFile))
	if err != nil {
		return err
	}
	if !a.allStarted() {
		if p.Cgroup, err = a.node.Cgroups.Create(a.id.Key().String(), p.Limits); err != nil {
			return err
		}
	}
	if p.Port != 0 {
		if a.port, err = port.Hold(p.Port); err != nil && len(a.tasks) == 0 {
			return err
		}
	}
	a.plan, a.site, a.report.Port = p, p.Site, p.Port
	return nil
}
