package inspect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func onCard(verb string, args ...string) []string {
	return slices.Concat([]string{verb, "--gpus", "1", "--allow-modelled"}, args)
}

func TestSubmit(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	c := rig.New(t)
	for name, units := range map[string][]string{
		"hopper": {"90"}, "ampere": {"80"}, "portable": {"75/8.0"}, "too-new": {"75/9.2"}, "both": {"90 75/8.0"}, "mixed": {"80 90", "90"},
	} {
		build(t, filepath.Join(c.Dir, name), units...)
	}
	build(t, filepath.Join(environment(t, filepath.Join(c.Dir, "venv")), torchLibrary), "90")
	rig.Write(t, filepath.Join(c.Dir, "train.py"), "import torch\n")
	rig.Write(t, filepath.Join(c.Dir, "maybe.py"), "try:\n    import torch\nexcept ImportError:\n    pass\n")
	rig.Write(t, filepath.Join(c.Dir, "job.yaml"), "command: venv/bin/python train.py\n")
	rig.Write(t, filepath.Join(c.Dir, "compat/libcuda.so.595.45.04"), "")
	rig.Must(t, os.Symlink("libcuda.so.595.45.04", filepath.Join(c.Dir, "compat/libcuda.so.1")))
	c.AddServer()
	c.Run("cluster", "settings", "--allow-root")
	c.AddAgent("--devices", "sm86:1")

	refused := func(args []string, words ...string) {
		t.Helper()
		rig.Contains(t, c.Exits(125, args...).Stderr, words...)
	}
	// With no words, there must be no warning.
	lands := func(node string, args []string, words ...string) {
		t.Helper()
		r := c.Exits(0, args...)
		if rig.Contains(t, r.Stderr, words...); r.Stdout != node+"\n" || strings.Contains(r.Stderr, "warning") != (len(words) > 0) {
			t.Fatalf("%q was to run on %s: %v", args, node, r)
		}
	}

	refused(onCard("submit", "--", "./hopper"), "refused: instruction-set", "sm_90, by ./hopper", "offered  sm_86")
	refused(onCard("submit", "--files", "hopper", "--", "./hopper"), "sm_90, by ./hopper")
	refused(onCard("submit", "--inspect", "hopper", "--", "true"), "sm_90, by hopper")
	refused(onCard("submit", "job.yaml"), "sm_90, by "+torchLibrary)
	refused(onCard("submit", "--", "./too-new"), "refused: driver-version", "at least 595, by ./too-new (PTX 9.2)")
	lands("n1", onCard("run", "--env", "LD_LIBRARY_PATH=compat", "--", "./too-new"))
	lands("n1", onCard("run", "--no-inspect", "--", "./hopper"))
	lands("n1", []string{"run", "--", "./hopper"})
	lands("n1", onCard("run", "--files", "ampere", "--", "./ampere"))
	lands("n1", onCard("run", "--", "./portable"))
	lands("n1", onCard("run", "--", "./mixed"), "warning: instruction-set", "sm_90, by ./mixed", "Some of its code")
	lands("n1", onCard("run", "--", "venv/bin/python", "maybe.py"), "sm_90, by "+torchLibrary, "not sure to import")

	// Were it not for their binaries, the jobs would all go to the same node.
	c.AddAgent("--devices", "sm90:1")
	lands("n2", onCard("run", "--", "./hopper"))
	lands("n2", onCard("run", "job.yaml"))
	lands("n1", onCard("run", "--", "./ampere"))
	lands("n2", onCard("run", "--", "./both"))
	lands("n2", onCard("run", "--", "./mixed"), "n1")
	lands("n2", onCard("run", "--", "venv/bin/python", "maybe.py"), "n1")
	lands("n1", onCard("run", "--", "sh", "-c", "true && ./ampere"), "n2")
	lands("n2", onCard("run", "--demand", "instruction-set == 90", "--", "./portable"))

	// The node goes by the file as it is when the job starts.
	id := c.Run(onCard("submit", "--hold", "--restart=false", "--", "./ampere")...)
	rig.Must(t, os.Rename(filepath.Join(c.Dir, "hopper"), filepath.Join(c.Dir, "ampere")))
	c.Run("release", id)
	c.Exits(125, "wait", id)
	rig.Contains(t, c.Run("status", id), "instruction-set: wanted sm_90, offered sm_86", "./ampere")

	// A program for a newer glibc is refused with or without a card, and one that cannot be read is not.
	data, err := os.ReadFile(filepath.Join(c.Dir, "both"))
	rig.Must(t, err)
	rig.Write(t, filepath.Join(c.Dir, "future"), strings.NewReplacer("GLIBC_2.2.5", "GLIBC_9.9.9", "GLIBC_2.17", "GLIBC_9.9\x00").Replace(string(data)))
	refused([]string{"submit", "--", "./future"}, "refused: glibc-version", "at least 9.9, by ./future")
	rig.Write(t, filepath.Join(c.Dir, "cut"), string(data[:len(data)-100]))
	rig.Contains(t, c.Exits(0, onCard("check", "--", "./cut")...).Stderr, "warning: no demands were derived from ./cut")
	refused(onCard("check", "--inspect", "cut", "--", "true"), "cut: the ELF file is truncated or damaged")
}

func TestAWarningNamesLikeNodesTogether(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	c := rig.Start(t, 1, 1, "--devices", "sm86:1")
	c.Run("node", "qualify", "n1") // which puts it in a class of its own
	c.AddAgent("--devices", "sm86:1", "--no-join-check")
	build(t, filepath.Join(c.Dir, "mixed"), "80 90", "90")
	rig.Contains(t, c.Exits(0, onCard("check", "--", "./mixed")...).Stderr, "warning: instruction-set", "on n1, n2\n")
}

func TestAThrowawayClusterSuitsTheBinary(t *testing.T) {
	s := offline(t)
	build(t, filepath.Join(s.Dir, "hopper"), "90")
	job := rig.JSON[rig.Job](s, "run", "--dev", "--gpus", "1", "--", "./hopper")
	if devices := fmt.Sprint(job.Tasks); !strings.Contains(devices, "sm90") && !strings.Contains(devices, "GPU-") {
		t.Error(devices)
	}
}
