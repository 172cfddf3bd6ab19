package shim

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sched/sched/agent/internal/cgroup"
	"github.com/sched/sched/agent/internal/proc"
)

// confined puts a task in a new group, or skips the test if the host does not enforce what it
// needs. Under .ci/cgroup-vm, SCHED_REQUIRE_CGROUPS lists what must be enforced.
func confined(t *testing.T, needs string, limits cgroup.Limits) func(*Spec) {
	name := fmt.Sprint("test-", os.Getpid())
	m := cgroup.Detect(name)
	t.Cleanup(m.Close)
	path := must(m.Create("1", limits))
	t.Cleanup(func() { check(t, errors.Join(m.Remove("1"), m.Remove("1"))) })
	if gaps := strings.Join(m.Unenforced(), " "); path == "" || strings.Contains(gaps, needs+" ") {
		if slices.Contains(strings.Split(os.Getenv("SCHED_REQUIRE_CGROUPS"), ","), needs) {
			t.Fatal(gaps)
		}
		t.Skip(gaps)
	}
	// As an agent does when it starts again.
	m.Close()
	if again := must(cgroup.Detect(name).Create("1", limits)); again != path {
		t.Fatalf("the group moved from %s to %s", path, again)
	}
	return func(s *Spec) { s.Cgroup = path }
}

func TestCgroupFindsWhatAKilledShimLeft(t *testing.T) {
	task := start(t, `(env -i setsid /bin/sh -c 'echo ready; exec sleep 600' &); sleep 600`, confined(t, "tracking", cgroup.Limits{}))
	awaitLog(t, task, "ready")
	if task.claim.Cgroup.Remove() == nil {
		t.Error("removed a group that is in use")
	}
	tree := proc.Descendants(shimOf(task).PID)
	shimOf(task).Signal(syscall.SIGKILL)
	expect(t, task, lost)
	for _, p := range tree {
		await(t, "the end of "+p.Program(), func() bool { return !p.Alive() })
	}
	if _, err := os.Stat(string(task.claim.Cgroup)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the task's group is left: %v", err)
	}
}

func TestCgroupEndsAForkLoop(t *testing.T) {
	expect(t, start(t, hopper+"exit 3", confined(t, "tracking", cgroup.Limits{})), Exit{Code: 3})
}

func TestCgroupFencesDevices(t *testing.T) {
	task := start(t, `for d in zero full null urandom; do (: </dev/$d) 2>/dev/null && echo $d; done`,
		confined(t, "cards", cgroup.Limits{DenyDevices: []string{"/dev/zero", "/dev/no-such-card", "/dev/full"}}))
	expect(t, task, Exit{})
	expectLog(t, task, "null\nurandom\n")
}

func TestCgroupNamesAnOutOfMemoryKill(t *testing.T) {
	limit := confined(t, "Memory", cgroup.Limits{MemoryBytes: 64 << 20})
	expect(t, start(t, `"$EXE" hold 128; echo survived`, limit), Exit{Code: 137, Signal: "SIGKILL", OutOfMemory: true})

	// The next task in the group fits, and does not inherit the blame.
	task := start(t, `exec "$EXE" hold 16`, limit)
	awaitLog(t, task, "holding")
	task.Kill()
	expect(t, task, killed)
}

func TestCgroupLimitsCPU(t *testing.T) {
	task := start(t, "while :; do :; done", confined(t, "CPU", cgroup.Limits{CPUMilli: 200}), func(s *Spec) {
		s.TimeLimit = 3 * time.Second
	})
	exit := finish(t, task)
	// Load can only lower the share.
	share := exit.CPUTime.Seconds() / exit.At.Sub(task.StartedAt()).Seconds()
	if t.Logf("it had %.3f of a CPU", share); share <= 0 || share > 0.25 {
		t.Error("want about 0.2")
	}
}
