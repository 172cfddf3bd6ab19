package backends

import (
	"testing"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

func TestNoiseInDiscoveryIsHeldBack(t *testing.T) {
	var last *backendv1.Inventory
	// Drift counts from what was last passed on.
	for _, c := range [][2]uint64{{1000, 1000}, {1060, 1000}, {910, 1000}, {1120, 1120}, {1100, 1120}} {
		supplies := []*schedv1.Supply{{Name: "speed", Amount: c[0], Noisy: true}, {Name: "size", Amount: c[0]}}
		next := &backendv1.Inventory{Devices: []*backendv1.Found{{Device: &schedv1.Device{Id: "0", Supplies: supplies}}}}
		if calm(next, last); supplies[0].GetAmount() != c[1] || supplies[1].GetAmount() != c[0] {
			t.Errorf("at %d: %v", c[0], supplies)
		}
		last = next
	}
}
