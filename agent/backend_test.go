package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

var exe, _ = os.Executable()

// The test binary also plays the shim and the backend.
func TestMain(m *testing.M) {
	switch append(os.Args, "")[1] {
	case "shim":
		os.Exit(ShimMain(os.Args[2:]))
	case "backend":
		sdk.Serve(toyBackend{})
	default:
		m.Run()
	}
}

// toyBackend runs commands, on cards of the profile "toy". A job's plan scripts its mischief.
type toyBackend struct{}

func (toyBackend) Describe() *backendv1.DescribeResponse {
	return &backendv1.DescribeResponse{Name: "process", Profiles: []string{"toy"}}
}

func (toyBackend) Discover(_ context.Context, req *backendv1.DiscoverRequest, send func(*backendv1.Inventory) error) error {
	inventory := &backendv1.Inventory{VisibilityVariables: []string{"TOY_CARDS"}}
	for _, m := range req.GetModelled() {
		for i := range m.GetCount() {
			inventory.Devices = append(inventory.Devices, &backendv1.Found{
				Device: &schedv1.Device{
					Id: fmt.Sprint("toy", i), Modelled: true,
					Supplies: []*schedv1.Supply{{Name: "wheels", Amount: 4, Kind: "modelled", Source: "toy"}},
				},
				Exposure: &backendv1.Exposure{Number: &i, Uuid: fmt.Sprint("TOY-", i)},
			})
		}
	}
	return send(inventory)
}

// Measure knows of the last card alone.
func (toyBackend) Measure(_ context.Context, req *backendv1.MeasureRequest) (*backendv1.MeasureResponse, error) {
	if !slices.Contains(req.GetDevices(), "toy2") {
		return &backendv1.MeasureResponse{}, nil
	}
	return &backendv1.MeasureResponse{Uses: []*backendv1.DeviceUse{{Device: "toy2", BusyPercent: new(uint32(75)), MemoryBytes: new(uint64(1 << 30))}}}, nil
}

func wheels(count uint64) []*schedv1.Demand {
	return []*schedv1.Demand{{Name: "wheels", Kind: "resource", Bound: "at_least", Amount: count}}
}

func (toyBackend) Inspect(ctx context.Context, req *backendv1.InspectRequest) (*backendv1.InspectResponse, error) {
	switch req.GetSpec().GetPlan() {
	case "six wheels":
		return &backendv1.InspectResponse{Alternatives: []*schedv1.Alternative{{Demands: wheels(6)}}}, nil
	case "nonsense":
		return nil, errors.New("the plan is nonsense")
	case "crash":
		os.Exit(2)
	case "hang":
		_ = os.WriteFile(filepath.Join(req.GetSpec().GetEnv()["MEET"], "hangs"), []byte(fmt.Sprintln(os.Getpid())), 0o644)
		<-ctx.Done()
	}
	return &backendv1.InspectResponse{}, nil
}

func (toyBackend) Prepare(_ context.Context, req *backendv1.PrepareRequest) (*backendv1.PrepareResponse, error) {
	gang := req.GetGang()
	return &backendv1.PrepareResponse{Command: req.GetSpec().GetCommand(), Env: map[string]string{
		"RANK": fmt.Sprint(gang.GetRank()), "WORLD_SIZE": fmt.Sprint(gang.GetWorldSize()), "PORT": gang.GetPort(),
		"HOSTS": gang.GetHostFile(), "SCRATCH": req.GetScratch(), "BACKEND_PID": strconv.Itoa(os.Getpid()),
	}}, nil
}

// Collect reports a file "verdict" as the failure, and each word of a file "evidence" as a supply.
func (toyBackend) Collect(_ context.Context, req *backendv1.CollectRequest) (*backendv1.CollectResponse, error) {
	verdict, _ := os.ReadFile(filepath.Join(req.GetScratch(), "verdict"))
	names, _ := os.ReadFile(filepath.Join(req.GetScratch(), "evidence"))
	response := &backendv1.CollectResponse{Failure: string(verdict), LostPeer: string(req.GetLogEnd()) == "lost a peer\n"}
	for _, name := range strings.Fields(string(names)) {
		response.Evidence = append(response.Evidence, &schedv1.Supply{Name: name, Kind: "modelled"})
	}
	return response, nil
}
