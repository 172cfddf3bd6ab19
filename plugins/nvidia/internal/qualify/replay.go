package qualify

import (
	"context"
	"fmt"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/nvidia/internal/rm"
)

// Replay makes a check that passed, or that a sandbox refused, again on the CPU model of its
// card and driver. It reports the first difference in the stages' results or in the ioctls.
func Replay(ctx context.Context, card Card, recorded Check) error {
	req := request{Check: recorded.Name, Variant: recorded.Variant, Card: card}
	config := model.Config{DriverVersion: card.DriverVersion, Cards: []model.Card{{SM: card.InstructionSet}}, GVisor: recorded.Outcome == Refused}
	if recorded.Name == string(program.CUDA) {
		// The model has no libcuda, but the same kernels must give the same bytes.
		req.Check, config.DriverVersion = string(program.UVM), ""
	}
	driver, err := model.New(config)
	if err != nil {
		return fmt.Errorf("there is no model of this card: %w", err)
	}
	var modelled collector
	checker{ctx: ctx, req: req, emit: modelled.take}.direct(driver)

	for _, want := range recorded.Stages {
		i := slices.IndexFunc(modelled.Stages, func(s Stage) bool { return s.Name == want.Name })
		if i < 0 {
			return fmt.Errorf("the model never reached stage %s", want.Name)
		}
		if got := modelled.Stages[i]; got.Outcome != want.Outcome || got.Digest != want.Digest {
			return fmt.Errorf("stage %s: the record has %s %.12s, the model %s %.12s %s", want.Name, want.Outcome, want.Digest, got.Outcome, got.Digest, got.Detail)
		}
	}
	if req.Check != recorded.Name {
		return nil
	}
	want, got := fromOwnCard(recorded.Trace), fromOwnCard(modelled.Trace)
	for i := range min(len(want), len(got)) {
		if want[i] != got[i] {
			return fmt.Errorf("ioctl %d: the record has %+v, the model %+v", len(recorded.Trace)-len(want)+i+1, want[i], got[i])
		}
	}
	if len(want) != len(got) {
		return fmt.Errorf("the record has %d ioctls on its card, the model %d", len(want), len(got))
	}
	return nil
}

// fromOwnCard drops the search through a host's other cards, which the model does not have.
func fromOwnCard(trace []rm.Call) []rm.Call {
	for i, call := range slices.Backward(trace) {
		if call.Detail == abi.GetIDInfo.Number {
			return trace[i:]
		}
	}
	return trace
}
