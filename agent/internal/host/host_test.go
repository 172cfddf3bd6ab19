package host

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/agent/internal/limits"
	"github.com/sched/sched/protocol/contract"
)

func tree(t *testing.T, files map[string]string) string {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func TestOnlyActivePortsCount(t *testing.T) {
	got := activePorts(tree(t, map[string]string{
		"mlx5_0/ports/1/state": "4: ACTIVE",
		"mlx5_0/ports/2/state": "1: DOWN",
		"mlx5_1/ports/1/state": "2: INIT",
		"mlx5_2/ports/1/state": "5: ACTIVE_DEFER",
		"mlx5_3/ports/2/state": "4: ACTIVE",
		"portless/node_type":   "1: CA",
	}))
	if want := []string{"mlx5_0:1", "mlx5_3:2"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMemoryLimitIsTheLeastAbove(t *testing.T) {
	mount := tree(t, map[string]string{
		"a/memory.max": "4096", "a/b/memory.max": "max", "a/b/c/memory.max": "8192",
		"memory/memory.limit_in_bytes": "512",
	})
	for membership, want := range map[string]uint64{
		"0::/a/b/c\n":                       4096,
		"0::/other\n":                       limits.Unlimited,
		"4:memory:/docker/x\n1:cpu:/\n0::/": 512,
	} {
		if got := memoryLimit(mount, membership); got != want {
			t.Errorf("%q: got %d, want %d", membership, got, want)
		}
	}
}

func TestSuppliesAndWarnings(t *testing.T) {
	r := readings{
		goarch: "arm64", libc: "glibc 2.9\n", rdmaPorts: []string{"mlx5_0:1"},
		limits: limits.Limits{LockedBytes: limits.Unlimited, OpenFiles: 4096}, shmBytes: roundDown(63<<30 + 12345),
	}
	type amount struct {
		Number uint64
		Text   string
	}
	got := map[string]amount{}
	for _, s := range r.supplies() {
		got[s.Name] = amount{s.Amount, s.Text}
	}
	want := map[string]amount{
		"cpu-architecture": {contract.TextWord("aarch64"), "aarch64"},
		"glibc-version":    {2009, "2.9"},
		"rdma-ports":       {1, "1"},
		"memlock-bytes":    {limits.Unlimited, "unlimited"},
		"open-files":       {4096, "4096"},
		"shm-bytes":        {63 << 30, "63 GiB"},
	}
	if diff := cmp.Diff(want, got); diff != "" || r.warnings() != nil {
		t.Errorf("%s warnings: %q", diff, r.warnings())
	}

	r.libc, r.limits, r.shmBytes = "", limits.Limits{LockedBytes: 8 << 20, OpenFiles: 1024}, 64<<20
	if len(r.supplies()) != len(want)-1 {
		t.Errorf("a host without glibc offers %v", r.supplies())
	}
	for _, part := range []string{"lock only 8 MiB", "only 1024 files", "only 64 MiB"} {
		if !strings.Contains(strings.Join(r.warnings(), " "), part) {
			t.Errorf("no %q in %q", part, r.warnings())
		}
	}
	if r.rdmaPorts = nil; len(r.warnings()) != 2 {
		t.Errorf("without RDMA: %q", r.warnings())
	}
}

func TestProbeIsStable(t *testing.T) {
	first := Probe()
	if len(first.CPUs) != runtime.NumCPU() || first.MemoryBytes < 1<<20 {
		t.Errorf("got %+v", first)
	}
	if diff := cmp.Diff(first, Probe()); diff != "" {
		t.Error(diff)
	}
}
