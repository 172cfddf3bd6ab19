package sm

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// kernelCase is what testdata/cases.py writes.
type kernelCase struct {
	shape
	Name    string
	Precise bool // fast math changes its results
	Args    []argument
}

type argument struct {
	Data, Want []byte
	Pointer    bool
	Size       int
	Real       bool
	Tolerance  float64 // absolute up to 1, relative above
}

func (a argument) compare(got []byte, slack float64) error {
	value := func(b []byte) float64 {
		if a.Size == 4 {
			return widen(binary.LittleEndian.Uint32(b))
		}
		return math.Float64frombits(binary.LittleEndian.Uint64(b))
	}
	for at := 0; at < len(got); at += a.Size {
		g, w := got[at:at+a.Size], a.Want[at:at+a.Size]
		if bytes.Equal(g, w) {
			continue
		}
		if !a.Real {
			return fmt.Errorf("element %d has the bytes %x, want %x", at/a.Size, g, w)
		}
		x, y := value(g), value(w)
		near := a.Tolerance > 0 && !math.IsInf(y, 0) && math.Abs(x-y) <= slack*a.Tolerance*max(1, math.Abs(y))
		if bothNaN := math.IsNaN(x) && math.IsNaN(y); !near && !bothNaN {
			return fmt.Errorf("element %d is %v, want %v", at/a.Size, x, y)
		}
	}
	return nil
}

func (c kernelCase) run(t *testing.T, k cubin.Kernel, slack float64) {
	var r rig
	args := make([][]byte, len(c.Args))
	for i, a := range c.Args {
		if args[i] = a.Data; a.Pointer {
			args[i] = bytesOf(r.place(a.Data))
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := Run(ctx, &r, r.prepare(t, k, c.shape, args...)); err != nil {
		t.Fatal(err)
	}
	for i, a := range c.Args {
		if !a.Pointer {
			continue
		}
		if err := a.compare(r.Span(binary.LittleEndian.Uint64(args[i])), slack); err != nil {
			t.Errorf("argument %d: %v", i, err)
		}
	}
}

// checkListing holds the assembler and its checker to accepting what ptxas wrote.
func checkListing(t *testing.T, k cubin.Kernel) {
	isa, _ := sass.Lookup(k.InstructionSet)
	text, err := isa.Disassemble(k.Code)
	if err != nil {
		t.Fatal(err)
	}
	if listing, err := sass.Assemble(k.Name, []byte(text), 0); err != nil {
		t.Error(err)
	} else if !bytes.Equal(listing.Code, k.Code) || listing.Telemetry.Registers > k.Registers || listing.Telemetry.Barriers != k.Barriers {
		t.Errorf("the listing gives other bytes, or %+v for %d registers and %d barriers", listing.Telemetry, k.Registers, k.Barriers)
	}
}

func readFile(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// translate compiles testdata/kernels.cu to PTX, and returns its path.
func translate(t testing.TB, flags ...string) string {
	ptx := filepath.Join(t.TempDir(), "kernels.ptx")
	testkit.Run(t, "testdata", "nvcc", append([]string{"-ptx", "-arch=sm_86", "-o", ptx, "kernels.cu"}, flags...)...)
	return ptx
}

func ptxas(t testing.TB, ptx string, flags ...string) *cubin.Module {
	folder := t.TempDir()
	testkit.Run(t, folder, "ptxas", append([]string{"-o", "kernels.cubin", ptx}, flags...)...)
	module, err := cubin.Parse(readFile(t, folder, "kernels.cubin"))
	if err != nil {
		t.Fatal(err)
	}
	return module
}

func TestCompiledKernelsGiveNumPysResults(t *testing.T) {
	testkit.NeedNumPy(t)
	folder := t.TempDir()
	testkit.Run(t, "testdata", "python3", "-B", "cases.py", filepath.Join(folder, "cases.json"))
	var cases []kernelCase
	if err := json.Unmarshal(readFile(t, folder, "cases.json"), &cases); err != nil {
		t.Fatal(err)
	}
	type build struct{ name, ptx, arch, level string }
	precise := translate(t)
	builds := []build{{"sm86", precise, "sm_86", "3"}, {"sm90", precise, "sm_90", "3"}, {"sm121", precise, "sm_121", "3"}}
	if testkit.Long() {
		builds = append(builds, build{"sm86-O1", precise, "sm_86", "1"}, build{"sm86-O0", precise, "sm_86", "0"},
			build{"sm86-fast", translate(t, "--use_fast_math"), "sm_86", "3"})
	}
	for _, build := range builds {
		t.Run(build.name, func(t *testing.T) {
			t.Parallel()
			module := ptxas(t, build.ptx, "-arch="+build.arch, "-O"+build.level)
			if len(module.Kernels) != len(cases) {
				t.Errorf("there are %d kernels and %d cases", len(module.Kernels), len(cases))
			}
			for _, c := range cases {
				t.Run(c.Name, func(t *testing.T) {
					k, err := module.Kernel(c.Name)
					if err == nil {
						err = Supports(k.InstructionSet, k.Code)
					}
					// Their instructions for packed bytes and halves are not in the table.
					packed := c.Name == "quantize" || c.Name == "pair_atomics"
					if _, refused := errors.AsType[*UnsupportedError](err); refused && build.name == "sm121" && packed {
						return
					} else if err != nil {
						t.Fatal(err)
					}
					checkListing(t, k)
					if build.ptx == precise {
						c.run(t, k, 1)
					} else if !c.Precise {
						c.run(t, k, 20)
					}
				})
			}
		})
	}
}
