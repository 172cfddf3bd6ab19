// Package process is the backend that runs any command, with the variables
// that training frameworks read to find their peers.
package process

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/sched/sched/plugins/process/internal/command"
	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

// New returns the backend, which inspects and runs. Its cards are those that
// other backends discover.
func New() sdk.Backend { return backend{} }

type backend struct{}

func (backend) Describe() *backendv1.DescribeResponse {
	return &backendv1.DescribeResponse{Name: "process"}
}

func (backend) Inspect(_ context.Context, req *backendv1.InspectRequest) (*backendv1.InspectResponse, error) {
	if err := check(req.GetSpec()); err != nil {
		if req.GetSource() != "" {
			err = fmt.Errorf("%s: %w", req.GetSource(), err)
		}
		return nil, err
	}
	if req.GetOnNode() || req.GetSpec().GetNoInspect() {
		return &backendv1.InspectResponse{}, nil
	}
	return &backendv1.InspectResponse{Binaries: command.Binaries(req.GetSpec(), req.GetWorkFolder())}, nil
}

func check(spec *schedv1.JobSpec) error {
	command := spec.GetCommand()
	switch {
	case spec.GetPlan() != "":
		return errors.New(`the process backend runs a command, not a plan; name the plan's backend with "backend:"`)
	case len(command) == 0 && !spec.GetInteractive():
		return errors.New("the job has nothing to run; give it a command")
	case len(command) > 0 && path.Base(command[0]) == "torchrun" && spec.GetPerGpu() && spec.GetGpuMilli() > 1000:
		return errors.New(`torchrun starts one worker per card itself; remove "per: gpu", or run the script without torchrun`)
	}
	return nil
}

func (backend) Prepare(_ context.Context, req *backendv1.PrepareRequest) (*backendv1.PrepareResponse, error) {
	if err := check(req.GetSpec()); err != nil {
		return nil, err
	}
	gang := req.GetGang()
	if nodes := len(gang.GetAddresses()); int(gang.GetNodeRank()) >= nodes {
		return nil, fmt.Errorf("the task is on node rank %d, but its gang has %d addresses", gang.GetNodeRank(), nodes)
	}
	return &backendv1.PrepareResponse{
		Command: fill(slices.Clone(req.GetSpec().GetCommand()), placeholders(req)),
		Env:     variables(req),
		// torchrun sets it, and so does accelerate launch, which runs the same code.
		WorkerVariable: "TORCHELASTIC_RUN_ID",
	}, nil
}

func (backend) Collect(_ context.Context, req *backendv1.CollectRequest) (*backendv1.CollectResponse, error) {
	report := explain(string(req.GetLogEnd()), req.GetExitCode())
	report.Suspicion = suspicion(req.GetLogEnd())
	return report, nil
}
