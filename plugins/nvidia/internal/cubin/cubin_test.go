package cubin

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func handWritten(instructionSet int) Kernel {
	const text = ".params 1, 8, 4\n.shared 1200\n.stack 32\nMOV R9, 1\nBAR.SYNC 2\nEXIT"
	k := must(FromListing("by_hand", must(sass.Assemble("k", []byte(text), instructionSet))))
	k.RequiredBlock = [3]uint32{8, 4, 2}
	return k
}

// usage is how cuobjdump words a kernel's resources.
func usage(k Kernel) string {
	shared := k.SharedBytes
	if shared > 0 && k.InstructionSet >= 90 {
		shared += reservedShared
	}
	return fmt.Sprintf("Function %s:\n  REG:%d STACK:%d SHARED:%d ", k.Name, k.Registers, k.StackBytes, shared)
}

func TestCompiledKernelsHaveTheirResources(t *testing.T) {
	folder := t.TempDir()
	testkit.Run(t, "testdata", "nvcc", "-ptx", "-arch=sm_80", "-o", filepath.Join(folder, "k.ptx"), "resources.cu")
	for target, base := range map[string]int{"80": 0x160, "86": 0x160, "90": 0x210, "90a": 0x210, "121": 0x380} {
		t.Run(target, func(t *testing.T) {
			testkit.Run(t, folder, "ptxas", "-arch=sm_"+target, "-o", "k.cubin", "k.ptx")
			m := must(Parse(must(os.ReadFile(filepath.Join(folder, "k.cubin")))))
			if number, specific := strings.CutSuffix(target, "a"); fmt.Sprint(m.InstructionSet) != number || m.Specific != specific || len(m.Kernels) != 6 {
				t.Errorf("instruction set %d, specific %v, %d kernels", m.InstructionSet, m.Specific, len(m.Kernels))
			}
			report := testkit.Run(t, folder, "cuobjdump", "-res-usage", "k.cubin")
			for _, k := range m.Kernels {
				if !strings.Contains(report, usage(k)) {
					t.Errorf("%q is not in\n%s", usage(k), report)
				}
				if wanted := k.Name == "counts" || k.Name == "prints"; wanted != (k.NeedsLoader != "") || (k.Name == "counts") != (k.Globals != nil) {
					t.Errorf("%s needs the loader for %q", k.Name, k.NeedsLoader)
				}
			}
			got := must(m.Kernel("tiled"))
			want := Kernel{
				Name: "tiled", InstructionSet: m.InstructionSet, Barriers: 3, SharedBytes: 1200, MaxBlock: [3]uint32{192, 1, 1},
				ParameterBase: base, ParameterBytes: 32, Parameters: []Parameter{{0, 1}, {8, 8}, {16, 2}, {24, 8}},
			}
			if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(Kernel{}, "Code", "Registers", "Banks")); diff != "" {
				t.Error(diff)
			}
			if !bytes.Equal(got.Banks[3], pack([]int32{11, 22, 33, 44})) {
				t.Errorf("bank 3 holds %v", got.Banks[3])
			}
			if got := must(m.Kernel("large")).Parameters; !slices.Equal(got, []Parameter{{0, 8}, {8, 6000}}) {
				t.Errorf("the large parameters are %v", got)
			}
		})
	}
}

func TestWrappedKernelsComeBack(t *testing.T) {
	for _, n := range sass.InstructionSets() {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			k := handWritten(n)
			data := must(Wrap(k))
			if want := []Parameter{{0, 1}, {8, 8}, {16, 4}}; !slices.Equal(k.Parameters, want) {
				t.Errorf("the parameters are %v, want %v", k.Parameters, want)
			}
			if diff := cmp.Diff(k, must(must(Parse(data)).Kernel("")), cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
			t.Run("through NVIDIA's tools", func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "k.cubin")
				if err := os.WriteFile(path, data, 0o644); err != nil {
					t.Fatal(err)
				}
				if report := testkit.Run(t, "", "cuobjdump", "-res-usage", path); !strings.Contains(report, usage(k)) {
					t.Errorf("%q is not in\n%s", usage(k), report)
				}
				if listing := testkit.Run(t, "", "nvdisasm", path); !strings.Contains(listing, "MOV R9, 0x1") {
					t.Errorf("the code is not in\n%s", listing)
				}
			})
		})
	}
}

