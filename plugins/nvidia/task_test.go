package nvidia

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

func TestWorkForARealCardNeverDropsToTheModel(t *testing.T) {
	cards, err := inventory.Modelled("n1", []*backendv1.Modelled{{Profile: "sm86", Count: 1}}, 0)
	if err != nil {
		t.Fatal(err)
	}
	cards[0].Device.Modelled = false
	req := &backendv1.PrepareRequest{Folder: t.TempDir(), Devices: cards, Spec: &schedv1.JobSpec{Plan: `
buffers: {out: {dtype: float32, shape: 1}, logits: {dtype: float32, shape: 1}, targets: {dtype: int32, shape: 1}}
launches: [{kernel: target-gather, args: [out, logits, targets]}]`}}

	// The host has changed since discovery. These stand in for its kernel driver.
	for want, cards := range map[string][]model.Card{
		"is not among those that can be opened": {{SM: 86}},
		"but the driver reports sm_90":          {{SM: 90, UUID: cards[0].Exposure.Uuid}},
	} {
		driver, err := model.New(model.Config{Cards: cards})
		if err != nil {
			t.Fatal(err)
		}
		report, err := backend{host: inventory.Host{Driver: driver}}.Work(t.Context(), req)
		if err == nil || !strings.Contains(err.Error(), want) || len(report.GetEvidence()) > 0 || len(driver.Leaks()) > 0 {
			t.Errorf("got %v, %v and leaks %v, want %q", report, err, driver.Leaks(), want)
		}
	}
}

func TestEncodingDefaultsToCoppelius(t *testing.T) {
	encoded, err := Coppelius().Encode()
	if got := fmt.Sprintf("%x", sha256.Sum256(encoded.Code)); err != nil || got != "7d9f59214e8e5dc1488d9230827738d6007204c5ca9f64f397390899c8063877" {
		t.Errorf("got %s, %v", got, err)
	}
	moved := Coppelius()
	moved.LogitsOffset = 0x1A8
	if encoded, err = moved.Encode(); err != nil || !strings.Contains(encoded.Listing, "c[0x0][0x1a8]") {
		t.Errorf("got %v\n%s", err, encoded.Listing)
	}
}
