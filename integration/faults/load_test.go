package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

// longJob outlasts the loss of its node, so that a second attempt would meet the first.
const longJob = 4 * grace

// load is the cluster's users. Each submits a job, waits for it, and submits the next.
type load struct {
	*world
	witness witness
	history *history
	admin   *client.Client
	leader  atomic.Pointer[string]
	ended   atomic.Int64 // jobs that ran

	busy, alive context.Context // no job is submitted after the first ends, and none awaited after the second
	rest, leave context.CancelFunc
	users       sync.WaitGroup

	mu   sync.Mutex
	jobs []*promise
}

// promise is an acknowledged submit, and what its user was told afterwards.
type promise struct {
	id        uint64
	spec      *schedv1.JobSpec
	cancelled bool
	result    *schedv1.Job
}

func startLoad(w *world, seed uint64) *load {
	l := &load{world: w, witness: witness(filepath.Join(w.Base, "witness")), history: &history{began: time.Now()}, admin: w.Client()}
	rig.Must(w.T, os.Mkdir(string(l.witness), 0o755))
	l.leader.Store(&w.servers[0].Name)
	l.alive, l.leave = context.WithCancel(context.Background())
	l.busy, l.rest = context.WithCancel(l.alive)
	w.T.Cleanup(func() { l.leave(); l.users.Wait() })

	short := func(r *rand.Rand) *schedv1.JobSpec {
		return l.spec([]uint32{1, 1, 1, 2, 2, 3}[r.IntN(6)], 1+r.Uint32N(2), time.Duration(r.IntN(1000))*time.Millisecond, r.IntN(2) == 0)
	}
	fenced := func(r *rand.Rand) *schedv1.JobSpec { return l.spec(1+r.Uint32N(2), 0, longJob, true) }
	unfenced := func(*rand.Rand) *schedv1.JobSpec { return l.spec(1, 1, longJob, false) }
	held := func(*rand.Rand) *schedv1.JobSpec { return &schedv1.JobSpec{Command: []string{"true"}, Hold: true} }
	for i, next := range []func(*rand.Rand) *schedv1.JobSpec{short, short, short, short, fenced, fenced, unfenced, held} {
		cluster, random := w.Via(w.servers[i%3].Daemon).Client(), rand.New(rand.NewPCG(seed, uint64(i+1)))
		l.repeat(200*time.Millisecond, func(turn int) {
			spec := next(random)
			spec.Name = fmt.Sprintf("user-%d-%d", i, turn)
			l.use(cluster, spec, spec.GetHold() || random.IntN(12) == 0, random.IntN(4) == 0)
		})
	}
	l.repeat(100*time.Millisecond, func(int) { addBallast(l.alive, l.admin) })
	for _, server := range w.servers {
		l.probe(server)
	}
	return l
}

func (l *load) repeat(every time.Duration, act func(turn int)) {
	l.users.Go(func() {
		for turn, pace := 1, time.Tick(every); l.busy.Err() == nil; turn++ {
			act(turn)
			<-pace
		}
	})
}

func (l *load) spec(nodes, cards uint32, lasts time.Duration, fence bool) *schedv1.JobSpec {
	return &schedv1.JobSpec{
		Command: []string{must(os.Executable()), taskCommand, string(l.witness), lasts.String(), strconv.FormatBool(fence)},
		Nodes:   nodes, GpuMilli: 1000 * cards, CpuMilli: 100, Fence: fence, AllowModelled: true,
	}
}

// insist repeats a call beyond the client's own patience.
func insist[Req, Resp any](l *load, call func(context.Context, *Req) (*Resp, error), req *Req) *Resp {
	for ; l.alive.Err() == nil; time.Sleep(50 * time.Millisecond) {
		if resp, err := call(l.alive, req); err == nil || connect.CodeOf(err) == connect.CodeNotFound {
			return resp
		}
	}
	return nil
}

// use sees one job through. With again, it acts as if the answer to its submit had been lost.
func (l *load) use(cluster *client.Client, spec *schedv1.JobSpec, cancel, again bool) {
	request, began := &schedv1.SubmitRequest{Spec: spec, IdempotencyKey: spec.GetName()}, l.history.now()
	p := &promise{id: insist(l, cluster.Submit, request).GetId(), spec: spec, cancelled: cancel}
	if p.id == 0 {
		return
	}
	l.history.add(began, submit(p.id))
	l.mu.Lock()
	l.jobs = append(l.jobs, p)
	l.mu.Unlock()
	if again {
		insist(l, cluster.Submit, request)
	}
	job := &schedv1.JobRef{Id: p.id}
	if cancel {
		insist(l, cluster.CancelJob, &schedv1.CancelJobRequest{Job: job})
	}
	p.result = insist(l, cluster.GetJob, &schedv1.GetJobRequest{Job: job, WaitFor: schedv1.JobState_JOB_STATE_SUCCEEDED}).GetJob()
	if p.result.GetState() == schedv1.JobState_JOB_STATE_SUCCEEDED {
		l.witness.note(event{What: committed, Job: p.id})
		l.ended.Add(1)
	}
}

// ballast makes a large entry that the state refuses. So the log grows, and servers take and send snapshots.
func ballast() *schedv1.SubmitRequest {
	padding := strings.Repeat("x", 100<<10)
	return &schedv1.SubmitRequest{Spec: &schedv1.JobSpec{Command: []string{padding, padding}, After: []*schedv1.Dependency{{Job: 1 << 60, When: "ended"}}}}
}

func addBallast(ctx context.Context, cluster *client.Client) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = cluster.Submit(ctx, ballast()) // it always fails
}

// awaitProgress returns once jobs run to their end again, so that the next fault meets a cluster at work.
func (l *load) awaitProgress(patience time.Duration) {
	for wanted, deadline := l.ended.Load()+4, time.Now().Add(patience); l.ended.Load() < wanted; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			breach(l.T, everyJobEnds, "all is mended, and jobs have not gone on for %v:\n%s\n%s", patience, l.Run("jobs"), l.Run("nodes"))
			l.T.FailNow()
		}
	}
}

func (l *load) finish(patience time.Duration) {
	l.rest()
	rig.Write(l.T, l.witness.path("enough"), "")
	defer time.AfterFunc(patience, l.leave).Stop()
	l.users.Wait()
}
