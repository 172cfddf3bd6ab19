package nvidia

import (
	"context"

	"github.com/sched/sched/plugins/nvidia/internal/nvml"
	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
)

var _ sdk.Meter = backend{}

// Measure knows nothing of modelled cards, nor of any without NVML. Opening that is cheap while discovery holds it open.
func (b backend) Measure(_ context.Context, req *backendv1.MeasureRequest) (*backendv1.MeasureResponse, error) {
	response := &backendv1.MeasureResponse{}
	if session, err := nvml.Open(b.host.NVML); err == nil {
		defer session.Close()
		for _, id := range req.GetDevices() {
			if use := session.Use(id); use != (nvml.Use{}) {
				response.Uses = append(response.Uses, &backendv1.DeviceUse{Device: id, BusyPercent: use.BusyPercent, MemoryBytes: use.MemoryBytes})
			}
		}
	}
	return response, nil
}
