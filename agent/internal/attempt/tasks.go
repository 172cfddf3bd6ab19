package attempt

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/agent/internal/logs"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	collectTimeout = time.Minute
	// How long a rank that only lost a peer keeps quiet, for that peer to end and be reported.
	peerPatience = 10 * time.Second
	// Of all of a node's tasks together. With the other bounds it keeps a report under 64 KiB.
	evidenceBytes = 24 << 10
	// How many failures keep their whole message and last lines. The first is what matters.
	explainedFailures = 3
)

// task is one rank of step 0.
type task struct {
	rank   uint32
	shim   *shim.Task       // nil in an interactive job
	report *wire.TaskReport // the one in the attempt's report

	logSize int64
	wroteNs int64 // zero until it has written
}

func (t *task) running() bool { return t.report.GetEndedNs() == 0 }

func (a *Attempt) task(rank uint32) *task {
	if i := slices.IndexFunc(a.tasks, func(t *task) bool { return t.rank == rank }); i >= 0 {
		return a.tasks[i]
	}
	return nil
}

// add lists a task as started, unless the report knows more already.
func (a *Attempt) add(rank uint32, s *shim.Task, started time.Time) *task {
	t := &task{rank: rank, shim: s, report: a.reportOf(0, rank)}
	if t.report.GetStartedNs() == 0 {
		t.report.StartedNs = started.UnixNano()
	}
	a.tasks = append(a.tasks, t)
	return t
}

// reportOf finds a task's entry in the report, or makes one.
func (a *Attempt) reportOf(step, rank uint32) *wire.TaskReport {
	for _, r := range a.report.GetTasks() {
		if r.GetStep() == step && r.GetRank() == rank {
			return r
		}
	}
	r := &wire.TaskReport{Step: step, Rank: rank}
	a.report.Tasks = append(a.report.Tasks, r)
	return r
}

func (a *Attempt) follow(t *task) {
	a.ship(t)
	a.watch(t)
}

// watch sends word to a.ended once the task has ended.
func (a *Attempt) watch(t *task) {
	if t.shim == nil || !t.running() {
		return
	}
	a.helpers.Go(func() {
		finishMetering := a.meterCards(t.rank)
		ended := awaitAll(a.wanted.Done(), []*shim.Task{t.shim})
		if cardUse := finishMetering(); ended {
			a.announce(a.conclude(t.rank, t.shim.Exit(), cardUse))
		}
	})
}

func (a *Attempt) announce(ended *wire.TaskReport) {
	select {
	case a.ended <- ended:
	case <-a.wanted.Done():
	}
}

func (a *Attempt) conclude(rank uint32, exit shim.Exit, cardUse []*schedv1.Supply) *wire.TaskReport {
	request := &backendv1.CollectRequest{Scratch: a.scratch(rank), ExitCode: int32(exit.Code)}
	if exit.Code != 0 {
		request.LogEnd = logs.End(a.logPath(rank))
	}
	ctx, cancel := context.WithTimeout(a.wanted, collectTimeout)
	defer cancel()
	collected, err := a.node.Backends.Collect(ctx, a.spec.GetBackend(), request)
	if err != nil && a.wanted.Err() == nil {
		a.note(rank, fmt.Sprintf("the task's evidence cannot be collected: %v", err))
	}
	failure := a.failureOf(rank, exit, collected)
	if failure.GetCause() == schedv1.Cause_CAUSE_EXIT && collected.GetLostPeer() && a.awaitPeersFailure() {
		failure = nil
	}
	r := &wire.TaskReport{
		Rank: rank, EndedNs: exit.At.UnixNano(), ExitCode: int32(exit.Code), Signal: exit.Signal, Failure: failure,
	}
	if failure != nil {
		r.Suspicion = fmt.Sprintf("%.100s", collected.GetSuspicion())
	}
	offered, room := slices.Concat(collected.GetEvidence(), a.usage(exit, collected.GetEvidence()), cardUse), evidenceBytes/int(a.localSize())
	for _, supply := range offered {
		if size := proto.Size(supply); size <= room {
			r.Evidence, room = append(r.Evidence, supply), room-size
		}
	}
	if dropped := len(offered) - len(r.Evidence); dropped > 0 {
		a.note(rank, fmt.Sprintf("%d of the task's %d pieces of evidence do not fit in the node's report", dropped, len(offered)))
	}
	return r
}

// awaitPeersFailure reports whether the gang is soon stopped for another reason. A rank that crashes
// closes its sockets well before it exits, so its peers may well exit first.
func (a *Attempt) awaitPeersFailure() bool {
	if a.worldSize() == 1 {
		return false
	}
	select {
	case <-a.going.Done():
		return true
	case <-time.After(peerPatience):
		return false
	}
}

// usage is what a task took of its host. If it ran a model of a card, these figures are modelled too.
func (a *Attempt) usage(exit shim.Exit, results []*schedv1.Supply) []*schedv1.Supply {
	if exit.Lost {
		return nil
	}
	evidence := contract.Evidence{Kind: contract.Measured, Source: "the task's processes on " + a.node.Name}
	if slices.ContainsFunc(results, func(s *schedv1.Supply) bool { return s.GetKind() == string(contract.Modelled) }) {
		evidence = contract.Evidence{Kind: contract.Modelled, Source: "the model's processes on " + a.node.Name}
	}
	return schedv1.FromSupplies([]contract.Supply{
		{Name: "peak-memory-bytes", Amount: exit.PeakMemory, Text: jobspec.FormatBytes(exit.PeakMemory), Evidence: evidence, Noisy: true},
		{Name: "cpu-time-ns", Amount: uint64(exit.CPUTime), Text: exit.CPUTime.Round(time.Millisecond).String(), Evidence: evidence, Noisy: true},
	})
}

// record enters a task's end in the report.
func (a *Attempt) record(ended *wire.TaskReport) {
	failures := 0
	for _, t := range a.tasks {
		if t.report.GetFailure() != nil {
			failures++
		}
	}
	if f := ended.GetFailure(); f != nil && failures >= explainedFailures {
		f.Message, f.LastLines = fmt.Sprintf("rank %d on node %s failed", ended.GetRank(), a.node.Name), ""
	}
	proto.Merge(a.reportOf(ended.GetStep(), ended.GetRank()), ended)
}
