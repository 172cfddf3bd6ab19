package qualify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sched/sched/plugins/internal/cuda"
	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/libcuda"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/nvidia/internal/rm"
	"github.com/sched/sched/plugins/sdk/plan"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	smallVocabulary = 64
	// How much memory is tested. A real card's must be far larger than its caches; a model's is the host's.
	realSweepBytes, smallSweepBytes = 1 << 30, 64 << 10
	timedSweeps, latencySamples     = 3, 101
)

// bench is one card of a cluster's node, and the way to it.
type bench struct {
	host      inventory.Host
	uuid      string
	sm        int
	lifecycle program.Lifecycle
	// clock times a real card by the host, and a model by the work that it has counted.
	clock    func() time.Duration
	evidence contract.Evidence
}

// Device checks a discovered card in this process, by the lifecycle that most of its jobs use.
// A brief check only compares answers, and needs little of the card's memory.
func Device(ctx context.Context, host inventory.Host, card *backendv1.Found, brief bool) ([]*schedv1.Check, error) {
	d, start := card.GetDevice(), time.Now()
	b := bench{
		host: host, uuid: card.GetExposure().GetUuid(), sm: int(inventory.Supply(d, program.InstructionSet).GetAmount()),
		lifecycle: lifecycleOf(d), clock: func() time.Duration { return time.Since(start) },
	}
	b.evidence = contract.Evidence{Kind: contract.Measured, Source: fmt.Sprintf("qualification by %s", b.lifecycle)}
	sweepBytes := min(realSweepBytes, inventory.Supply(d, program.VideoMemory).GetAmount()/4&^(smallSweepBytes-1))
	if d.GetModelled() {
		model, err := inventory.Model(card)
		if err != nil {
			return nil, err
		}
		b.host.Driver, b.clock, b.evidence, sweepBytes = model, model.Busy, inventory.ModelEvidence(b.sm), smallSweepBytes
	}
	if b.lifecycle == "" {
		return []*schedv1.Check{verdict("kernels", fmt.Errorf("%w: there is no libcuda, and the direct path does not cover this card and driver", errSkipped))}, nil
	}
	checks := []*schedv1.Check{b.kernels(ctx)}
	if brief || checks[0].GetOutcome() == schedv1.Outcome_OUTCOME_FAILED {
		return checks, nil
	}
	return append(checks, b.measure(ctx, max(sweepBytes, smallSweepBytes))...), nil
}

func lifecycleOf(d *schedv1.Device) program.Lifecycle {
	_, unknown := abi.ForVersion(inventory.Supply(d, program.DriverVersion).GetText())
	switch {
	case inventory.Supply(d, program.CUDALibrary) != nil:
		return program.CUDA
	case unknown != nil || inventory.Supply(d, program.ComputeClass) == nil:
		return ""
	case inventory.Supply(d, program.UnifiedMemory) != nil:
		return program.UVM
	}
	return program.DirectRM
}

// verdict fails a card only for a wrong answer. Any other error may be the driver's, a sandbox's, or ours.
func verdict(name string, err error) *schedv1.Check {
	c := &schedv1.Check{Name: name, Outcome: schedv1.Outcome_OUTCOME_INCONCLUSIVE}
	switch {
	case err == nil:
		c.Outcome = schedv1.Outcome_OUTCOME_PASSED
		return c
	case errors.Is(err, errWrong):
		c.Outcome = schedv1.Outcome_OUTCOME_FAILED
	case errors.Is(err, errSkipped):
		c.Outcome = schedv1.Outcome_OUTCOME_SKIPPED
	}
	c.Detail = err.Error()
	return c
}

// with opens the card for programs that share the arena of the first.
func (b bench) with(ctx context.Context, first *program.Program, use func(loader) error) error {
	if b.lifecycle == program.CUDA {
		context, err := cuda.Open(b.host.CUDA, b.uuid)
		if err != nil {
			return err
		}
		return errors.Join(use(func(p *program.Program) (plan.Device, func() error, error) {
			card, err := libcuda.Load(context, p)
			return card, card.LaunchAndWait, err
		}), context.Close())
	}
	host, err := rm.Open(b.host.Driver, first.Config(b.uuid))
	if err != nil {
		return err
	}
	return errors.Join(use(func(p *program.Program) (plan.Device, func() error, error) {
		direct, err := p.Load(host)
		return direct, func() error { _, err := direct.Run(ctx, 1); return err }, err
	}), host.Close())
}

// kernels runs the probes. A card for which we encode no kernel gets one that its driver compiles.
func (b bench) kernels(ctx context.Context) *schedv1.Check {
	probes, err := makeProbes(b.sm, b.lifecycle, smallVocabulary)
	if errors.Is(err, errSkipped) {
		return verdict("kernels", b.withSweep(ctx, smallSweepBytes, func(s *sweep, _ loader) error {
			return cmp.Or(s.fill(ctx), s.run(ctx), s.verify(ctx))
		}))
	} else if err != nil {
		return verdict("kernels", err)
	}
	return verdict("kernels", b.with(ctx, probes[0].program, func(load loader) error {
		for _, p := range probes {
			if _, err := p.run(ctx, load); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
		}
		return nil
	}))
}

// measure tests the card's memory, and times copies, kernels and launches as it does.
func (b bench) measure(ctx context.Context, size uint64) []*schedv1.Check {
	var copying, sweeping, launching time.Duration
	var late error
	err := b.withSweep(ctx, size, func(s *sweep, load loader) (err error) {
		if copying, err = b.median(timedSweeps, func() error { return s.fill(ctx) }); err != nil {
			return err
		}
		if sweeping, err = b.median(timedSweeps, func() error { return s.run(ctx) }); err != nil {
			return err
		}
		if err := s.verify(ctx); err != nil {
			return err
		}
		var launch func() error
		if _, launch, late = load(s.oneBlock()); late == nil {
			launching, late = b.median(latencySamples, launch)
		}
		return nil
	})
	memory := verdict("memory", err)
	if err != nil {
		return []*schedv1.Check{memory}
	}
	memory.Detail = fmt.Sprintf("%s written, raised %d times by a kernel, and read back", jobspec.FormatBytes(size), timedSweeps)
	bandwidth, latency := verdict("bandwidth", nil), verdict("launch-latency", late)
	bandwidth.Supplies = []*schedv1.Supply{b.byteRate("copy-bytes-per-second", size, copying), b.byteRate("memory-bytes-per-second", 2*size, sweeping)}
	if late == nil {
		launches := b.rate("launches-per-second", 1, launching)
		launches.Text, latency.Supplies = fmt.Sprintf("%d (%v each)", launches.GetAmount(), launching), []*schedv1.Supply{launches}
	}
	return []*schedv1.Check{memory, bandwidth, latency}
}

func (b bench) median(samples int, work func() error) (time.Duration, error) {
	times := make([]time.Duration, samples)
	for i := range times {
		start := b.clock()
		if err := work(); err != nil {
			return 0, err
		}
		times[i] = b.clock() - start
	}
	slices.Sort(times)
	return times[samples/2], nil
}

func (b bench) rate(name string, count uint64, took time.Duration) *schedv1.Supply {
	perSecond := uint64(float64(count) / max(took, 1).Seconds())
	return &schedv1.Supply{Name: name, Amount: perSecond, Kind: string(b.evidence.Kind), Source: b.evidence.Source, Noisy: true}
}

func (b bench) byteRate(name string, bytes uint64, took time.Duration) *schedv1.Supply {
	s := b.rate(name, bytes, took)
	s.Text = jobspec.FormatBytes(s.GetAmount()) + "/s"
	return s
}
