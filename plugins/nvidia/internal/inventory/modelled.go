package inventory

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	maxModelled = 1024
	// hostPathBytes is what the model has beyond a profile's memory, for the
	// host path's own regions, so that every plan that is admitted also runs.
	hostPathBytes = 1 << 30
)

type profile struct {
	name        string
	sm          int
	memoryBytes uint64
}

var profiles = []profile{{"sm86", 86, 24 << 30}, {"sm90", 90, 80 << 30}, {"sm121", 121, 128 << 30}}

// Profiles names the kinds of modelled card.
func Profiles() (names []string) {
	for _, p := range profiles {
		names = append(names, p.name)
	}
	return names
}

// ModelEvidence is the evidence for whatever a modelled card offers or finds.
func ModelEvidence(sm int) contract.Evidence {
	return contract.Evidence{Kind: contract.Modelled, Source: fmt.Sprintf("CPU model of sm_%d", sm)}
}

// Modelled makes a node's modelled cards. Their numbers start at first, past those of its real cards.
func Modelled(node string, wanted []*backendv1.Modelled, first int) (found []*backendv1.Found, err error) {
	made := map[string]int{}
	for _, w := range wanted {
		i := slices.IndexFunc(profiles, func(p profile) bool { return p.name == w.GetProfile() })
		if i < 0 {
			return nil, fmt.Errorf("there is no modelled card %q; use one of %s", w.GetProfile(), strings.Join(Profiles(), ", "))
		}
		if len(found)+int(w.GetCount()) > maxModelled {
			return nil, fmt.Errorf("a node can have at most %d modelled cards", maxModelled)
		}
		p, evidence := profiles[i], ModelEvidence(profiles[i].sm)
		f := facts{
			sm: p.sm, memoryBytes: p.memoryBytes, driverVersion: model.DefaultDriverVersion, direct: true, uvm: true,
			found: evidence, limits: evidence, classes: evidence,
		}
		for range w.GetCount() {
			id := fmt.Sprintf("%s-%d", p.name, made[p.name])
			made[p.name]++
			digest := sha256.Sum256([]byte(node + "/" + id))
			found = append(found, &backendv1.Found{
				Device:   &schedv1.Device{Id: id, Backend: "nvidia", Model: p.name, Modelled: true, Supplies: f.supplies()},
				Exposure: &backendv1.Exposure{Number: new(uint32(first + len(found))), Uuid: abi.UUID(digest[:16]).String(), Env: cardOrder()},
			})
		}
	}
	return found, nil
}

// Model builds the driver of a host that has one modelled card.
func Model(card *backendv1.Found) (*model.Model, error) {
	d := card.GetDevice()
	return model.New(model.Config{
		DriverVersion: Supply(d, program.DriverVersion).GetText(), Condition: followCondition(card),
		Cards: []model.Card{{
			SM: int(Supply(d, program.InstructionSet).GetAmount()), UUID: card.GetExposure().GetUuid(),
			VideoBytes: Supply(d, program.VideoMemory).GetAmount() + hostPathBytes,
		}},
	})
}

// cardOrder makes CUDA number the cards as we do. By default it puts the fastest first.
func cardOrder() map[string]string { return map[string]string{"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} }
