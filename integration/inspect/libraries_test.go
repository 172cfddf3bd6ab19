package inspect

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sched/sched/integration/internal/rig"
)

// Real libraries are too large, and too tightly licensed, to come with the tests.
const librariesVariable = "SCHED_CUDA_LIBRARIES"

func realLibraries(t testing.TB) []string {
	paths := filepath.SplitList(os.Getenv(librariesVariable))
	if len(paths) == 0 {
		t.Skip("needs real CUDA libraries, listed in " + librariesVariable)
	}
	return paths
}

var listed = regexp.MustCompile(`(?m)\.(sm_\d+[af]?)\.(cubin|ptx)$`)

func TestSameImagesAsCuobjdump(t *testing.T) {
	s := offline(t)
	for _, path := range realLibraries(t) {
		ours, theirs := map[string]int{}, map[string]int{}
		for _, code := range rig.JSON[inspection](s, "inspect", path).Code {
			ours[code.Kind+" "+code.Target] += code.Images
		}
		for _, found := range listed.FindAllStringSubmatch(tool(t, s.Dir, "cuobjdump", "-lelf", "-lptx", path), -1) {
			theirs[strings.Replace(found[2], "cubin", "sass", 1)+" "+found[1]]++
		}
		if t.Log(path, ours); len(ours) == 0 || !maps.Equal(ours, theirs) {
			t.Errorf("cuobjdump lists %v", theirs)
		}
	}
}

// race runs commands in turns, and reports each one's median time and its peak memory.
func race(b *testing.B, commands map[string]func() *exec.Cmd) {
	times, peak := map[string][]time.Duration{}, map[string]int64{}
	for b.Loop() {
		for name, command := range commands {
			cmd, began := command(), time.Now()
			rig.Must(b, cmd.Run())
			times[name] = append(times[name], time.Since(began))
			peak[name] = max(peak[name], cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, all := range times {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds()*1000, name+"-ms")
		b.ReportMetric(float64(peak[name])/1024, name+"-MiB")
	}
}

// BenchmarkInspect keeps sched from using its cache.
func BenchmarkInspect(b *testing.B) {
	s := offline(b)
	b.Setenv("XDG_CACHE_HOME", os.DevNull)
	for _, path := range realLibraries(b) {
		b.Run(filepath.Base(path), func(b *testing.B) {
			race(b, map[string]func() *exec.Cmd{
				"sched":     func() *exec.Cmd { return s.Command(b.Context(), "inspect", path) },
				"cuobjdump": func() *exec.Cmd { return exec.Command("cuobjdump", "-lelf", path) },
			})
		})
	}
}

// BenchmarkSubmit submits a held script that imports the last library as PyTorch's, with a warm cache.
func BenchmarkSubmit(b *testing.B) {
	paths := realLibraries(b)
	b.Setenv("XDG_CACHE_HOME", b.TempDir())
	c := rig.Dev(b, "--devices", "sm90:1")
	link := filepath.Join(environment(b, filepath.Join(c.Dir, "venv")), torchLibrary)
	rig.Must(b, os.MkdirAll(filepath.Dir(link), 0o755))
	rig.Must(b, os.Symlink(paths[len(paths)-1], link))
	rig.Write(b, filepath.Join(c.Dir, "train.py"), "import torch\n")
	job := []string{"--hold", "--", "venv/bin/python", "train.py"}
	rig.Contains(b, c.Run(append([]string{"--json"}, onCard("check", job...)...)...), torchLibrary)
	submit := func(flag string) func() *exec.Cmd {
		return func() *exec.Cmd {
			return c.Command(b.Context(), onCard("submit", append([]string{flag}, job...)...)...)
		}
	}
	race(b, map[string]func() *exec.Cmd{"inspected": submit("--no-inspect=false"), "plain": submit("--no-inspect")})
}
