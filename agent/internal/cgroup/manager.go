// Package cgroup confines jobs with cgroup v2, as far as the host lets it, and says what it cannot enforce.
//
// Beneath the group that the agent was started in, it makes:
//
//	sched-agent/                 the agent and its shims, if they must make way for controllers
//	sched-jobs-NAME/job-ID/      an attempt's limits and device filter
//	sched-jobs-NAME/job-ID/TASK  one task's processes; made by its shim
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strconv"
)

const (
	cpu    = "cpu"
	memory = "memory"

	cpuPeriodMicros = 100_000
	// The kernel refuses a smaller quota.
	leastQuotaMicros = 1_000
)

// Limits confine an attempt on one node. Zero means no limit.
type Limits struct {
	CPUMilli    uint32
	MemoryBytes uint64
	DenyDevices []string // device files that its processes may not open
}

// Manager makes the groups of one agent's jobs. It is safe for concurrent use.
type Manager struct {
	jobs Group // "" where there are no cgroups
	// Why each thing cannot be enforced; nil if it can.
	noCPU, noMemory, noFence error
}

// Detect finds out what this process may enforce, and gets ready to. The name must be the same
// after a restart, and differ from that of any other agent on the host.
func Detect(name string) *Manager {
	base, err := delegated()
	jobs := base.Child("sched-jobs-" + url.PathEscape(name))
	if err == nil {
		err = claim(base, jobs)
	}
	if err != nil {
		return &Manager{noCPU: err, noMemory: err, noFence: err}
	}
	return &Manager{
		jobs:     jobs,
		noCPU:    handDown(base, jobs, cpu),
		noMemory: handDown(base, jobs, memory),
		noFence:  tryDeviceFilter(jobs),
	}
}

// Unenforced says in plain sentences what jobs are not held to on this host, and why.
func (m *Manager) Unenforced() []string {
	var sentences []string
	for _, gap := range []struct {
		what string
		why  error
	}{
		{"CPU limits are not enforced", m.noCPU},
		{"Memory limits are not enforced", m.noMemory},
		{"Other jobs' cards are only hidden, not fenced", m.noFence},
	} {
		if gap.why != nil {
			sentences = append(sentences, fmt.Sprintf("%s: %v.", gap.what, gap.why))
		}
	}
	return sentences
}

// FencesDevices reports whether Limits.DenyDevices is enforced.
func (m *Manager) FencesDevices() bool { return m.noFence == nil }

// Create makes the group for an attempt, with those of its limits that can be enforced, and
// returns its path: "" where there are no cgroups. Called again, it sets the limits again.
func (m *Manager) Create(id string, limits Limits) (string, error) {
	if m.jobs == "" {
		return "", nil
	}
	g := m.group(id)
	if err := m.confine(g, limits); err != nil {
		_ = g.Remove() // fails, as it should, if tasks run there already
		return "", fmt.Errorf("making the cgroup for %s: %w", id, err)
	}
	return string(g), nil
}

func (m *Manager) confine(g Group, limits Limits) error {
	if err := m.jobs.make(); err != nil {
		return err
	}
	if err := g.make(); err != nil {
		return err
	}
	if m.noCPU == nil {
		if err := m.limitCPU(g, limits.CPUMilli); err != nil {
			return err
		}
	}
	if m.noMemory == nil {
		if err := m.limitMemory(g, limits.MemoryBytes); err != nil {
			return err
		}
	}
	if m.noFence == nil && len(limits.DenyDevices) > 0 {
		return denyDevices(g, limits.DenyDevices)
	}
	return nil
}

func (m *Manager) limitCPU(g Group, milli uint32) error {
	quota := "max"
	if milli > 0 {
		quota = strconv.FormatUint(max(uint64(milli)*cpuPeriodMicros/1000, leastQuotaMicros), 10)
	}
	if err := m.jobs.enable(cpu); err != nil {
		return err
	}
	return g.write("cpu.max", fmt.Sprintf("%s %d", quota, cpuPeriodMicros))
}

func (m *Manager) limitMemory(g Group, bytes uint64) error {
	most, swap := "max", "max"
	if bytes > 0 {
		most, swap = strconv.FormatUint(bytes, 10), "0"
	}
	// Each task's own group counts its out-of-memory kills, with or without a limit.
	if err := errors.Join(m.jobs.enable(memory), g.enable(memory), g.write("memory.max", most)); err != nil {
		return err
	}
	if err := g.write("memory.swap.max", swap); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Remove removes an attempt's group, if there is one. It fails while a task runs there.
func (m *Manager) Remove(id string) error {
	if m.jobs == "" {
		return nil
	}
	return m.group(id).Remove()
}

// Close tidies up if no attempt has a group. Running tasks keep theirs, and their limits.
func (m *Manager) Close() {
	if m.jobs != "" {
		m.jobs.removeIfBare()
	}
}

func (m *Manager) group(id string) Group { return m.jobs.Child("job-" + url.PathEscape(id)) }

// enable lets the groups beneath g use a controller.
func (g Group) enable(controller string) error {
	if slices.Contains(g.words("cgroup.subtree_control"), controller) {
		return nil
	}
	return g.write("cgroup.subtree_control", "+"+controller)
}
