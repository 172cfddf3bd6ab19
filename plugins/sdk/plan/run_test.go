package plan

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

const training = `
steps: 40
buffers:
  count: {dtype: uint8, shape: [1], fill: 100, persistent: true}
  history: {dtype: uint8, shape: [40], save: "out/history{rank}.npy"}` + counting

// counter is a device on which a step notes the count in the history, and raises it.
type counter struct {
	buffers [2][]byte
	before  func(ctx context.Context, done int) error // each batch
}

func (c *counter) Write(_ context.Context, buffer int, r io.Reader) error {
	_, err := io.ReadFull(r, c.buffers[buffer])
	return err
}

func (c *counter) Read(_ context.Context, buffer int, w io.Writer) error {
	_, err := w.Write(c.buffers[buffer])
	return err
}

func (c *counter) Run(ctx context.Context, steps int) (time.Duration, error) {
	count := &c.buffers[0][0]
	if c.before != nil {
		if err := c.before(ctx, int(*count-100)); err != nil {
			return 0, err
		}
	}
	for range steps {
		c.buffers[1][*count-100] = *count
		*count++
	}
	return time.Duration(steps), nil
}

func newTask(t *testing.T) *backendv1.PrepareRequest {
	return &backendv1.PrepareRequest{Spec: &schedv1.JobSpec{Plan: training}, Gang: &backendv1.Gang{}, Folder: t.TempDir(), Checkpoints: t.TempDir()}
}

func attempt(ctx context.Context, t *testing.T, task *backendv1.PrepareRequest, before func(context.Context, int) error) (Outcome, string, error) {
	task.Attempt++
	p, err := dialect.Load(task)
	check(t, err)
	var log strings.Builder
	o, err := p.Run(ctx, task, &counter{[2][]byte{make([]byte, 1), make([]byte, 40)}, before}, &log)
	return o, log.String(), err
}

// stopMidway runs an attempt that gets the stop signal, and returns how far it came.
func stopMidway(t *testing.T, task *backendv1.PrepareRequest) uint64 {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	o, _, err := attempt(ctx, t, task, func(working context.Context, done int) error {
		if done >= 5 {
			stop()
		}
		return working.Err()
	})
	if err == nil || !strings.Contains(err.Error(), "stopped after step") || o.Steps <= 5 {
		t.Fatalf("%+v: %v", o, err)
	}
	return o.Steps
}

func finish(t *testing.T, task *backendv1.PrepareRequest, from uint64, inLog string) {
	t.Helper()
	o, log, err := attempt(t.Context(), t, task, nil)
	check(t, err)
	if want := (Outcome{from, 40 - from, time.Duration(40 - from)}); o != want || !strings.Contains(log, inLog) {
		t.Errorf("got %+v, want %+v, with %q in the log:\n%s", o, want, inLog, log)
	}
	var history []byte
	for count := range byte(40) {
		history = append(history, 100+count)
	}
	saved, err := os.ReadFile(filepath.Join(task.Folder, forRank("out/history{rank}.npy", task.Gang.Rank)))
	if err != nil || !bytes.HasSuffix(saved, history) {
		t.Errorf("saved %q: %v", saved, err)
	}
}

func TestTheStopSignalCheckpoints(t *testing.T) {
	task := newTask(t)
	done := stopMidway(t, task)
	partial := filepath.Join(task.Checkpoints, partialPrefix("plan-rank-0.checkpoint")+"killed")
	check(t, os.WriteFile(partial, nil, 0o644))
	finish(t, task, done, "resumed from step")
	if _, err := os.Stat(partial); err == nil {
		t.Error("a killed attempt's partial file is still there")
	}
}

func TestACrashResumesFromTheLastInterval(t *testing.T) {
	task, lost, reached := newTask(t), errors.New("the card is lost"), 0
	task.Spec.CheckpointEvery = durationpb.New(1)
	_, _, err := attempt(t.Context(), t, task, func(_ context.Context, done int) error {
		if reached = done; done >= 5 {
			return lost
		}
		return nil
	})
	if !errors.Is(err, lost) {
		t.Fatal(err)
	}
	finish(t, task, uint64(reached), "resumed from step")
}

func TestARunawayKernelDoesNotOutlastTheGracePeriod(t *testing.T) {
	task := newTask(t)
	task.Spec.Grace = durationpb.New(time.Millisecond)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	_, _, err := attempt(ctx, t, task, func(working context.Context, _ int) error {
		stop()
		<-working.Done()
		return working.Err()
	})
	if err == nil || !strings.Contains(err.Error(), "stopped while a kernel ran") {
		t.Errorf("got %v", err)
	}
}

func TestARankNeverTakesAnothersState(t *testing.T) {
	task := newTask(t)
	stopMidway(t, task)
	task.Gang.Rank = 1
	finish(t, task, 0, "rank 1 has no checkpoint (without shared storage")

	check(t, os.Rename(filepath.Join(task.Checkpoints, "plan-rank-0.checkpoint"), filepath.Join(task.Checkpoints, "plan-rank-1.checkpoint")))
	if _, _, err := attempt(t.Context(), t, task, nil); err == nil || !strings.Contains(err.Error(), "state of rank 0, not of rank 1") {
		t.Errorf("got %v", err)
	}
}

func TestAnUnsoundCheckpointIsNeverRestored(t *testing.T) {
	task := newTask(t)
	stopMidway(t, task)
	path := filepath.Join(task.Checkpoints, "plan-rank-0.checkpoint")
	sound, err := os.ReadFile(path)
	check(t, err)
	changed := func(at int) []byte {
		file := bytes.Clone(sound)
		file[at]++
		return file
	}
	for _, damaged := range [][]byte{nil, sound[:len(sound)-1], changed(48), changed(len(sound) - 10)} {
		check(t, os.WriteFile(path, damaged, 0o644))
		finish(t, task, 0, "is damaged; starting from step 0")
	}
	task.Spec.Plan += "\ncolour: red"
	for want, file := range map[string][]byte{"format version 2": changed(8), "belongs to another plan": sound} {
		check(t, os.WriteFile(path, file, 0o644))
		if _, _, err := attempt(t.Context(), t, task, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
