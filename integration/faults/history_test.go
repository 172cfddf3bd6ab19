package faults

import (
	"context"
	"math"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/anishathalye/porcupine"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/protocol/schedv1/schedv1connect"
)

// The calls in the history, each with its outcome. They work on two objects.
type (
	// The jobs, whose state is the last id.
	submit uint64
	lookUp struct {
		id    uint64
		found bool
	}
	// A setting that is used as a register. No value is written twice, and all are too large to matter.
	write uint64
	read  uint64
)

const firstValue = 100_000 // the setting's default

var model = porcupine.Model{
	Init: func() any { return uint64(0) },
	Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
		objects := make([][]porcupine.Operation, 2)
		for _, op := range all {
			switch op.Input.(type) {
			case submit, lookUp:
				objects[0] = append(objects[0], op)
			default:
				objects[1] = append(objects[1], op)
			}
		}
		return objects
	},
	Step: func(before, call, _ any) (legal bool, after any) {
		switch state := before.(uint64); call := call.(type) {
		case submit:
			return uint64(call) == state+1, uint64(call)
		case lookUp:
			return call.found == (call.id <= state), state
		case write:
			return true, uint64(call)
		default:
			return uint64(call.(read)) == state, state
		}
	},
}

type history struct {
	began   time.Time
	values  atomic.Uint64
	lastJob atomic.Uint64

	mu      sync.Mutex
	calls   []porcupine.Operation
	unknown []porcupine.Operation // writes that got no answer
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

func (h *history) add(began int64, call any) {
	op := porcupine.Operation{Input: call, Call: began, Return: h.now()}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, op)
	if id, ok := call.(submit); ok && uint64(id) > h.lastJob.Load() {
		h.lastJob.Store(uint64(id))
	}
}

func (h *history) addUnknown(began int64, call write) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.unknown = append(h.unknown, porcupine.Operation{Input: call, Call: began, Return: math.MaxInt64})
}

func (h *history) check(t testing.TB) {
	// A write without an answer may take effect at any later time. One that nobody read may as well never have.
	calls := slices.Concat(h.calls, slices.DeleteFunc(slices.Clone(h.unknown), func(w porcupine.Operation) bool {
		return !slices.ContainsFunc(h.calls, func(r porcupine.Operation) bool { return r.Input == read(w.Input.(write)) })
	}))
	t.Logf("the history has %d calls, and %d writes got no answer", len(calls), len(h.unknown))
	if verdict := porcupine.CheckOperationsTimeout(model, calls, rig.Patience); verdict != porcupine.Ok {
		breach(t, linearizable, "porcupine's verdict is %s", verdict)
	}
}

// pinned sends every call to one server, once, whatever has become of that server.
type pinned struct {
	transport *http.Transport
	token     string
}

func (p pinned) Do(req *http.Request) (*http.Response, error) {
	req.Header.Set("Authorization", "Bearer "+p.token)
	return p.transport.RoundTrip(req)
}

func (w *world) pin(server *host) schedv1connect.SchedulerClient {
	transport := link.NewTransport(identity.Dial(must(identity.ParseToken(w.Token())).GetPin(), nil))
	w.T.Cleanup(transport.CloseIdleConnections)
	return schedv1connect.NewSchedulerClient(pinned{transport, w.Token()}, "https://"+server.api())
}

// probe reads and writes through one server. Readers have their own pace, so that none waits behind a hung write.
func (l *load) probe(server *host) {
	h, api := l.history, l.pin(server)
	repeat := func(every time.Duration, call func(ctx context.Context, began int64)) {
		l.repeat(every, func(int) {
			ctx, cancel := context.WithTimeout(l.alive, 2*grace)
			defer cancel()
			call(ctx, h.now())
		})
	}
	repeat(200*time.Millisecond, func(ctx context.Context, began int64) {
		value := h.values.Add(1)
		if _, err := api.Configure(ctx, &schedv1.ConfigureRequest{Change: &schedv1.Settings{RetainedJobs: new(uint32(firstValue + value))}}); err != nil {
			h.addUnknown(began, write(value))
		} else {
			h.add(began, write(value))
		}
	})
	repeat(100*time.Millisecond, func(ctx context.Context, began int64) {
		if resp, err := api.Configure(ctx, &schedv1.ConfigureRequest{}); err == nil {
			h.add(began, read(resp.GetSettings().GetRetainedJobs()-firstValue))
		}
	})
	repeat(100*time.Millisecond, func(ctx context.Context, began int64) {
		id := max(h.lastJob.Load()+uint64(began/1000%2), 1) // the newest, or the next
		if _, err := api.GetJob(ctx, &schedv1.GetJobRequest{Job: &schedv1.JobRef{Id: id}}); err == nil || connect.CodeOf(err) == connect.CodeNotFound {
			h.add(began, lookUp{id, err == nil})
		}
	})
	repeat(200*time.Millisecond, func(ctx context.Context, _ int64) {
		resp, _ := api.ListMembers(ctx, &schedv1.ListMembersRequest{}) // the last known leader then stays
		for _, m := range resp.GetMembers() {
			if m.GetLeader() {
				l.leader.Store(&m.Name)
			}
		}
	})
}
