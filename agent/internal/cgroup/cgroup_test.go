package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

// What groups do to running tasks is tested with the shim.

func TestLocate(t *testing.T) {
	mount := func(kind, root, point string) []*procfs.MountInfo {
		return []*procfs.MountInfo{{FSType: kind, Root: root, MountPoint: point}}
	}
	for _, c := range []struct {
		membership string
		mounts     []*procfs.MountInfo
		want       Group
	}{
		{"0::/system.slice/a.service\n", mount("cgroup2", "/", "/cg"), "/cg/system.slice/a.service"},
		{"0::/a.service/sched-agent\n", mount("cgroup2", "/", "/cg"), "/cg/a.service"},
		{"4:memory:/x\n0::/\n", mount("cgroup2", "/", "/cg/unified"), "/cg/unified"},
		{"0::/docker/1/a\n", mount("cgroup2", "/docker/1", "/cg"), "/cg/a"},
		{"0::/docker/2\n", mount("cgroup2", "/docker/1", "/cg"), ""},
		{"0::/../outside\n", mount("cgroup2", "/", "/cg"), ""},
		{"4:memory:/\n0::/\n", mount("cgroup", "/", "/cg/memory"), ""},
	} {
		if got, err := locate(c.membership, c.mounts); got != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%q: got %q, %v; want %q", c.membership, got, err, c.want)
		}
	}
}

func TestSharedGroupIsLeftAlone(t *testing.T) {
	base := t.TempDir()
	for file, text := range map[string]string{
		"cgroup.type":        "domain",
		"cgroup.controllers": "cpu",
		"cgroup.procs":       fmt.Sprintf("%d\n%d\n", os.Getpid(), os.Getppid()),
	} {
		if err := os.WriteFile(filepath.Join(base, file), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	m := Manager{noCPU: handDown(Group(base), "", cpu), noMemory: handDown(Group(base), "", memory)}
	got := m.Unenforced()
	if len(got) != 2 || !strings.Contains(got[0], "with other programs") || !strings.Contains(got[1], "has no memory controller") {
		t.Errorf("got %q", got)
	}
	if entries, _ := os.ReadDir(base); len(entries) != 3 {
		t.Errorf("the group now holds %v", entries)
	}
	if path, err := m.Create("1", Limits{CPUMilli: 1}); path != "" || err != nil {
		t.Errorf("without cgroups, Create gives %q, %v", path, err)
	}
}

func TestNamesStayInsideTheirGroup(t *testing.T) {
	m := Manager{jobs: "/cg/jobs"}
	for _, id := range []string{"..", "../x", "", "17/3", "cgroup.procs"} {
		if g := string(m.group(id)); filepath.Dir(g) != "/cg/jobs" || !strings.HasPrefix(filepath.Base(g), "job-") {
			t.Errorf("%q gives %s", id, g)
		}
	}
}
