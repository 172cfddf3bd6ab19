package rm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/plugins/nvidia/internal/sm"
)

// wholeJob makes every kind of call: it overflows the QMD region, and regrows local memory.
func wholeJob(ctx context.Context, d driver.Driver, lifecycle Lifecycle) (err error) {
	h, err := Open(d, Config{Lifecycle: lifecycle, Plan: tinyPlan()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	l, err := counter(ctx, h, 12)
	if err != nil {
		return err
	}
	for _, stack := range []uint32{0, 64} {
		l.Kernel.program.StackBytes = stack
		if _, err := h.Run(ctx, slices.Repeat([]Launch{l}, 6), 1); err != nil {
			return err
		}
	}
	if got, err := count(ctx, h); err != nil || got != 12 {
		return errors.Join(err, fmt.Errorf("counted to %d", got))
	}
	return nil
}

// givesBack reports the calls whose failure leaves something for the driver to sweep up.
func givesBack(call string) bool {
	return slices.Contains([]string{
		"FREE", "UNMAP_MEMORY", "UNMAP_MEMORY_DMA", "unmap",
		"UVM_FREE", "UVM_UNREGISTER_CHANNEL", "UVM_UNREGISTER_GPU_VASPACE", "UVM_UNREGISTER_GPU",
	}, call)
}

func TestAFailureAtEachCallLeaksNothing(t *testing.T) {
	for _, lifecycle := range lifecycles {
		for name, failure := range map[string]model.Failure{
			"errno":  {Errno: syscall.EIO},
			"status": {Errno: syscall.EIO, Status: abi.NoResources},
		} {
			t.Run(lifecycle.String()+"/"+name, func(t *testing.T) {
				at := 1
				for failAt(t, lifecycle, at, failure) {
					at++
				}
				t.Logf("failed each of %d calls", at-1)
				if at < 80 {
					t.Errorf("a whole job made only %d calls", at-1)
				}
			})
		}
	}
}

// failAt fails one call of a whole job, and reports whether the job made so many.
func failAt(t *testing.T, lifecycle Lifecycle, at int, failure model.Failure) bool {
	var calls int
	var failed string
	m := must(model.New(model.Config{Cards: []model.Card{{SM: 86}}, Fail: func(call string) model.Failure {
		if calls++; calls != at {
			return model.Failure{}
		}
		failed = call
		return failure
	}}))(t)
	err := wholeJob(t.Context(), m, lifecycle)
	declined := failure.Status != abi.OK && slices.Contains([]string{"CONTROL 0x20800102", "ALLOC 0xcb33", "CONTROL 0xcb330101"}, failed)
	if (err != nil) != (failed != "" && !declined) {
		t.Fatalf("call %d (%s) failed, and the job returned %v", at, failed, err)
	}
	if leaks := m.Leaks(); len(leaks) > 0 {
		t.Errorf("call %d (%s) leaked %q", at, failed, leaks)
	}
	if swept := m.Swept(); len(swept) > 0 && !givesBack(failed) {
		t.Errorf("call %d (%s) left %q to the driver", at, failed, swept)
	}
	return failed != ""
}

func TestALostCardLeaksNothing(t *testing.T) {
	for _, lifecycle := range lifecycles {
		lost := false
		m := must(model.New(model.Config{Cards: []model.Card{{SM: 86}}, Fail: func(string) model.Failure {
			if lost {
				return model.Failure{Status: abi.GPULost}
			}
			return model.Failure{}
		}}))(t)
		h := must(Open(m, Config{Lifecycle: lifecycle, Plan: tinyPlan()}))(t)
		lost = true
		wantError(t, h.Close(), "the card is lost")
		if leaks := m.Leaks(); len(leaks) > 0 {
			t.Errorf("%s leaked %q", lifecycle, leaks)
		}
	}
}

// wantFreed checks that a host has closed itself, and that its card takes another job.
func wantFreed(t *testing.T, m *model.Model, h *Host, lifecycle Lifecycle) {
	t.Helper()
	if leaks := m.Leaks(); len(leaks) > 0 {
		t.Errorf("still held: %q", leaks)
	}
	if _, err := count(t.Context(), h); !errors.Is(err, ErrClosed) {
		t.Errorf("a later call gave %v", err)
	}
	wantCount(t, open(t, m, Config{Lifecycle: lifecycle}), 1, 1)
}

func TestAFaultFailsTheJobAndNotTheCard(t *testing.T) {
	for _, lifecycle := range lifecycles {
		for _, c := range []struct {
			output uint64
			xid    uint32
			kind   sm.FaultKind
		}{{base + 2<<30, 31, sm.StrayAddress}, {base + 1, 13, sm.MisalignedAddress}} {
			m := newModel(t, model.Config{})
			h := open(t, m, Config{Lifecycle: lifecycle})
			_, err := h.Run(t.Context(), []Launch{must(gather(h, 1, 1, c.output, base, base))(t)}, 100_000)
			fault, _ := errors.AsType[*Fault](err)
			cause, _ := errors.AsType[*sm.Fault](err)
			if fault == nil || fault.Xid != c.xid || cause == nil || cause.Kind != c.kind || cause.Address != c.output {
				t.Errorf("got %v, want Xid %d for a %s", err, c.xid, c.kind)
			}
			wantFreed(t, m, h, lifecycle)
		}
	}
}

// impatient ends a context once the host has paused a few times for the card.
type impatient struct {
	*model.Model
	pauses int
	cancel func()
}

func (d *impatient) Pause(limit time.Duration) {
	if d.pauses++; d.pauses == 5 {
		d.cancel()
	}
	d.Model.Pause(limit)
}

func TestAHungKernelEndsWithItsContext(t *testing.T) {
	branchToSelf := encode([]uint64{0xFFFFFFF000007947, 0x000FC0000383FFFF})
	timeLimit := errors.New("time limit")
	for _, lifecycle := range lifecycles {
		m := newModel(t, model.Config{})
		ctx, cancel := context.WithCancelCause(t.Context())
		h := must(Open(&impatient{Model: m, cancel: func() { cancel(timeLimit) }}, Config{Lifecycle: lifecycle, Plan: tinyPlan()}))(t)
		k := must(h.Load(Program{Code: branchToSelf, Registers: 8}))(t)
		one := [3]uint32{1, 1, 1}
		if _, err := h.Run(ctx, []Launch{{Kernel: k, Grid: one, Block: one}}, 1); !errors.Is(err, timeLimit) {
			t.Errorf("got %v", err)
		}
		wantFreed(t, m, h, lifecycle)
	}
}

func TestAnEndedContextStartsNothing(t *testing.T) {
	h := open(t, newModel(t, model.Config{}), Config{})
	l := must(counter(t.Context(), h, 1))(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := h.Run(ctx, []Launch{l}, 1); !errors.Is(err, context.Canceled) || must(count(t.Context(), h))(t) != 0 {
		t.Errorf("got %v", err)
	}
}
