package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sched/sched/plugins/sdk/plan/internal/npy"
	"github.com/sched/sched/protocol/backendv1"
)

const (
	defaultCheckpointEvery = 5 * time.Minute
	defaultGrace           = 30 * time.Second
	// Steps go to the device in batches of about this length, which bounds the wait for a stop.
	batchTime = 100 * time.Millisecond
)

// Device is a card that has a plan's buffers allocated, all zero, and its launches
// ready. A buffer is named by its index in Plan.Buffers, and is moved whole.
type Device interface {
	Write(ctx context.Context, buffer int, r io.Reader) error
	Read(ctx context.Context, buffer int, w io.Writer) error
	// Run runs the launches in order, so many times over, and returns how long the device took.
	Run(ctx context.Context, steps int) (time.Duration, error)
}

// Outcome is what one attempt did.
type Outcome struct {
	// Resumed steps were done by earlier attempts, and Steps by this one.
	Resumed, Steps uint64
	DeviceTime     time.Duration
}

// Run fills the buffers, or restores them from the task's checkpoint, runs the
// remaining steps and saves the results. The end of ctx is the stop signal: Run
// then checkpoints after the steps in flight, and returns an error.
func (p *Plan) Run(ctx context.Context, task *backendv1.PrepareRequest, d Device, log io.Writer) (Outcome, error) {
	var o Outcome
	c := p.checkpoint(task, d, log)
	restored, err := c.restore(ctx, &o.Resumed)
	if err != nil {
		return o, err
	}
	for i, b := range p.Buffers {
		if !restored[i] && (b.File != "" || b.fill != nil) {
			if err := upload(ctx, d, i, b); err != nil {
				return o, b.At.Errorf("load buffer %s: %w", b, err)
			}
		}
	}

	// Work in flight outlives the stop signal only if a checkpoint can come of it. It then
	// gets half of the grace period, so that a runaway kernel still ends with a clean teardown.
	working := ctx
	if c != nil {
		var cancel context.CancelFunc
		working, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		grace := cmp.Or(task.GetSpec().GetGrace().AsDuration(), defaultGrace)
		defer context.AfterFunc(ctx, func() { time.AfterFunc(grace/2, cancel) })()
	}
	every := cmp.Or(task.GetSpec().GetCheckpointEvery().AsDuration(), defaultCheckpointEvery)
	lastSaved := time.Now()
	for done, batch := o.Resumed, uint64(1); done < p.Steps; {
		stopping := ctx.Err() != nil
		if c != nil && o.Steps > 0 && (stopping || time.Since(lastSaved) >= every) {
			if err := c.save(context.WithoutCancel(ctx), done); err != nil {
				return o, err
			}
			lastSaved = time.Now()
		}
		if stopping {
			return o, fmt.Errorf("stopped after step %d of %d", done, p.Steps)
		}
		batch = min(batch, p.Steps-done)
		start := time.Now()
		took, err := d.Run(working, int(batch))
		if errors.Is(err, context.Canceled) {
			return o, fmt.Errorf("stopped while a kernel ran, after step %d of %d", done, p.Steps)
		} else if err != nil {
			return o, err
		}
		done, o.Steps, o.DeviceTime = done+batch, o.Steps+batch, o.DeviceTime+took
		if elapsed := time.Since(start); elapsed < batchTime/2 {
			batch *= 2
		} else if elapsed > 2*batchTime {
			batch = max(batch/2, 1)
		}
	}
	return o, p.save(context.WithoutCancel(ctx), d, log)
}

func upload(ctx context.Context, d Device, index int, b *Buffer) error {
	contents, err := b.Open()
	if err != nil {
		return err
	}
	defer contents.Close()
	return d.Write(ctx, index, contents)
}

func (p *Plan) save(ctx context.Context, d Device, log io.Writer) error {
	for i, b := range p.Buffers {
		if b.Save == "" {
			continue
		}
		err := p.folder.replace(b.Save, false, func(w io.Writer) error {
			if err := npy.WriteHeader(w, b.dtype, b.Shape); err != nil {
				return err
			}
			return d.Read(ctx, i, w)
		})
		if err != nil {
			return b.At.Errorf("save buffer %q: %w", b.Name, err)
		}
		fmt.Fprintf(log, "saved %s: %s of shape %d\n", b.Name, b.dtype, b.Shape)
	}
	return nil
}
