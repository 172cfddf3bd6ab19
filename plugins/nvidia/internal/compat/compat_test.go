package compat

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/fatbin"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// binaryOf reads units between bars. A target is "90a" for machine code, or "90a/84" for PTX 8.4.
func binaryOf(text string, toolkit int) *fatbin.Binary {
	b := &fatbin.Binary{Toolkit: toolkit, Machine: elf.EM_AARCH64}
	for targets := range strings.SplitSeq(text, "|") {
		var unit fatbin.Unit
		for word := range strings.FieldsSeq(targets) {
			name, version, isPTX := strings.Cut(word, "/")
			t := fatbin.Target{Kind: fatbin.SASS}
			_, _ = fmt.Sscanf(name, "%d%s", &t.SM, &t.Suffix)
			if isPTX {
				t.Kind = fatbin.PTX
				_, _ = fmt.Sscan(version, &t.Version)
			}
			unit, b.Images = append(unit, t), append(b.Images, fatbin.Images{Target: t})
		}
		if unit != nil {
			b.Units = append(b.Units, unit)
		}
	}
	return b
}

func verdict(f File, sm, driver uint64) string {
	supplies := []contract.Supply{{Name: program.InstructionSet, Amount: sm}, {Name: program.DriverVersion, Amount: driver}}
	whole, part := f.Alternatives()
	var all [][]contract.Demand
	for i, a := range append(whole, part...) {
		all = append(all, schedv1.ToDemands(a.GetDemands()))
		if _, ok := contract.Admit(all[i], supplies); ok && i >= len(whole) {
			return "in part"
		} else if ok {
			return []string{"native", "compiled"}[a.GetRank()]
		}
	}
	refusal, _ := contract.AdmitAny(all, supplies)
	return refusal.Wanted.Name
}

func TestRules(t *testing.T) {
	const wrongCard, oldDriver = program.InstructionSet, program.DriverVersion
	for _, c := range []struct {
		units      string
		toolkit    int
		sm, driver uint64
		want       string
	}{
		{"80", 12, 86, 525, "native"},
		{"86", 12, 89, 580, "native"},
		{"86", 12, 80, 580, wrongCard},
		{"86", 12, 90, 580, wrongCard},
		{"90", 12, 86, 580, wrongCard},
		{"100", 13, 103, 580, "native"},
		{"100a", 13, 103, 580, wrongCard},
		{"100f", 13, 103, 580, "native"},
		{"100f/88", 0, 103, 575, "compiled"},
		{"100f/88", 0, 110, 580, wrongCard},
		{"103f/88", 0, 100, 580, wrongCard},
		{"120f/88", 0, 121, 580, "compiled"},
		{"90a/80", 0, 90, 525, "compiled"},
		{"90a/80", 0, 100, 580, wrongCard},
		{"80 80/84", 12, 86, 525, "native"},
		{"80 80/84", 12, 90, 550, "compiled"},
		{"80 80/84", 12, 90, 545, oldDriver},
		{"80 80/84", 12, 75, 580, wrongCard},
		{"80/85", 12, 150, 555, "compiled"},
		{"80/86", 12, 90, 560, oldDriver},
		{"80/92 75/80", 12, 90, 525, "compiled"},
		{"80/99", 0, 90, 595, "compiled"}, // a version that is not known yet errs low
		{"90", 13, 90, 575, oldDriver},
		{"80", 11, 80, 450, "native"},
		{"", 13, 50, 575, oldDriver},
		{"", 13, 50, 580, "native"},
		{"80 90 | 90", 12, 86, 580, "in part"},
		{"80 | 75/92", 12, 86, 580, "in part"},
		{"80 90 | 90a", 12, 86, 580, "native"}, // a fast path
		{"80 | 90a", 12, 90, 580, "in part"},
		{"87", 12, 87, 580, "native"},
		{"80", 12, 87, 580, "in part"}, // Tegra has no promise either way
	} {
		if got := verdict(File{Binary: binaryOf(c.units, c.toolkit)}, c.sm, c.driver); got != c.want {
			t.Errorf("%q of CUDA %d on sm_%d with driver %d: got %q, want %q", c.units, c.toolkit, c.sm, c.driver, got, c.want)
		}
	}
}

func TestAnOwnDriverStandsForTheNodes(t *testing.T) {
	f := File{Binary: binaryOf("90 90/92", 13), OwnDriver: 580}
	if native, compiled := verdict(f, 90, 535), verdict(f, 120, 535); native != "native" || compiled != program.DriverVersion {
		t.Error(native, compiled)
	}
}

func TestOwnDriver(t *testing.T) {
	root := t.TempDir()
	for link, target := range map[string]string{"cuda/compat": "libcuda.so.595.45.04", "cuda/stubs": "libcuda.so"} {
		if err := os.Symlink(testkit.Write(t, filepath.Join(root, link, target), ""), filepath.Join(root, link, "libcuda.so.1")); err != nil {
			t.Fatal(err)
		}
	}
	testkit.Write(t, filepath.Join(root, "copied/libcuda.so.1"), "")
	for path, want := range map[string]int{
		"cuda": 0, "missing": 0, "cuda:cuda/compat": 595, "copied": AnyDriver, "elsewhere/compat/lib": AnyDriver, "cuda/stubs:cuda/compat": 0,
	} {
		branch, stub := OwnDriver(strings.Split(root+"/"+strings.ReplaceAll(path, ":", ":"+root+"/"), ":"))
		if branch != want || (stub != "") != strings.Contains(path, "stubs") {
			t.Errorf("%s: got %d and %q, want %d", path, branch, stub, want)
		}
	}
}
