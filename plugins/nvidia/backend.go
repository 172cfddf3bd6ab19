// Package nvidia is the backend for NVIDIA cards and their CPU models. It finds
// cards, derives a plan's demands, and runs plans through the kernel driver's
// own interface or through libcuda. docs/plans.md and docs/hardware.md describe it.
package nvidia

import (
	"context"
	"os"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/plugins/sdk/plan"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

type backend struct {
	host      inventory.Host
	afflicted chan struct{} // tells discovery that a modelled card has changed
}

var _ interface {
	sdk.Discoverer
	sdk.Inspector
	sdk.FileInspector
	sdk.Runner
	sdk.Worker
} = backend{}

// New returns the backend, which fills every role.
func New() sdk.Backend { return backend{inventory.Local(), make(chan struct{}, 1)} }

func (backend) Describe() *backendv1.DescribeResponse {
	return &backendv1.DescribeResponse{Name: "nvidia", Profiles: inventory.Profiles()}
}

func (b backend) Discover(ctx context.Context, req *backendv1.DiscoverRequest, send func(*backendv1.Inventory) error) error {
	var sent *backendv1.Inventory
	report := func(cards []*backendv1.Found) error {
		modelled, err := inventory.Modelled(req.GetNode(), req.GetModelled(), len(cards))
		modelled = inventory.WithAilments(modelled, req.GetFolder())
		next := &backendv1.Inventory{Devices: append(cards, modelled...), VisibilityVariables: []string{inventory.VisibilityVariable}}
		if err != nil || proto.Equal(next, sent) {
			return err
		}
		sent = next
		return send(next)
	}
	for !req.GetHardware() {
		if err := report(nil); err != nil || req.GetFolder() == "" {
			return err
		}
		select {
		case <-b.afflicted:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	watcher := b.host.Watch(req.GetNode(), os.Stderr)
	defer watcher.Close()
	for {
		if err := report(watcher.Cards()); err != nil {
			return err
		}
		if err := watcher.Wait(ctx); err != nil {
			return err
		}
	}
}

func (backend) Inspect(ctx context.Context, req *backendv1.InspectRequest) (*backendv1.InspectResponse, error) {
	var needs program.Needs
	response, err := program.Dialect.Inspect(req, func(p *plan.Plan) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		programs, err := program.Compile(p)
		if err != nil {
			return err
		}
		return needs.Add(programs)
	})
	if err != nil {
		return nil, err
	}
	for _, demands := range needs.Alternatives {
		response.Alternatives = append(response.Alternatives, &schedv1.Alternative{Demands: schedv1.FromDemands(demands)})
	}
	return response, nil
}

func (backend) Prepare(_ context.Context, req *backendv1.PrepareRequest) (*backendv1.PrepareResponse, error) {
	if _, err := newTask(req); err != nil {
		return nil, err
	}
	return sdk.StartWorker(req)
}

func (backend) Collect(_ context.Context, req *backendv1.CollectRequest) (*backendv1.CollectResponse, error) {
	return sdk.CollectWorker(req)
}
