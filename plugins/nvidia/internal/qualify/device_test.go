package qualify

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/inventory"
	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

func ailing(t testing.TB, profile string, ailment schedv1.Ailment) *backendv1.Found {
	folder := t.TempDir()
	cards, err := inventory.Modelled("n1", []*backendv1.Modelled{{Profile: profile, Count: 1}}, 0)
	if err != nil {
		t.Fatal(err)
	}
	card := inventory.WithAilments(cards, folder)[0]
	if err := inventory.Afflict(folder, card.Device.Id, ailment); err != nil {
		t.Fatal(err)
	}
	return card
}

func checked(t testing.TB, host inventory.Host, card *backendv1.Found, brief bool) (outcomes string, supplies []*schedv1.Supply) {
	checks, err := Device(t.Context(), host, card, brief)
	if err != nil {
		t.Fatal(err)
	}
	var parts []string
	for _, c := range checks {
		parts, supplies = append(parts, fmt.Sprint(c.Name, " ", strings.TrimPrefix(c.Outcome.String(), "OUTCOME_"))), append(supplies, c.Supplies...)
	}
	return strings.Join(parts, ", "), supplies
}

const allPassed = "kernels PASSED, memory PASSED, bandwidth PASSED, launch-latency PASSED"

func TestAilmentsShowInTheChecks(t *testing.T) {
	for _, profile := range inventory.Profiles() {
		got, well := checked(t, inventory.Host{}, ailing(t, profile, 0), false)
		if got != allPassed || len(well) != 3 {
			t.Fatalf("%s: %s, %v", profile, got, well)
		}
		_, again := checked(t, inventory.Host{}, ailing(t, profile, 0), false)
		_, slow := checked(t, inventory.Host{}, ailing(t, profile, schedv1.Ailment_AILMENT_SLOW), false)
		for i, s := range well {
			// A model's figures are counted, so the host's load is not in them.
			if s.Kind != "modelled" || !s.Noisy || !proto.Equal(s, again[i]) || slow[i].Amount != s.Amount/8 {
				t.Errorf("%s: well %v, again %v, slow %v", profile, s, again[i], slow[i])
			}
		}
	}
	for ailment, want := range map[schedv1.Ailment]string{
		schedv1.Ailment_AILMENT_WRONG:  "kernels FAILED",
		schedv1.Ailment_AILMENT_BROKEN: "kernels INCONCLUSIVE",
		schedv1.Ailment_AILMENT_SLOW:   "kernels PASSED",
	} {
		if got, _ := checked(t, inventory.Host{}, ailing(t, "sm86", ailment), true); got != want {
			t.Errorf("%v: %s", ailment, got)
		}
	}
}

// The model stands in for the kernel driver of a real card, which has too little memory for a long test.
func TestARealCardIsMeasured(t *testing.T) {
	card := ailing(t, "sm90", 0)
	card.Device.Modelled, inventory.Supply(card.Device, "video-memory-bytes").Amount = false, 4<<20
	for flipFrom, want := range map[int]string{1 << 30: allPassed, 1: "kernels PASSED, memory FAILED"} {
		opened := 0
		driver, err := model.New(model.Config{
			Cards: []model.Card{{SM: 90, UUID: card.Exposure.Uuid}},
			Fail: func(call string) model.Failure {
				if call == "close /dev/nvidiactl" {
					opened++
				}
				return model.Failure{}
			},
			Condition: func() model.Condition { return model.Condition{Flip: uint32(min(opened/flipFrom, 1))} },
		})
		if err != nil {
			t.Fatal(err)
		}
		got, supplies := checked(t, inventory.Host{Driver: driver}, card, false)
		if got != want || len(driver.Leaks()) > 0 || want == allPassed && supplies[0].Kind != "measured" {
			t.Errorf("got %s, %v and leaks %v", got, supplies, driver.Leaks())
		}
	}
}

// The stand-in for libcuda runs nothing but target-gather, so every other kernel's answer is wrong.
func TestACardWithoutBuiltInKernelsGetsPTX(t *testing.T) {
	card := ailing(t, "sm86", 0)
	card.Device.Modelled, card.Exposure.Uuid, inventory.Supply(card.Device, "instruction-set").Amount = false, testkit.FirstH100, 80
	inventory.Supply(card.Device, "compute-class").Name = "another"
	if got, _ := checked(t, inventory.Host{}, card, false); got != "kernels SKIPPED" {
		t.Errorf("without libcuda: %s", got)
	}
	card.Device.Supplies = append(card.Device.Supplies, &schedv1.Supply{Name: "cuda-library", Amount: 1})
	if got, _ := checked(t, inventory.Host{CUDA: testkit.Library(t, "libcuda.so.1", `-DMAGIC=".ver"`)}, card, false); got != "kernels FAILED" {
		t.Errorf("with libcuda: %s", got)
	}
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "sweep.ptx"), []byte(sweepPTX), 0o644); err != nil {
		t.Fatal(err)
	}
	testkit.Run(t, folder, "ptxas", "-arch=sm_80", "sweep.ptx")
}

func BenchmarkModelledDevice(b *testing.B) {
	card := ailing(b, "sm86", 0)
	for b.Loop() {
		checked(b, inventory.Host{}, card, false)
	}
}
