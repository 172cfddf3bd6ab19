package nvidia

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/libcuda"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/nvidia/internal/qualify"
	"github.com/sched/sched/plugins/nvidia/internal/sm"
	"github.com/sched/sched/plugins/sdk/plan"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// task is one rank's plan, encoded for its card and admitted by it.
type task struct {
	plan    *plan.Plan
	program *program.Program
	card    *backendv1.Found
}

func newTask(req *backendv1.PrepareRequest) (t task, err error) {
	index := 0
	if req.GetSpec().GetPerGpu() {
		index = int(req.GetGang().GetLocalRank())
	}
	if index >= len(req.GetDevices()) {
		return t, errors.New("the task has no card, but a plan runs on one; leave out gpus, or give at least 1")
	}
	t.card = req.GetDevices()[index]
	if t.plan, err = program.Dialect.Load(req); err != nil {
		return t, err
	}
	programs, err := program.Compile(t.plan)
	if err != nil {
		return t, err
	}
	if t.program, err = admit(programs, t.card.GetDevice()); err != nil {
		return t, err
	}
	if err := t.program.Check(); err != nil || !t.card.GetDevice().GetModelled() {
		return t, err
	}
	a, err := arch.Lookup(t.program.InstructionSet)
	if err != nil {
		return t, err
	}
	checked := map[*program.Kernel]bool{}
	for _, l := range t.program.Launches {
		if k := l.Kernel; !checked[k] {
			checked[k] = true
			if err := sm.Supports(a.Encoding, k.Code); err != nil {
				return t, fmt.Errorf("%s: %s: %w", l.Place, k.Name, err)
			}
		}
	}
	return t, nil
}

// admit picks the program that a device can run.
func admit(programs []*program.Program, device *schedv1.Device) (*program.Program, error) {
	supplies := schedv1.ToSupplies(device.GetSupplies())
	var all [][]contract.Demand
	for _, p := range programs {
		alternatives := p.Alternatives()
		if _, admitted := contract.AdmitAny(alternatives, supplies); admitted {
			return p, nil
		}
		all = slices.Concat(all, alternatives)
	}
	r, _ := contract.AdmitAny(all, supplies)
	offered := "none"
	if len(r.Offered) > 0 {
		offered = r.Offered[0].Quantity()
	}
	return nil, fmt.Errorf("refused: %s: the plan wants %s, but card %s offers %s. %s", r.Wanted.Name, r.Wants(), device.GetId(), offered, r.Wanted.Remedy)
}

// open reaches the task's card. Only a device that discovery called modelled ever gets the model.
func (t task) open(host inventory.Host) (qualify.Loaded, error) {
	uuid := t.card.GetExposure().GetUuid()
	switch {
	case t.card.GetDevice().GetModelled():
		model, err := inventory.Model(t.card)
		if err != nil {
			return nil, err
		}
		return t.program.Open(model, uuid)
	case t.program.Lifecycle == program.CUDA:
		return libcuda.Open(host.CUDA, uuid, t.program)
	}
	return t.program.Open(host.Driver, uuid)
}

func (b backend) Work(ctx context.Context, req *backendv1.PrepareRequest) (*backendv1.CollectResponse, error) {
	t, err := newTask(req)
	if err != nil {
		return nil, err
	}
	device := t.card.GetDevice()
	evidence := contract.Evidence{
		Kind:   contract.Measured,
		Source: fmt.Sprintf("job %d, attempt %d, on %s (%s)", req.GetJob(), req.GetAttempt(), device.GetModel(), t.program.Lifecycle),
	}
	if device.GetModelled() {
		evidence = inventory.ModelEvidence(t.program.InstructionSet)
	}
	card, err := t.open(b.host)
	if err != nil {
		return &backendv1.CollectResponse{Suspicion: "the card could not be opened"}, fmt.Errorf("open card %s: %w", device.GetId(), err)
	}
	guard := qualify.NewGuard(card, t.program)
	outcome, err := t.plan.Run(ctx, req, guard, os.Stdout)
	if err == nil {
		err = guard.Verify(context.WithoutCancel(ctx))
	}
	return &backendv1.CollectResponse{Evidence: t.report(outcome, evidence), Suspicion: guard.Suspicion}, errors.Join(err, card.Close())
}

func (t task) report(o plan.Outcome, evidence contract.Evidence) []*schedv1.Supply {
	if o.Steps == 0 {
		return nil
	}
	var bufferBytes uint64
	for _, b := range t.program.Buffers {
		bufferBytes += b.Bytes
	}
	found := []contract.Supply{
		{Name: program.InstructionSet, Amount: uint64(t.program.InstructionSet), Text: fmt.Sprintf("sm_%d", t.program.InstructionSet)},
		{Name: "buffer-bytes", Amount: bufferBytes, Text: jobspec.FormatBytes(bufferBytes)},
		{Name: "steps", Amount: o.Steps},
		{Name: "launches", Amount: o.Steps * uint64(len(t.program.Launches))},
		{Name: "device-nanoseconds", Amount: uint64(o.DeviceTime), Text: o.DeviceTime.Round(100 * time.Nanosecond).String(), Noisy: true},
	}
	if o.Resumed > 0 {
		found = append(found, contract.Supply{Name: "resumed-from-step", Amount: o.Resumed})
	}
	for i := range found {
		found[i].Evidence = evidence
	}
	return schedv1.FromSupplies(found)
}
