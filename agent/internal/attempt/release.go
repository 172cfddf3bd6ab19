package attempt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sched/sched/agent/internal/logs"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/internal/archive"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	// The most grace that tasks get when they end with the agent.
	exitGrace = 2 * time.Second
	// How long the logs of an abandoned attempt may take to leave.
	lastLogsPatience = 5 * time.Second
)

// shipping is the attempt's logs on their way to the servers.
type shipping struct {
	ctx      context.Context
	cancel   func()
	complete chan struct{}
	finish   func() // says that nothing more will be written, and waits
	running  sync.WaitGroup
}

func newShipping(ctx context.Context) *shipping {
	s := &shipping{complete: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.finish = sync.OnceFunc(func() {
		close(s.complete)
		s.running.Wait()
	})
	return s
}

func (a *Attempt) ship(t *task) {
	s := a.shipping
	s.running.Go(func() {
		if err := a.node.Logs.Ship(s.ctx, a.id, t.rank, a.logPath(t.rank), s.complete); err != nil && s.ctx.Err() == nil {
			a.log.Error("the end of a log is lost", "rank", t.rank, "error", err)
		}
	})
}

// finishLogs waits for the servers for as long as they want the attempt, and briefly beyond.
func (a *Attempt) finishLogs() {
	defer context.AfterFunc(a.wanted, func() { time.AfterFunc(lastLogsPatience, a.shipping.cancel) })()
	a.shipping.finish()
}

// note tells the job's owner something, in a rank's log.
func (a *Attempt) note(rank uint32, text string) {
	if err := logs.Note(a.logPath(rank), text); err != nil {
		a.log.Warn("cannot write to a job's log", "text", text, "error", err)
	}
}

// windUp hands over what the ended tasks left, and releases the attempt.
func (a *Attempt) windUp() {
	if len(a.tasks) > 0 && a.plan != nil {
		succeeded := a.going.Err() == nil && a.report.GetFailure() == nil &&
			!slices.ContainsFunc(a.tasks, func(t *task) bool { return t.report.GetFailure() != nil })
		// Another node may yet fail, and the next attempt would want the checkpoint.
		leadsOthers := a.order.GetNodeRank() == 0 && len(a.order.GetAddresses()) > 1
		if blob := a.saver.finish(a.wanted, !succeeded || leadsOthers); blob != nil {
			a.noteCheckpoint(blob)
		}
		if err := a.storeOutputs(); err != nil && a.wanted.Err() == nil {
			err = fmt.Errorf("the job's outputs cannot be stored: %w", err)
			a.note(a.tasks[0].rank, err.Error())
			a.fail(err)
		}
	}
	if a.examineDevices(); a.wanted.Err() != nil {
		return
	}
	a.vacate()
	if a.finishLogs(); a.wanted.Err() == nil {
		a.report.Released, a.report.Silence = true, nil
		a.commit()
	}
}

func (a *Attempt) storeOutputs() error {
	var patterns []string
	for _, output := range a.spec.GetOutputs() {
		patterns = append(patterns, output.GetName())
	}
	if len(patterns) == 0 {
		return nil
	}
	var entries []archive.Entry
	err := a.site.Account.Do(func() (err error) {
		// The client warns of those that no node has.
		entries, _, err = archive.Match(a.site.Folder, patterns)
		return err
	})
	if err != nil || len(entries) == 0 {
		return err
	}
	blob, err := a.node.Blobs.Upload(a.wanted, a.id.GetJob(), a.site.Account, entries)
	if err == nil {
		a.report.Outputs = blob
	}
	return err
}

func (a *Attempt) noteCheckpoint(blob *schedv1.Blob) {
	a.report.Checkpoint, a.report.CheckpointNs = blob, max(time.Now().UnixNano(), a.report.GetCheckpointNs()+1)
}

// vacate makes the node fit for the next job. No process of this one may be left.
func (a *Attempt) vacate() {
	a.port.Release()
	if err := a.node.Cgroups.Remove(a.id.Key().String()); err != nil {
		a.log.Warn("cannot remove a job's cgroup", "error", err)
	}
	if !a.oweEpilog {
		return
	}
	a.oweEpilog = false
	if err := a.runHook(a.alive, "epilog", a.node.Epilog); err != nil && a.alive.Err() == nil {
		a.log.Error("an epilog failed", "error", err)
		a.report.Drain = clip(err.Error())
	}
}

// clearAway ends an abandoned attempt. It reports false if the agent exits first.
func (a *Attempt) clearAway() bool {
	a.helpers.Wait()
	a.saver.finish(a.wanted, false)
	if !a.report.GetReleased() {
		if !awaitAll(a.alive.Done(), a.liveShims()) {
			return false
		}
		if a.vacate(); a.alive.Err() != nil {
			return false
		}
		a.report.Released = true // so that its cards are free, however long the rest takes
		a.send()
		a.finishLogs()
	}
	// In this order, an entry never outlives the claims that keep its tasks from running again.
	err := a.node.Journal.Delete(a.id)
	if err == nil {
		err = removeTree(a.dir)
	}
	if err != nil {
		a.log.Warn("cannot remove a job's files", "error", err)
	}
	return true
}

// letGo ends the attempt's goroutines. Tasks that still run are left to the next agent.
func (a *Attempt) letGo() {
	a.helpers.Wait()
	a.saver.finish(a.wanted, false)
	if a.node.StopOnExit {
		a.eachShim((*shim.Task).Stop)
		if !awaitAll(time.After(exitGrace), a.liveShims()) {
			a.eachShim((*shim.Task).Kill)
			awaitAll(time.After(exitGrace), a.liveShims())
		}
		_ = a.node.Cgroups.Remove(a.id.Key().String()) // or else the next agent does
	}
	a.shipping.cancel()
	a.shipping.finish()
	a.eachShim((*shim.Task).Release)
	a.port.Release()
}

func awaitAll[T any](limit <-chan T, tasks []*shim.Task) bool {
	for _, t := range tasks {
		select {
		case <-t.Done():
		case <-limit:
			return false
		}
	}
	return true
}

// Sweep kills and removes what lies in the node's folder under any name but the known ones.
func Sweep(ctx context.Context, node *Node, known []string) error {
	entries, err := os.ReadDir(node.Dir)
	for _, entry := range entries {
		if slices.Contains(known, entry.Name()) {
			continue
		}
		dir := filepath.Join(node.Dir, entry.Name())
		found, _ := os.ReadDir(filepath.Join(dir, tasksFolder)) // it may not have got so far
		var tasks []*shim.Task
		for _, f := range found {
			if t, err := shim.Recover(filepath.Join(dir, tasksFolder, f.Name())); err == nil {
				t.Kill()
				tasks = append(tasks, t)
			}
		}
		if !awaitAll(ctx.Done(), tasks) {
			return ctx.Err()
		}
		err = errors.Join(err, node.Cgroups.Remove(entry.Name()), removeTree(dir))
	}
	return err
}
