// Package leader runs one term of leadership: it packs requests, node reports
// and placements into raft entries, one entry at a time, and tells the nodes.
package leader

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/raftstore"
	"github.com/sched/sched/scheduler/internal/dispatch"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	maxRequests     = 512 // per entry
	maxRequestBytes = 8 << 20
	failurePause    = 10 * time.Millisecond
	complaintEvery  = time.Minute
	obstacleCheck   = time.Second // how long a caller waits on a commit before it is told what holds that up
)

// Bus carries messages to and from nodes, and may lose any of them.
type Bus interface {
	Publish(subject string, data []byte) error
	Subscribe(subject string, hear func(subject string, data []byte)) (stop func(), err error)
}

// Leader is one term.
type Leader struct {
	ctx   context.Context
	store *raftstore.Store
	state *state.State
	bus   Bus
	log   *slog.Logger

	requests        chan request
	work, heartbeat chan struct{}

	mu         sync.Mutex // taken before the state's
	dispatcher *dispatch.Dispatcher
	complained map[string]time.Time
}

type request struct {
	command *statepb.Command
	result  chan state.Result
}

// New prepares a term that lasts as long as ctx. The cluster must be founded.
func New(ctx context.Context, store *raftstore.Store, s *state.State, bus Bus, log *slog.Logger) *Leader {
	return &Leader{
		ctx: ctx, store: store, state: s, bus: bus, log: log,
		requests: make(chan request, maxRequests), work: make(chan struct{}, 1), heartbeat: make(chan struct{}, 1),
		dispatcher: dispatch.New(time.Now()), complained: map[string]time.Time{},
	}
}

// Context ends with the term.
func (l *Leader) Context() context.Context { return l.ctx }

// Silent names the nodes that have missed their last heartbeats. Do not call it inside the state's Read.
func (l *Leader) Silent() map[string]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.dispatcher.Silent()
}

// Propose commits a command. The error is the command's own, or one of raftstore's.
func (l *Leader) Propose(ctx context.Context, command *statepb.Command) (state.Result, error) {
	r := request{command, make(chan state.Result, 1)}
	queue, outcome := l.requests, raftstore.ErrNotLeader
	for overdue := time.Tick(obstacleCheck); ; {
		select {
		case queue <- r:
			queue, outcome = nil, raftstore.ErrUnknown
		case result := <-r.result:
			return result, result.Err
		case <-overdue:
			if err := l.store.Obstacle(); err != nil {
				return state.Result{}, fmt.Errorf("%w: %w", outcome, err)
			}
		case <-ctx.Done():
			return state.Result{}, ctx.Err()
		case <-l.ctx.Done():
			return state.Result{}, outcome
		}
	}
}

// Run returns when the term ends.
func (l *Leader) Run() error {
	stop, err := l.bus.Subscribe(wire.AllStatusSubjects, l.hear)
	if err != nil {
		return fmt.Errorf("cannot listen to the nodes: %w", err)
	}
	defer stop()
	var answering sync.WaitGroup
	defer answering.Wait()
	answering.Go(l.answerBeats)
	l.dispatch(dispatch.Greet)

	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var batch []request
		select {
		case <-l.ctx.Done():
			return nil
		case r := <-l.requests:
			batch = l.gather(r)
		case <-l.work:
		case <-timer.C:
		}
		timer.Reset(time.Until(l.commit(batch)))
	}
}

// gather takes the requests that arrived during the last commit.
func (l *Leader) gather(first request) []request {
	batch, size := []request{first}, proto.Size(first.command)
	for len(batch) < maxRequests && size < maxRequestBytes && len(l.requests) > 0 {
		r := <-l.requests
		batch, size = append(batch, r), size+proto.Size(r.command)
	}
	return batch
}

func (l *Leader) commit(batch []request) (wake time.Time) {
	now, commands := time.Now(), make([]*statepb.Command, len(batch))
	for i, r := range batch {
		commands[i] = r.command
	}
	l.dispatch(func(v *state.View) []dispatch.Message {
		commands, wake = l.dispatcher.Compose(v, now, commands)
		return nil
	})
	if len(commands) == 0 {
		return wake
	}
	applied, err := Commit(l.ctx, l.store, now, commands...)
	l.dispatch(func(v *state.View) []dispatch.Message { return l.dispatcher.Applied(v, applied) })
	for i, r := range batch {
		if err != nil {
			r.result <- state.Result{Err: err}
		} else {
			r.result <- applied.Results[len(commands)-len(batch)+i]
		}
	}
	if err != nil {
		time.Sleep(failurePause) // raft refuses at once while it hands over
		return wake
	}
	for _, command := range commands {
		if node := command.GetNodeDown(); node != "" {
			l.log.Warn("a node fell silent, and is lost", "node", node)
		} else if node := command.GetNodeUp(); node != "" {
			l.log.Info("a node is back", "node", node)
		}
	}
	return wake
}

// Commit makes one entry of the commands.
func Commit(ctx context.Context, store *raftstore.Store, now time.Time, commands ...*statepb.Command) (*state.Applied, error) {
	entry, err := state.Encode(now, commands)
	if err != nil {
		return nil, err
	}
	result, err := store.Apply(ctx, entry)
	applied, _ := result.(*state.Applied)
	return applied, err
}

func (l *Leader) hear(subject string, data []byte) {
	node, status := wire.Sender(subject), &wire.Status{}
	err := proto.Unmarshal(data, status)
	l.dispatch(func(v *state.View) (messages []dispatch.Message) {
		now := time.Now()
		if err == nil {
			messages, err = l.dispatcher.Hear(v, now, node, status)
		}
		if err != nil && now.Sub(l.complained[node]) > complaintEvery {
			l.complained[node] = now
			l.log.Error("ignoring a node", "node", node, "cause", err)
		}
		return messages
	})
	if status.GetBeat() != nil {
		signal(l.heartbeat)
	}
}

// answerBeats has its own goroutine, so that a slow disk starves no lease.
func (l *Leader) answerBeats() {
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.heartbeat:
		}
		l.mu.Lock()
		beats := l.dispatcher.TakeBeats()
		l.mu.Unlock()
		if len(beats) > 0 && l.store.Verify(l.ctx) == nil {
			l.dispatch(func(v *state.View) []dispatch.Message { return l.dispatcher.Answer(v, beats) })
		}
	}
}

// dispatch runs one step of the dispatcher, and sends what comes of it. The lock
// is held meanwhile, so that a node's messages leave in the order of their versions.
func (l *Leader) dispatch(step func(*state.View) []dispatch.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var messages []dispatch.Message
	l.state.Read(func(v *state.View) { messages = step(v) })
	for _, m := range messages {
		data, err := proto.Marshal(m.Desired)
		if err == nil {
			err = l.bus.Publish(wire.DesiredSubject(m.Node), data)
		}
		if err != nil {
			l.log.Warn("cannot reach a node; its next heartbeat will ask again", "node", m.Node, "cause", err)
		}
	}
	if l.dispatcher.Busy() {
		signal(l.work)
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
