package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/proc"
)

// agentGroup is where the agent moves itself. An agent that starts there, after an earlier
// Detect or by systemd's DelegateSubgroup, takes the group above as its own.
const agentGroup = "sched-agent"

const askForDelegation = "run the agent in a systemd unit of its own with Delegate=yes"

// delegated finds the cgroup v2 group that this process was given.
func delegated() (Group, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", errors.New("this kernel has no cgroups")
	}
	mounts, err := procfs.GetMounts()
	if err != nil {
		return "", fmt.Errorf("cannot tell where cgroups are mounted: %w", err)
	}
	return locate(string(membership), mounts)
}

func locate(membership string, mounts []*procfs.MountInfo) (Group, error) {
	for line := range strings.Lines(membership) {
		own, isV2 := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "0::")
		if !isV2 || strings.HasPrefix(own, "/..") {
			continue
		}
		if filepath.Base(own) == agentGroup {
			own = filepath.Dir(own)
		}
		// A later mount hides an earlier one.
		for _, m := range slices.Backward(mounts) {
			if inside, err := filepath.Rel(m.Root, own); m.FSType == "cgroup2" && err == nil && filepath.IsLocal(inside) {
				return Group(m.MountPoint).Child(inside), nil
			}
		}
	}
	return "", errors.New("cgroup v2 is not mounted")
}

// claim makes the group for jobs, if tasks can be started in it and killed through it.
func claim(base, jobs Group) error {
	err := unix.Access(filepath.Join(string(base), "cgroup.procs"), unix.W_OK)
	if err == nil {
		err = jobs.make()
	}
	if err != nil {
		return fmt.Errorf("cgroup %s is not delegated to the agent (%w); %s", base, err, askForDelegation)
	}
	if _, err := os.Stat(filepath.Join(string(jobs), "cgroup.kill")); err != nil {
		jobs.removeIfBare()
		return errors.New("the agent uses cgroups on Linux 5.14 and later only")
	}
	// With no arguments the call can only fail; how it fails tells whether a sandbox filters it.
	if _, _, errno := unix.RawSyscall(unix.SYS_CLONE3, 0, 0, 0); errno != unix.EINVAL {
		jobs.removeIfBare()
		return errors.New("the agent's sandbox forbids clone3, which starts a process in a cgroup")
	}
	return nil
}

// handDown makes a controller available to the groups of jobs.
func handDown(base, jobs Group, controller string) error {
	if !slices.Contains(base.words("cgroup.controllers"), controller) {
		return fmt.Errorf("cgroup %s has no %s controller; boot with cgroup v2 alone, and %s", base, controller, askForDelegation)
	}
	if err := vacate(base); err != nil {
		return err
	}
	if err := base.enable(controller); err != nil {
		return err
	}
	return jobs.enable(controller)
}

// vacate moves our processes out of base, since no group but the root may both hold processes
// and hand down controllers. It moves none unless all are ours.
func vacate(base Group) error {
	if isRoot := len(base.words("cgroup.type")) == 0; isRoot {
		return nil
	}
	pids := base.words("cgroup.procs")
	for _, word := range pids {
		if pid, _ := strconv.Atoi(word); foreign(pid) {
			return fmt.Errorf("the agent shares cgroup %s with other programs; %s", base, askForDelegation)
		}
	}
	agent := base.Child(agentGroup)
	if err := agent.make(); err != nil {
		return err
	}
	for _, pid := range pids {
		if err := agent.write("cgroup.procs", pid); err != nil && !errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return nil
}

// foreign reports whether a process is neither this one nor beneath it. Those of another
// namespace are listed as 0.
func foreign(pid int) bool {
	for pid != os.Getpid() {
		if pid == 0 {
			return true
		}
		p, ok := proc.Find(pid)
		if !ok {
			return unix.Kill(pid, 0) != unix.ESRCH
		}
		pid = p.Parent
	}
	return false
}

// removeIfBare relies on the kernel, which refuses to remove a group that has others beneath it.
func (g Group) removeIfBare() { _ = os.Remove(string(g)) }
