package dev

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// Values of an agent's Devices.
const (
	hostCards = ""
	noCards   = "none"
	oneModel  = "sm86:1"
)

// survey holds the host's cards, and one modelled card of each profile.
type survey struct {
	real     []*schedv1.Device
	profiles []string
	models   map[string]*schedv1.Device
}

func takeSurvey(ctx context.Context, backends [][]string) (*survey, error) {
	s := &survey{models: map[string]*schedv1.Device{}}
	for _, command := range backends {
		if err := s.ask(ctx, command); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *survey) ask(ctx context.Context, command []string) error {
	backend, err := sdk.Launch(ctx, command, io.Discard)
	if err != nil {
		return err
	}
	defer backend.Close()
	if !backend.Description.GetDiscovers() {
		return nil
	}
	discover := func(req *backendv1.DiscoverRequest) (devices []*schedv1.Device, err error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := backend.Discover(ctx, req)
		if err != nil {
			return nil, err
		}
		inventory, err := stream.Recv()
		for _, found := range inventory.GetDevices() {
			devices = append(devices, found.GetDevice())
		}
		return devices, err
	}
	for _, profile := range backend.Description.GetProfiles() {
		devices, err := discover(&backendv1.DiscoverRequest{Modelled: []*backendv1.Modelled{{Profile: profile, Count: 1}}})
		if err != nil {
			return err
		} else if len(devices) > 0 {
			s.profiles, s.models[profile] = append(s.profiles, profile), devices[0]
		}
	}
	devices, err := discover(&backendv1.DiscoverRequest{Hardware: true})
	s.real = append(s.real, devices...)
	return err
}

// defaultDevices gives the host's cards to one node only, so that none is booked twice.
func defaultDevices(ctx context.Context, backends [][]string) (first, others string, err error) {
	s, err := takeSurvey(ctx, backends)
	if err == nil && len(s.real) > 0 {
		return hostCards, noCards, nil
	}
	return oneModel, oneModel, err
}

// devicesFor chooses the host's cards if they can run the job, and else the first model that can.
func devicesFor(ctx context.Context, spec *schedv1.JobSpec, backends [][]string) (string, error) {
	cards := int(spec.GetGpuMilli()+999) / 1000
	if cards == 0 {
		return noCards, nil
	}
	s, err := takeSurvey(ctx, backends)
	if err != nil {
		return "", err
	}
	unfit := func(d *schedv1.Device) bool { return !admits(d, spec) }
	if spec.GetMinNodes() <= 1 && len(slices.DeleteFunc(s.real, unfit)) >= cards {
		return hostCards, nil
	}
	if len(s.profiles) == 0 {
		return noCards, nil
	}
	// If none fits, the cluster words the refusal.
	best := max(slices.IndexFunc(s.profiles, func(profile string) bool { return admits(s.models[profile], spec) }), 0)
	return fmt.Sprintf("%s:%d", s.profiles[best], cards), nil
}

// admits leaves out the demands that the device has no word on. They are the host's.
func admits(d *schedv1.Device, spec *schedv1.JobSpec) bool {
	supplies, alternatives := schedv1.ToSupplies(d.GetSupplies()), jobspec.Demands(spec)
	for i, demands := range alternatives {
		alternatives[i] = slices.DeleteFunc(demands, func(demand contract.Demand) bool {
			return !slices.ContainsFunc(supplies, func(s contract.Supply) bool { return s.Name == demand.Name })
		})
	}
	_, admitted := contract.AdmitAny(alternatives, supplies)
	return admitted && (d.GetBackend() == spec.GetBackend() || spec.GetPlan() == "")
}