func TestWrongFilesAreNamed(t *testing.T) {
	good := must(Wrap(handWritten(86)))
	changed := func(at int, value any) []byte {
		data := slices.Clone(good)
		copy(data[at:], pack(value))
		return data
	}
	text := int(binary.LittleEndian.Uint64(good[40:])) + textSection*sectionHeaderBytes
	for want, data := range map[string][]byte{
		"no ELF file; make one with nvcc": []byte(".version 8.0\n.target sm_86\n"),
		"fatbin":                          {0x50, 0xed, 0x55, 0xba, 1, 0},
		"it has only 20 bytes":            good[:20],
		"section table does not lie":      good[:len(good)/2],
		"for EM_X86_64":                   changed(18, uint16(62)),
		"ABI version 9":                   changed(8, uint8(9)),
		"not linked":                      changed(16, uint16(1)),
		"section 6 does not lie":          changed(text+32, uint64(1<<63)),
		"a name lies outside":             changed(text, uint32(1<<31)),
		"has 0 bytes of code":             changed(text+32, uint64(0)),
		"has 24 bytes of code":            changed(text+32, uint64(24)),
		"declares 300 registers":          changed(bytes.Index(good, record(registerCount, kernelSymbol, 12))+8, uint32(300)),
		"do not fit their 8 bytes":        changed(bytes.Index(good, shortRecord(shortValue, parameterBytes, 20))+2, uint16(8)),
	} {
		if _, err := Parse(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestEveryTruncationIsRefused(t *testing.T) {
	good := must(Wrap(handWritten(86)))
	for size := range good {
		if _, err := Parse(good[:size]); err == nil {
			t.Fatalf("%d of %d bytes pass for a cubin", size, len(good))
		}
	}
}

func TestEntryIsFoundOrExplained(t *testing.T) {
	two := &Module{Kernels: []Kernel{{Name: "_Z3addPf"}, {Name: "clear\x1b[2J"}}}
	for _, c := range []struct {
		module     *Module
		name, want string
	}{
		{two, "ad", `no kernel "ad"; it has "_Z3addPf", "clear\x1b[2J"`},
		{&Module{Kernels: []Kernel{{Name: "_Z9add"}}}, "add", "no kernel"},
		{two, "", "several kernels"},
		{&Module{}, "add", "declare one __global__"},
	} {
		if _, err := c.module.Kernel(c.name); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, n := range sass.InstructionSets() {
		f.Add(must(Wrap(handWritten(n))))
	}
	if path := filepath.Join(f.TempDir(), "k.cubin"); exec.Command("nvcc", "-cubin", "-arch=sm_86", "-o", path, "testdata/resources.cu").Run() == nil {
		f.Add(must(os.ReadFile(path))) // with banks and relocations
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		m, err := Parse(data)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; used > uint64(4<<20+100*len(data)) {
			t.Errorf("%d bytes took %d to parse", len(data), used)
		}
		if err == nil {
			for _, k := range m.Kernels {
				if k.Globals != nil {
					k.Globals.Link(k.Banks, 1<<40)
				}
				block := make([]byte, k.ParameterBytes)
				for _, p := range k.Parameters {
					clear(block[p.Offset : p.Offset+p.Size])
				}
			}
			_, err = m.Kernel("absent")
		}
		if err != nil && strings.ContainsFunc(err.Error(), unicode.IsControl) {
			t.Errorf("the error is unfit for a terminal: %q", err)
		}
	})
}
