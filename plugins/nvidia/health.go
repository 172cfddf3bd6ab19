package nvidia

import (
	"context"

	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/qualify"
	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
)

var _ interface {
	sdk.Qualifier
	sdk.Afflicter
} = backend{}

func (b backend) Qualify(ctx context.Context, req *backendv1.QualifyRequest) (*backendv1.QualifyResponse, error) {
	checks, err := qualify.Device(ctx, b.host, req.GetDevice(), req.GetBrief())
	return &backendv1.QualifyResponse{Checks: checks}, err
}

func (b backend) Afflict(_ context.Context, req *backendv1.AfflictRequest) (*backendv1.AfflictResponse, error) {
	err := inventory.Afflict(req.GetFolder(), req.GetDevice(), req.GetAilment())
	select {
	case b.afflicted <- struct{}{}:
	default:
	}
	return &backendv1.AfflictResponse{}, err
}
