package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/console"
	"github.com/sched/sched/agent/internal/shim"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	// The most grace that an exec gets, once its caller or its job has gone.
	execGrace = 2 * time.Second
	// How long the other end may take to answer, or to read the last frames.
	streamPatience = 10 * time.Second
	// The exit code of an exec that never ran, as in a shell.
	notRun = 127
)

// step is one exec.
type step struct {
	rank   uint32
	stop   func()
	orphan *shim.Task // if an earlier agent started it
	ended  bool
}

func orphanStep(rank uint32, t *shim.Task) *step {
	t.Stop()
	return &step{rank: rank, stop: t.Stop, orphan: t}
}

func (a *Attempt) endOrphan(number uint32, s *step) {
	if awaitAll(a.wanted.Done(), []*shim.Task{s.orphan}) {
		a.announce(stepReport(number, s.rank, s.orphan))
	}
}

func stepReport(number, rank uint32, t *shim.Task) *wire.TaskReport {
	if t == nil {
		return &wire.TaskReport{Step: number, Rank: rank, EndedNs: time.Now().UnixNano(), ExitCode: notRun}
	}
	exit := t.Exit()
	return &wire.TaskReport{
		Step: number, Rank: rank, StartedNs: t.StartedAt().UnixNano(), EndedNs: exit.At.UnixNano(), ExitCode: int32(exit.Code), Signal: exit.Signal,
	}
}

// startSteps brings the execs in line with the assignment.
func (a *Attempt) startSteps() {
	wanted := map[uint32]bool{}
	for _, s := range a.assignment().GetSteps() {
		number := s.GetNumber()
		if wanted[number] = true; a.steps[number] != nil || number == 0 {
			continue
		}
		ctx, stop := context.WithCancel(a.going)
		a.steps[number] = &step{rank: s.GetOpen().GetRank(), stop: stop}
		a.helpers.Go(func() {
			defer stop()
			a.announce(stepReport(number, s.GetOpen().GetRank(), a.serve(ctx, s)))
		})
	}
	for number, s := range a.steps {
		if !wanted[number] && !s.ended {
			s.stop()
		}
	}
	// The cluster lists a step until it has its end, so the report need not grow with every exec.
	a.report.Tasks = slices.DeleteFunc(a.report.Tasks, func(r *wire.TaskReport) bool { return r.GetStep() != 0 && !wanted[r.GetStep()] })
}

// stopSteps reports whether any has yet to end.
func (a *Attempt) stopSteps() (waiting bool) {
	for _, s := range a.steps {
		if !s.ended {
			s.stop()
			waiting = true
		}
	}
	return waiting
}

// serve runs one exec until it ends by itself, or with ctx or its stream. It gives the ended
// task, or nil if none started or the attempt is no longer wanted.
func (a *Attempt) serve(ctx context.Context, s *wire.Step) *shim.Task {
	connected, hangUp := context.WithCancel(a.wanted)
	defer hangUp()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(execGrace+time.Second, hangUp) })()
	stream, err := a.attach(ctx, connected, s.GetNumber())
	if err != nil {
		a.log.Warn("cannot attach an exec", "error", err)
		return nil
	}
	t, files, err := a.startStep(ctx, s)
	if err != nil {
		stream.finish(&schedv1.ExecResponse{Failure: clip(fmt.Sprintf("on node %s: %v", a.node.Name, err))}, hangUp, stream.ignore)
		return nil
	}
	defer files.Close()
	defer context.AfterFunc(connected, files.Close)()
	defer context.AfterFunc(ctx, t.Stop)()
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		files.Feed(stream)
		t.Stop()
		hangUp()
	}()
	files.Drain(stream)
	if !awaitAll(a.wanted.Done(), []*shim.Task{t}) {
		t.Stop() // nobody can reach it again
		return nil
	}
	files.Close()
	stream.finish(&schedv1.ExecResponse{ExitCode: new(int32(t.Exit().Code))}, hangUp, func() { <-fed })
	return t
}

func (a *Attempt) startStep(ctx context.Context, s *wire.Step) (*shim.Task, *console.Console, error) {
	open := s.GetOpen()
	if a.plan == nil || !slices.Contains(a.ranks(), open.GetRank()) {
		return nil, nil, fmt.Errorf("rank %d does not run here", open.GetRank())
	}
	l := a.launchOf(open.GetRank())
	if l.Command = open.GetCommand(); len(l.Command) == 0 {
		l.Command = []string{"/bin/sh"}
		if a.spec.GetImage() == "" {
			l.Command[0] = cmp.Or(a.site.Account.Shell, l.Command[0])
		}
	}
	if open.GetTerminalType() != "" {
		l.Env = append(l.Env, "TERM="+open.GetTerminalType())
	}
	spec, err := a.shimSpec(a.plan, open.GetRank(), l, open.GetTerminal() != nil)
	if err != nil {
		return nil, nil, err
	}
	// An interactive shell ignores SIGTERM. The time limit is the job's, and ends its execs too.
	spec.StopSignal, spec.Grace, spec.TimeLimit, spec.Warn = unix.SIGHUP, execGrace, 0, 0
	files, err := console.Open(open.GetTerminal())
	if err != nil {
		return nil, nil, err
	}
	t, err := a.startShim(ctx, a.taskDir(s.GetNumber(), open.GetRank()), spec, files.Files)
	if files.HandedOver(); err != nil {
		files.Close()
	}
	return t, files, err
}

// attachment is the node's end of an exec's stream.
type attachment struct {
	*connect.BidiStreamForClientSimple[wire.AttachRequest, schedv1.ExecRequest]
	sending sync.Mutex
}

// attach tries while ctx lasts, and gives a stream that lasts as long as connected.
func (a *Attempt) attach(ctx, connected context.Context, number uint32) (*attachment, error) {
	ctx, cancel := context.WithTimeout(ctx, streamPatience)
	defer cancel()
	at := &attachment{}
	err := link.Retry(ctx, func() (err error) {
		if at.BidiStreamForClientSimple, err = a.node.Fleet.Attach(connected); err != nil {
			return err
		}
		if at.BidiStreamForClientSimple.Send(&wire.AttachRequest{Id: a.id, Step: number}) != nil {
			_, err = at.Receive() // which has the reason
			return cmp.Or(err, errors.New("the stream closed at once"))
		}
		return nil
	})
	return at, err
}

func (at *attachment) Send(frame *schedv1.ExecResponse) error {
	at.sending.Lock()
	defer at.sending.Unlock()
	return at.BidiStreamForClientSimple.Send(&wire.AttachRequest{Frame: frame})
}

// finish sends the last frame, and lets the server hang up first: else it may drop frames that it has not read.
func (at *attachment) finish(last *schedv1.ExecResponse, hangUp, awaitEnd func()) {
	if at.Send(last) == nil {
		_ = at.CloseRequest() // the server has all that it needs
	}
	defer time.AfterFunc(streamPatience, hangUp).Stop()
	awaitEnd()
}

func (at *attachment) ignore() {
	for {
		if _, err := at.Receive(); err != nil {
			return
		}
	}
}
