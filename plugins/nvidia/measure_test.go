package nvidia

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/nvml"
	"github.com/sched/sched/protocol/backendv1"
)

func TestMeasure(t *testing.T) {
	const instance = "MIG-00000000-0000-0000-0000-0000000000a4"
	testkit.WithAndWithoutHeader(t, "nvml.h", func(t *testing.T, flags []string) {
		b := backend{host: inventory.Host{NVML: testkit.Library(t, nvml.Library, append(flags, "-DMIG")...)}}
		got, err := b.Measure(t.Context(), &backendv1.MeasureRequest{Devices: []string{testkit.SecondH100, "sm86-0", instance}})
		want := &backendv1.MeasureResponse{Uses: []*backendv1.DeviceUse{
			{Device: testkit.SecondH100, BusyPercent: new(uint32(91)), MemoryBytes: new(uint64(2))},
			{Device: instance, MemoryBytes: new(uint64(2))},
		}}
		if err != nil || !proto.Equal(got, want) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}
