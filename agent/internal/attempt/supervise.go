package attempt

import (
	"fmt"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/internal/wire"
)

// The server numbers execs from here. An interactive job ends with its first.
const firstExec = 1

// supervise returns when every task of every step has ended, or the attempt is not wanted.
func (a *Attempt) supervise() {
	if len(a.tasks) == 0 {
		return
	}
	stopped, listen := a.going.Done(), a.silenceTicks()
	noExec, outOfTime := a.interactiveTimers()
	for a.wanted.Err() == nil {
		if a.anyRunning() {
			a.startSteps()
		} else if !a.stopSteps() {
			return
		}
		select {
		case <-a.wanted.Done():
		case <-a.updated:
		case <-stopped:
			if stopped = nil; a.wanted.Err() == nil {
				a.eachShim((*shim.Task).Stop)
				a.endInteractive(shim.Exit{Stopped: true})
			}
		case ended := <-a.ended:
			a.taskEnded(ended)
		case now := <-listen:
			if silence := a.silence(now); !proto.Equal(silence, a.report.GetSilence()) {
				a.report.Silence = silence
				a.send()
			}
		case blob := <-a.saver.results():
			a.noteCheckpoint(blob)
			a.send()
		case <-noExec:
			if len(a.steps) == 0 && a.anyRunning() {
				a.fail(fmt.Errorf("the job is interactive, and nobody entered it within %v", a.node.ExecPatience))
				a.endInteractive(shim.Exit{})
			}
		case <-outOfTime:
			a.endInteractive(shim.Exit{TimedOut: true})
		}
	}
}

func (a *Attempt) anyRunning() bool { return slices.ContainsFunc(a.tasks, (*task).running) }

func (a *Attempt) taskEnded(ended *wire.TaskReport) {
	if a.wanted.Err() != nil {
		return // its verdict may have been cut short
	}
	a.record(ended)
	if number := ended.GetStep(); number != 0 {
		a.steps[number].ended = true
		if number == firstExec {
			a.endInteractive(shim.Exit{Code: int(ended.GetExitCode()), Signal: ended.GetSignal(), Stopped: a.going.Err() != nil})
		}
	}
	if a.anyRunning() {
		a.report.Silence = a.silence(time.Now())
	} else {
		a.report.Silence = nil
	}
	// The last success travels with the release.
	if ended.GetFailure() != nil || a.anyRunning() {
		a.send()
	}
}

// interactiveTimers does for an interactive job what shims do for any other.
func (a *Attempt) interactiveTimers() (noExec, outOfTime <-chan time.Time) {
	if !a.spec.GetInteractive() {
		return nil, nil
	}
	age := time.Since(time.Unix(0, a.tasks[0].report.GetStartedNs()))
	if a.order.GetNodeRank() == 0 {
		noExec = time.After(a.node.ExecPatience - age)
	}
	if limit := a.spec.GetTimeLimit().AsDuration(); limit > 0 {
		outOfTime = time.After(limit - age)
	}
	return noExec, outOfTime
}

// endInteractive ends the ranks that have no process of their own.
func (a *Attempt) endInteractive(exit shim.Exit) {
	for _, t := range a.tasks {
		if t.shim == nil && t.running() {
			a.record(&wire.TaskReport{
				Rank: t.rank, EndedNs: time.Now().UnixNano(), ExitCode: int32(exit.Code), Signal: exit.Signal,
				Failure: a.failureOf(t.rank, exit, nil),
			})
		}
	}
}

func (a *Attempt) silenceTicks() <-chan time.Time {
	limit := a.spec.GetNoOutput().AsDuration()
	if limit <= 0 || a.spec.GetInteractive() {
		return nil
	}
	return time.Tick(min(max(limit/10, 10*time.Millisecond), time.Second))
}

// silence names the rank that fell silent first, if all that run have been silent for no_output.
func (a *Attempt) silence(now time.Time) *wire.Silence {
	limit := a.spec.GetNoOutput().AsDuration()
	if limit <= 0 || a.spec.GetInteractive() {
		return nil
	}
	var silences []*wire.Silence
	silent := true
	for _, t := range a.tasks {
		// The time alone would not do: freeing the disk under a log changes it.
		if info, err := os.Stat(a.logPath(t.rank)); err == nil && info.Size() != t.logSize {
			t.logSize, t.wroteNs = info.Size(), info.ModTime().UnixNano()
		}
		if now.Sub(time.Unix(0, max(t.wroteNs, t.report.GetStartedNs()))) < limit {
			silent = false
		}
		if t.running() {
			silences = append(silences, &wire.Silence{Rank: t.rank, SinceNs: t.wroteNs})
		}
	}
	if !silent {
		return nil
	}
	return wire.FirstSilence(silences)
}
