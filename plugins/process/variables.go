package process

import (
	"cmp"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

func number[N int | uint32](n N) string { return strconv.Itoa(int(n)) }

// variables tells the frameworks where a task stands. It sets no SLURM_* or
// TORCHELASTIC_* variable: those would make them expect a launcher that is not there.
func variables(req *backendv1.PrepareRequest) map[string]string {
	spec, gang := req.GetSpec(), req.GetGang()
	master, port := gang.GetAddresses()[0], gang.GetPort()
	// How many workers the task is expected to start, or to be.
	workers := max(len(req.GetDevices()), 1)
	if spec.GetPerGpu() {
		workers = 1
	}
	env := map[string]string{
		"RANK":        number(gang.GetRank()),
		"WORLD_SIZE":  number(gang.GetWorldSize()),
		"NODE_RANK":   number(gang.GetNodeRank()),
		"GROUP_RANK":  number(gang.GetNodeRank()),
		"MASTER_ADDR": master,
		"MASTER_PORT": port,

		// torchrun reads only these, and to it every task is a node.
		"PET_NNODES":            number(gang.GetWorldSize()),
		"PET_NODE_RANK":         number(gang.GetRank()),
		"PET_NPROC_PER_NODE":    number(workers),
		"PET_MASTER_ADDR":       master,
		"PET_MASTER_PORT":       port,
		"PET_LOCAL_ADDR":        gang.GetAddresses()[gang.GetNodeRank()],
		"PET_SIGNALS_TO_HANDLE": forwardedSignals(spec),

		"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": number(shutdownSeconds(spec)),
		"JAX_COORDINATOR_ADDRESS":        net.JoinHostPort(master, port),
		"SCHED_HOST_FILE":                gang.GetHostFile(),

		// Workers inherit this, so each gets its share.
		"OMP_NUM_THREADS":  number(max(int(req.GetThreads())/workers, 1)),
		"PYTHONUNBUFFERED": "1",
	}
	// Lightning takes LOCAL_RANK to mean that its workers have been started for it.
	if workers == 1 {
		env["LOCAL_RANK"] = number(gang.GetLocalRank())
		env["LOCAL_WORLD_SIZE"] = number(max(gang.GetLocalSize(), 1))
	}
	if spec.GetPerGpu() {
		env["JAX_LOCAL_DEVICE_IDS"] = number(gang.GetLocalRank())
	}
	link := req.GetInterface()
	if link == "" && !slices.ContainsFunc(gang.GetAddresses(), isRemote) {
		link = "lo"
	}
	if link != "" {
		env["NCCL_SOCKET_IFNAME"], env["GLOO_SOCKET_IFNAME"] = link, link
	}
	return env
}

func isRemote(address string) bool {
	return address != "localhost" && !net.ParseIP(address).IsLoopback()
}

// forwardedSignals adds the job's signals to those that torchrun passes on.
// Any other would kill it and leave its workers running.
func forwardedSignals(spec *schedv1.JobSpec) string {
	signals := []string{"SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT"}
	for _, name := range []string{cmp.Or(spec.GetWarnSignal(), "SIGUSR1"), spec.GetStopSignal()} {
		if name != "" && name != "SIGKILL" && !slices.Contains(signals, name) {
			signals = append(signals, name)
		}
	}
	return strings.Join(signals, ",")
}

// shutdownSeconds keeps torchrun from killing its workers before the job's own
// kill is due. It starts counting at the first signal, which may be the warning.
func shutdownSeconds(spec *schedv1.JobSpec) int {
	return max(int(math.Ceil((spec.GetWarn().AsDuration() + spec.GetGrace().AsDuration()).Seconds())), 1)
}
