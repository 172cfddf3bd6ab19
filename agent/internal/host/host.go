// Package host finds out what the machine itself, apart from its cards, offers to jobs.
package host

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/limits"
	"github.com/sched/sched/protocol/contract"
)

// A node that offers less than these gets a warning.
const (
	enoughShm       = 1 << 30
	enoughOpenFiles = 4096
)

// Facts describe a host.
type Facts struct {
	CPUs        []int // those that this process may run on
	MemoryBytes uint64
	Supplies    []contract.Supply
	Warnings    []string // plain sentences
}

// Probe reads the host. It raises this process's own limits as a shim does, which is the only
// way to learn what tasks will get.
func Probe() Facts {
	r := readings{
		goarch:    runtime.GOARCH,
		libc:      libcVersion(),
		rdmaPorts: activePorts("/sys/class/infiniband"),
		limits:    limits.Raise(),
		shmBytes:  sizeOf("/dev/shm"),
	}
	return Facts{CPUs: allowedCPUs(), MemoryBytes: memoryBytes(), Supplies: r.supplies(), Warnings: r.warnings()}
}

type readings struct {
	goarch    string
	libc      string // as getconf prints it: "glibc 2.36"
	rdmaPorts []string
	limits    limits.Limits
	shmBytes  uint64
}

func (r readings) supplies() []contract.Supply {
	var supplies []contract.Supply
	add := func(name string, amount uint64, text, source string) {
		evidence := contract.Evidence{Kind: contract.Measured, Source: source}
		supplies = append(supplies, contract.Supply{Name: name, Amount: amount, Text: text, Evidence: evidence})
	}
	machine := cmp.Or(map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[r.goarch], r.goarch)
	add("cpu-architecture", contract.TextWord(machine), machine, "the agent's own code runs on it")
	var major, minor uint64
	if _, err := fmt.Sscanf(r.libc, "glibc %d.%d", &major, &minor); err == nil {
		add("glibc-version", major*1000+minor, fmt.Sprintf("%d.%d", major, minor), "getconf GNU_LIBC_VERSION")
	}
	ports := uint64(len(r.rdmaPorts))
	add("rdma-ports", ports, strconv.FormatUint(ports, 10),
		"active in /sys/class/infiniband: "+cmp.Or(strings.Join(r.rdmaPorts, ", "), "none"))
	add("memlock-bytes", r.limits.LockedBytes, size(r.limits.LockedBytes), "RLIMIT_MEMLOCK, raised as for a task")
	add("open-files", r.limits.OpenFiles, strconv.FormatUint(r.limits.OpenFiles, 10), "RLIMIT_NOFILE, raised as for a task")
	add("shm-bytes", r.shmBytes, size(r.shmBytes), "the size of /dev/shm")
	return supplies
}

func (r readings) warnings() []string {
	var warnings []string
	// Only RDMA counts against this limit, so other hosts are spared the noise.
	if len(r.rdmaPorts) > 0 && r.limits.LockedBytes != limits.Unlimited {
		warnings = append(warnings, fmt.Sprintf(
			"Tasks may lock only %s of memory, and NCCL over RDMA needs no limit; give the agent LimitMEMLOCK=infinity.",
			size(r.limits.LockedBytes)))
	}
	if r.limits.OpenFiles < enoughOpenFiles {
		warnings = append(warnings, fmt.Sprintf(
			"Tasks may open only %d files, too few for NCCL's sockets in a large job; give the agent LimitNOFILE=1048576.",
			r.limits.OpenFiles))
	}
	if r.shmBytes < enoughShm {
		warnings = append(warnings, fmt.Sprintf(
			"/dev/shm holds only %s, too little for NCCL and data loaders; make it %s or more (for a container, --shm-size).",
			size(r.shmBytes), size(enoughShm)))
	}
	return warnings
}

func size(bytes uint64) string {
	if bytes == limits.Unlimited {
		return "unlimited"
	}
	return strings.Replace(humanize.IBytes(bytes), ".0 ", " ", 1)
}

// libcVersion asks the host, as the agent may be linked statically. Without glibc it is "".
func libcVersion() string {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	for _, getconf := range []string{"/usr/bin/getconf", "getconf"} {
		if out, err := exec.CommandContext(ctx, getconf, "GNU_LIBC_VERSION").Output(); err == nil {
			return string(out)
		}
	}
	return ""
}

// activePorts lists ports as NCCL_IB_HCA names them: "mlx5_0:1".
func activePorts(class string) []string {
	var active []string
	adapters, _ := os.ReadDir(class)
	for _, adapter := range adapters {
		folder := filepath.Join(class, adapter.Name(), "ports")
		ports, _ := os.ReadDir(folder)
		for _, port := range ports {
			state, _ := os.ReadFile(filepath.Join(folder, port.Name(), "state"))
			if strings.TrimSpace(string(state)) == "4: ACTIVE" {
				active = append(active, adapter.Name()+":"+port.Name())
			}
		}
	}
	return active
}

// sizeOf rounds down to whole GiB or MiB. /dev/shm is by default half of the memory,
// which differs a little between like hosts, and exact figures would give each a class of its own.
func sizeOf(mount string) uint64 {
	var stat unix.Statfs_t
	if unix.Statfs(mount, &stat) != nil {
		return 0
	}
	if stat.Blocks == 0 { // mounted with no limit
		return limits.Unlimited
	}
	return roundDown(stat.Blocks * uint64(stat.Bsize))
}

func roundDown(bytes uint64) uint64 {
	for _, unit := range []uint64{1 << 30, 1 << 20} {
		if bytes >= unit {
			return bytes / unit * unit
		}
	}
	return bytes
}

func allowedCPUs() []int {
	var set unix.CPUSet
	known := unix.SchedGetaffinity(0, &set) == nil
	count := runtime.NumCPU()
	if known {
		count = set.Count()
	}
	var cpus []int
	for cpu := 0; len(cpus) < count; cpu++ {
		if !known || set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// memoryBytes is the host's memory, or less if the agent itself is confined.
func memoryBytes() uint64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 0
	}
	membership, _ := os.ReadFile("/proc/self/cgroup")
	return min(info.Totalram*uint64(info.Unit), memoryLimit("/sys/fs/cgroup", string(membership)))
}

// memoryLimit is the least limit of the process's cgroup, v1 or v2, and of those above it.
func memoryLimit(mount, membership string) uint64 {
	least := uint64(limits.Unlimited)
	for line := range strings.Lines(membership) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controller, group, _ := strings.Cut(rest, ":")
		file, ok := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		for group = filepath.Join("/", group); ok; group = filepath.Dir(group) {
			text, _ := os.ReadFile(filepath.Join(mount, controller, group, file))
			if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
				least = min(least, limit)
			}
			ok = group != "/"
		}
	}
	return least
}
