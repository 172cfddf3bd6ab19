package program

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
	"github.com/sched/sched/plugins/nvidia/internal/targetgather"
	"github.com/sched/sched/plugins/sdk/plan"
)

// compiler reads each file and encodes each kernel once, however many launches use it.
type compiler struct {
	plan      *plan.Plan
	lifecycle Lifecycle
	wanted    int // the instruction set that the plan names, or zero

	indexes   map[*plan.Buffer]int
	files     map[string]*File
	kernels   map[kernelKey]*Kernel
	gathers   map[targetgather.Spec]*Kernel
	limits    map[*plan.Buffer]uint64 // the smallest vocabulary that each buffer of targets indexes
	otherUses map[*plan.Buffer]bool   // buffers that a kernel from a file also gets
}

type kernelKey struct{ codeKey, path, entry, argSizes string }

func newCompiler(p *plan.Plan) *compiler {
	c := &compiler{
		plan: p, indexes: map[*plan.Buffer]int{}, files: map[string]*File{}, kernels: map[kernelKey]*Kernel{},
		gathers: map[targetgather.Spec]*Kernel{}, limits: map[*plan.Buffer]uint64{}, otherUses: map[*plan.Buffer]bool{},
	}
	for i, b := range p.Buffers {
		c.indexes[b] = i
	}
	for _, l := range p.Launches {
		for _, arg := range l.Args {
			c.otherUses[arg.Buffer] = c.otherUses[arg.Buffer] || l.Kernel == ""
		}
	}
	return c
}

// builds returns the launch once for each instruction set that its kernel is built for.
func (c *compiler) builds(l *plan.Launch) (builds []Launch, err error) {
	launch := Launch{Place: l.At.Place(), Grid: l.Grid, Block: l.Block, DynamicShared: l.SharedBytes}
	for _, arg := range l.Args {
		launch.Args = append(launch.Args, Arg{Scalar: arg.Scalar, Buffer: c.indexes[arg.Buffer]})
	}
	if l.Kernel != "" {
		return c.gatherBuilds(l, launch)
	}
	paths := map[int]string{}
	for _, code := range l.Code {
		if launch.Kernel, err = c.kernel(l, code); err != nil {
			return nil, err
		}
		set := launch.Kernel.InstructionSet
		if other, twice := paths[set]; twice {
			return nil, code.At.Errorf("%s and %s are both for %s; list one file for each instruction set", other, code.Path, setName(set))
		}
		if err := c.checkLaunch(l, launch.Kernel); err != nil {
			return nil, err
		}
		paths[set], builds = code.Path, append(builds, launch)
	}
	return builds, nil
}

func argSize(arg plan.Arg) int {
	if arg.Buffer != nil {
		return addressBytes
	}
	return len(arg.Scalar)
}

func (c *compiler) kernel(l *plan.Launch, code plan.Code) (k *Kernel, err error) {
	var sizes []int
	for _, arg := range l.Args {
		sizes = append(sizes, argSize(arg))
	}
	key := kernelKey{l.CodeKey, code.Path, l.Entry, fmt.Sprint(sizes)}
	if k = c.kernels[key]; k != nil {
		return k, nil
	}
	if l.CodeKey == "sass" {
		k, err = c.assemble(code, l.Entry, sizes)
	} else {
		k, err = c.load(code, l.Entry)
	}
	c.kernels[key] = k
	return k, err
}

func (c *compiler) load(code plan.Code, entry string) (*Kernel, error) {
	file := c.files[code.Path]
	if file == nil {
		image, err := code.Read(cubin.MaxBytes)
		if err != nil {
			return nil, fmt.Errorf("%w; a cubin is built with ptxas, or with nvcc -cubin", err)
		}
		module, err := cubin.Parse(image)
		if err != nil {
			return nil, code.At.Errorf("%s: %w", code.Path, err)
		}
		file = &File{module, image}
		c.files[code.Path] = file
	}
	k, err := file.Kernel(entry)
	if err != nil {
		return nil, code.At.Errorf("%s: %w", code.Path, err)
	}
	return &Kernel{k, file}, nil
}

