package process

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

// secondNode is the only process on the second of two nodes.
func secondNode(cards int, command ...string) *backendv1.PrepareRequest {
	return &backendv1.PrepareRequest{
		Spec: &schedv1.JobSpec{Command: command, WarnSignal: "SIGUSR1", StopSignal: "SIGTERM", Grace: durationpb.New(30 * time.Second)},
		Gang: &backendv1.Gang{
			Rank: 1, WorldSize: 2, LocalSize: 1, NodeRank: 1,
			Addresses: []string{"192.0.2.1", "192.0.2.2"}, Port: "PORT", HostFile: "/hosts",
		},
		Devices: slices.Repeat([]*backendv1.Found{{}}, cards),
		Threads: 16,
	}
}

func prepare(t *testing.T, req *backendv1.PrepareRequest) *backendv1.PrepareResponse {
	t.Helper()
	prepared, err := New().(sdk.Runner).Prepare(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	return prepared
}

func TestNodeWithSeveralCardsStartsItsOwnWorkers(t *testing.T) {
	want := map[string]string{
		"RANK": "1", "WORLD_SIZE": "2", "NODE_RANK": "1", "GROUP_RANK": "1", "MASTER_ADDR": "192.0.2.1", "MASTER_PORT": "PORT",
		"PET_NNODES": "2", "PET_NODE_RANK": "1", "PET_NPROC_PER_NODE": "8",
		"PET_MASTER_ADDR": "192.0.2.1", "PET_MASTER_PORT": "PORT", "PET_LOCAL_ADDR": "192.0.2.2",
		"PET_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "30",
		"JAX_COORDINATOR_ADDRESS": "192.0.2.1:PORT", "SCHED_HOST_FILE": "/hosts", "OMP_NUM_THREADS": "2", "PYTHONUNBUFFERED": "1",
	}
	if diff := cmp.Diff(want, prepare(t, secondNode(8, "torchrun", "train.py")).GetEnv()); diff != "" {
		t.Error(diff)
	}
}

func TestVariables(t *testing.T) {
	type request = backendv1.PrepareRequest
	for name, c := range map[string]struct {
		cards  int
		change func(*request)
		want   string
	}{
		"no card":  {0, func(*request) {}, "LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 PET_NPROC_PER_NODE=1 OMP_NUM_THREADS=16"},
		"one card": {1, func(*request) {}, "LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 JAX_LOCAL_DEVICE_IDS="},
		"per gpu": {4, func(r *request) {
			r.Spec.PerGpu, r.Gang.Rank, r.Gang.WorldSize, r.Gang.LocalRank, r.Gang.LocalSize = true, 6, 8, 2, 4
		}, "RANK=6 WORLD_SIZE=8 LOCAL_RANK=2 LOCAL_WORLD_SIZE=4 NODE_RANK=1 JAX_LOCAL_DEVICE_IDS=2 OMP_NUM_THREADS=16"},
		"fewer threads than cards": {8, func(r *request) { r.Threads = 2 }, "OMP_NUM_THREADS=1"},
		"signals": {0, func(r *request) {
			r.Spec.WarnSignal, r.Spec.StopSignal, r.Spec.Warn = "SIGUSR2", "SIGALRM", durationpb.New(90500*time.Millisecond)
		}, "PET_SIGNALS_TO_HANDLE=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR2,SIGALRM TORCH_ELASTIC_SHUTDOWN_TIMEOUT=121"},
		"a signal that cannot be caught": {0, func(r *request) { r.Spec.StopSignal = "SIGKILL" }, "PET_SIGNALS_TO_HANDLE=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1"},
		"interface":                      {0, func(r *request) { r.Interface = "ib0" }, "NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0"},
		"loopback":                       {0, func(r *request) { r.Gang.Addresses = []string{"::1", "localhost"} }, "NCCL_SOCKET_IFNAME=lo GLOO_SOCKET_IFNAME=lo JAX_COORDINATOR_ADDRESS=[::1]:PORT"},
		"partly loopback":                {0, func(r *request) { r.Gang.Addresses[1] = "127.0.0.1" }, "GLOO_SOCKET_IFNAME="},
	} {
		req := secondNode(c.cards, "true")
		c.change(req)
		env := prepare(t, req).GetEnv()
		for pair := range strings.FieldsSeq(c.want) {
			if variable, want, _ := strings.Cut(pair, "="); env[variable] != want {
				t.Errorf("%s: %s is %q, want %q", name, variable, env[variable], want)
			}
		}
	}
}

func TestPlaceholders(t *testing.T) {
	// Words are parted by "|". An empty want means that nothing changes.
	for _, c := range []struct{ command, want string }{
		{"x|{rank} {local_rank} {world_size} {node_rank} {nodes} {gpus} {total_gpus}", "x|1 0 2 1 2 8 16"},
		{"x|--at={master_addr}:{master_port}|{host_file}", "x|--at=192.0.2.1:PORT|/hosts"},
		{"x|{{rank}}|{rank}{rank}|{\"r\":{rank}}", "x|{rank}|11|{\"r\":1}"},
		{"x|${rank}|{}|{other}|{{other}}|{a,b}|{ rank }|{print $1}", ""},
		{"python|-c|print(f'{rank} {{rank}}')|{rank}", "python|-c|print(f'{rank} {{rank}}')|1"},
		{"env|/opt/bin/python3.12|-W|ignore|-uc|f'{rank}'", ""},
		{"python|train.py|-c|{rank}.yaml", "python|train.py|-c|1.yaml"},
		{"python|-m|train|-c|{rank}.yaml", "python|-m|train|-c|1.yaml"},
		{`sh|-c|echo {rank}; python -u -c "print(f\"{rank}\")" {rank}`, `sh|-c|echo 1; python -u -c "print(f\"{rank}\")" 1`},
		{"sh|-c|python3 -X dev \\\n -c 'a = 1\nf\"{rank}\"'", ""},
		{"sh|-c|python -m train -c {rank}.yaml", "sh|-c|python -m train -c 1.yaml"},
	} {
		req := secondNode(8, strings.Split(c.command, "|")...)
		if c.want == "" {
			c.want = c.command
		}
		if got := strings.Join(prepare(t, req).GetCommand(), "|"); got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.command, got, c.want)
		}
		if strings.Join(req.GetSpec().GetCommand(), "|") != c.command {
			t.Errorf("%s: the request was changed", c.command)
		}
	}
}

