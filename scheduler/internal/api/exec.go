package api

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	maxExecBytes = 16 << 10
	// How long either end of an exec waits for the other.
	attachWait = 30 * time.Second
)

// pipe joins a user's stream to a node's. Each handler sends on its own stream only.
type pipe struct {
	toNode     chan *schedv1.ExecRequest
	toUser     chan *schedv1.ExecResponse
	user, node chan struct{} // closed as that end arrives
	broken     context.Context
	breakOff   context.CancelFunc
}

type execs struct {
	mu    sync.Mutex
	pipes map[state.Step]*pipe
}

// meet waits for the other end. The caller must break the pipe off when it is done.
func (e *execs) meet(ctx context.Context, step state.Step, isUser bool) (*pipe, error) {
	e.mu.Lock()
	p := e.pipes[step]
	if p == nil {
		p = &pipe{toNode: make(chan *schedv1.ExecRequest), toUser: make(chan *schedv1.ExecResponse), user: make(chan struct{}), node: make(chan struct{})}
		p.broken, p.breakOff = context.WithCancel(context.Background())
		e.pipes[step] = p
		context.AfterFunc(p.broken, func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			delete(e.pipes, step)
		})
	}
	own, other := p.node, p.user
	if isUser {
		own, other = other, own
	}
	select {
	case <-own:
		e.mu.Unlock()
		return nil, conflict("the step is attached already")
	default:
		close(own)
	}
	e.mu.Unlock()

	select {
	case <-other:
		return p, nil
	case <-ctx.Done():
	case <-time.After(attachWait):
	}
	p.breakOff()
	return nil, conflict("node %s did not start the command; the job may have ended", step.Node)
}

// Exec runs a command beside a rank. Its input and output cross neither raft nor NATS.
func (s *Server) Exec(ctx context.Context, stream *connect.BidiStream[schedv1.ExecRequest, schedv1.ExecResponse]) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	step, err := s.addStep(ctx, first.GetOpen())
	if err != nil {
		return err
	}
	p, err := s.execs.meet(ctx, step, true)
	if err != nil {
		return err
	}
	defer p.breakOff()
	go func() {
		frame, err := first, error(nil)
		for frame.Open = nil; err == nil && pass(p, p.toNode, frame); {
			frame, err = stream.Receive()
		}
		if errors.Is(err, io.EOF) {
			pass(p, p.toNode, &schedv1.ExecRequest{InputEnded: true})
		}
	}()
	for {
		select {
		case frame := <-p.toUser:
			if err := stream.Send(frame); err != nil || frame.ExitCode != nil || frame.GetFailure() != "" {
				return err
			}
		case <-p.broken.Done():
			return conflict("the connection to node %s broke, and the command was stopped", step.Node)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Server) addStep(ctx context.Context, open *schedv1.ExecOpen) (state.Step, error) {
	if proto.Size(open) > maxExecBytes || strings.ContainsRune(strings.Join(open.GetCommand(), "")+open.GetTerminalType(), 0) {
		return state.Step{}, invalid("the command must be under %d bytes, and hold no NUL", maxExecBytes)
	}
	if err := s.owns(ctx, open.GetJob()); err != nil {
		return state.Step{}, err
	}
	now, err := read(s, func(v *state.View) (schedv1.JobState, error) { return v.StateOf(open.GetJob()) })
	if err == nil && now == schedv1.JobState_JOB_STATE_STARTING {
		err = s.await(ctx, open.GetJob(), schedv1.JobState_JOB_STATE_RUNNING)
	}
	if err != nil {
		return state.Step{}, err
	}
	result, err := propose(ctx, &statepb.Command{Command: &statepb.Command_AddStep{AddStep: open}})
	return result.Step, err
}

// Attach is the node's end of an exec. The node's name is part of the step, so it can meet only its own.
func (s *Server) Attach(ctx context.Context, stream *connect.BidiStream[wire.AttachRequest, schedv1.ExecRequest]) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	step, runs := state.Step{Attempt: first.GetId().Key(), Number: first.GetStep(), Node: callerOf(ctx).name}, false
	if s.State.Read(func(v *state.View) { runs = v.Runs(step.Node, step.Attempt.Job) }); !runs {
		return denied("node %s does not run job %d", step.Node, step.Attempt.Job)
	}
	p, err := s.execs.meet(ctx, step, false)
	if err != nil {
		return err
	}
	go func() {
		defer p.breakOff() // only here, so that the last frame is passed on first
		for req, err := first, error(nil); err == nil && (req.GetFrame() == nil || pass(p, p.toUser, req.GetFrame())); {
			req, err = stream.Receive()
		}
	}()
	for {
		select {
		case frame := <-p.toNode:
			_ = stream.Send(frame) // a broken stream ends the receiver too
		case <-p.broken.Done():
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func pass[T any](p *pipe, to chan<- T, frame T) bool {
	select {
	case to <- frame:
		return true
	case <-p.broken.Done():
		return false
	}
}