func (c *compiler) assemble(code plan.Code, entry string, argSizes []int) (*Kernel, error) {
	text, err := code.Read(sass.MaxListingBytes)
	if err != nil {
		return nil, err
	}
	set := c.wanted
	if encoding, ok := Encoding(set, c.lifecycle); ok {
		set = encoding
	}
	if bytes.Contains(text, []byte(".target")) {
		set = 0
	}
	listing, err := sass.Assemble(code.Path, text, set)
	if err != nil {
		return nil, code.At.Errorf("%w", err)
	}
	if listing.Parameters == nil {
		if i := slices.IndexFunc(argSizes, func(size int) bool { return size > 16 || size&(size-1) != 0 }); i >= 0 {
			return nil, code.At.Errorf("argument %d has %d bytes, but a listing's have 1, 2, 4, 8 or 16; pass the struct's numbers one by one", i+1, argSizes[i])
		}
		listing.Parameters = argSizes
	}
	if entry == "" {
		entry = strings.TrimSuffix(filepath.Base(code.Path), filepath.Ext(code.Path))
	}
	k, err := cubin.FromListing(entry, listing)
	if err != nil {
		return nil, code.At.Errorf("%s: %w", code.Path, err)
	}
	return &Kernel{Kernel: k}, nil
}

// checkLaunch holds a launch to what its kernel declares. What a card must offer is left to admission.
func (c *compiler) checkLaunch(l *plan.Launch, k *Kernel) error {
	if k.NeedsLoader != "" && k.Globals == nil && c.lifecycle != CUDA {
		return l.At.Errorf("%s needs %s, which only the CUDA driver sets up; add lifecycle: cuda", k.Name, k.NeedsLoader)
	}
	if len(l.Args) != len(k.Parameters) {
		return l.At.Errorf("%s takes %d arguments, but args has %d", k.Name, len(k.Parameters), len(l.Args))
	}
	for i, arg := range l.Args {
		if want := k.Parameters[i].Size; argSize(arg) != want {
			return arg.At.Errorf("argument %d of %s has %d bytes, but this one has %d; a buffer, f64, i64 or u64 has 8, and f32, i32 or u32 has 4",
				i+1, k.Name, want, argSize(arg))
		}
	}
	if required := k.RequiredBlock; required[0] != 0 && l.Block != required {
		return l.At.Errorf("the block is %d, but %s is compiled for %d", l.Block, k.Name, required)
	}
	if most := threads(k.MaxBlock); most != 0 && threads(l.Block) > most {
		return l.At.Errorf("the block has %d threads, but %s is compiled for at most %d", threads(l.Block), k.Name, most)
	}
	if err := arch.All()[0].Check(arch.Shape{Grid: l.Grid, Block: [3]uint32{1, 1, l.Block[2]}, Registers: 1}); err != nil {
		return l.At.Errorf("%w", err)
	}
	return nil
}

// threads does not overflow: a block's third size is cut to a number that no card allows.
func threads(block [3]uint32) uint64 {
	return min(uint64(block[0])*uint64(block[1]), 1<<32) * min(uint64(block[2]), 1<<16)
}

// Check holds every launch to the limits of the program's architecture, where those are known.
func (p *Program) Check() error {
	a, err := arch.Lookup(p.InstructionSet)
	if err != nil && p.Lifecycle == CUDA {
		return nil
	} else if err != nil {
		return err
	}
	for _, l := range p.Launches {
		k := l.Kernel
		shape := arch.Shape{Grid: l.Grid, Block: l.Block, Registers: uint32(k.Registers), Barriers: uint32(k.Barriers), SharedBytes: l.sharedBytes()}
		if err := a.Check(shape); err != nil {
			return fmt.Errorf("%s: %s: %w", l.Place, k.Name, err)
		}
	}
	return nil
}

func (l Launch) sharedBytes() uint64 { return uint64(l.Kernel.SharedBytes) + uint64(l.DynamicShared) }