func TestInspect(t *testing.T) {
	for _, c := range []struct {
		spec    *schedv1.JobSpec
		refusal string
	}{
		{&schedv1.JobSpec{Command: []string{"true"}}, ""},
		{&schedv1.JobSpec{Interactive: true}, ""},
		{&schedv1.JobSpec{Plan: "steps: 1"}, "job.yaml: the process backend runs a command, not a plan"},
		{&schedv1.JobSpec{}, "job.yaml: the job has nothing to run"},
		{&schedv1.JobSpec{Command: []string{"/opt/torchrun"}, PerGpu: true, GpuMilli: 2000}, "job.yaml: torchrun starts one worker per card itself"},
	} {
		_, err := New().(sdk.Inspector).Inspect(t.Context(), &backendv1.InspectRequest{Spec: c.spec, Source: "job.yaml"})
		if (err == nil) != (c.refusal == "") || err != nil && !strings.HasPrefix(err.Error(), c.refusal) {
			t.Errorf("%v: got %v, want %q", c.spec, err, c.refusal)
		}
	}
}

func TestPrepareNeedsAGang(t *testing.T) {
	req := secondNode(0, "true")
	req.Gang = nil
	if _, err := New().(sdk.Runner).Prepare(t.Context(), req); err == nil {
		t.Error("a task without addresses was prepared")
	}
}
