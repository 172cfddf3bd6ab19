package agent

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
)

// transcript is all that an exec sent.
type transcript struct {
	output, errors string
	last           *schedv1.ExecResponse
}

// exec adds a step, sends it the input, and reads until the last frame, or until the output says hangUpAt.
func (j job) exec(open *schedv1.ExecOpen, hangUpAt string, input ...*schedv1.ExecRequest) (got transcript) {
	done := make(chan struct{})
	j.change(func() {
		a := j.assignments[j.id]
		a.Steps = append(a.Steps, &wire.Step{Number: uint32(len(a.Steps)) + 1, Open: open})
		j.onAttach = func(stream *execStream) {
			defer close(done)
			for _, frame := range input {
				_ = stream.Send(frame)
			}
			for hangUpAt == "" || !strings.Contains(got.output, hangUpAt) {
				received, err := stream.Receive()
				if err != nil {
					return
				}
				got.last = received.GetFrame()
				got.output, got.errors = got.output+string(got.last.GetOutput()), got.errors+string(got.last.GetErrorOutput())
			}
		}
	})
	<-done
	return got
}

func (j job) stepEnded(number uint32) (ended *wire.TaskReport) {
	j.t.Helper()
	j.report("the step's end", func(r *wire.Report) bool {
		for _, task := range r.GetTasks() {
			if task.GetStep() == number && task.GetEndedNs() != 0 {
				ended = task
			}
		}
		return ended != nil
	})
	return ended
}

func shell(rank uint32, script string) *schedv1.ExecOpen {
	return &schedv1.ExecOpen{Rank: rank, Command: []string{"sh", "-c", script}}
}

func TestExec(t *testing.T) {
	r := newRig(t)
	j := r.assign(awaitGo, onCards("toy0", "toy2"))
	j.started()
	r.stop()
	r.start()

	got := j.exec(shell(1, `cat; echo $RANK $TOY_CARDS >/dev/stderr; exit 5`), "", &schedv1.ExecRequest{Input: []byte("in\xff"), InputEnded: true})
	if got.output != "in\xff" || got.errors != "1 0,2\n" || got.last.GetExitCode() != 5 || j.stepEnded(1).GetExitCode() != 5 {
		t.Errorf("with pipes: %+v", got)
	}
	open := shell(0, `read line; stty size; echo $TERM $line`)
	open.Terminal, open.TerminalType = &schedv1.TerminalSize{Rows: 1, Columns: 1}, "vt100"
	got = j.exec(open, "", &schedv1.ExecRequest{Size: &schedv1.TerminalSize{Rows: 24, Columns: 80}}, &schedv1.ExecRequest{Input: []byte("hi\n")})
	if got.output != "hi\r\n24 80\r\nvt100 hi\r\n" || got.last.ExitCode == nil {
		t.Errorf("with a terminal: %+v", got)
	}
	expectWords(t, j.exec(&schedv1.ExecOpen{Command: []string{"no-such-program"}}, "").last.GetFailure(), "no-such-program", nodeName)
	j.stepEnded(3)

	j.exec(shell(0, `echo ready; exec sleep 600`), "ready", &schedv1.ExecRequest{Input: make([]byte, 1<<20)})
	if ended := j.stepEnded(4); ended.GetSignal() != "SIGHUP" {
		t.Errorf("without its caller it ended as %v", ended)
	}
	if got := j.exec(shell(0, `touch $MEET/go; exec sleep 600`), ""); got.last.GetExitCode() != 129 {
		t.Errorf("at its job's end: %+v", got)
	}
	if j.succeeds(); r.processes() > 0 {
		t.Error("an exec outlived its job")
	}
}

var interactive = withSpec(func(s *schedv1.JobSpec) { s.Command, s.Interactive = nil, true })

func TestInteractiveJobEndsWithItsExec(t *testing.T) {
	r := newRig(t)
	good, bad, cancelled := r.assign("", interactive), r.assign("", interactive), r.assign("", interactive)
	good.started()
	if got := good.exec(shell(0, `echo $SCHED_JOB_ID`), ""); got.output != "1\n" {
		t.Errorf("got %+v", got)
	}
	good.succeeds()
	bad.exec(shell(0, `exit 9`), "")
	bad.fails(schedv1.Cause_CAUSE_EXIT, "code 9")
	cancelled.started()
	cancelled.enter(wire.Phase_PHASE_STOP)
	cancelled.succeeds()
	r.assign("", interactive, withSpec(func(s *schedv1.JobSpec) { s.TimeLimit = durationpb.New(time.Millisecond) })).fails(schedv1.Cause_CAUSE_TIME_LIMIT)
}

func TestInteractiveJobThatNobodyEnters(t *testing.T) {
	r := newRig(t, func(r *rig) { r.config.execPatience = time.Millisecond })
	r.assign("", interactive).fails(schedv1.Cause_CAUSE_SETUP, "nobody entered")
}
