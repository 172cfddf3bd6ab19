package qualify

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
	"github.com/sched/sched/plugins/nvidia/internal/targetgather"
)

// probe is a program with the contents of its buffers, and what the first must hold afterwards.
type probe struct {
	name    string
	program *program.Program
	steps   int
	inputs  [][]byte
	want    []byte
}

const (
	// Two warps, so that the barrier has something to do.
	probeThreads = 64
	exitListing  = "EXIT"
	// The store's address is in R2 and R3, and its value in R4.
	storeEnding = `
		%[1]s
		LDC.64 R2, c[0x0][%#[2]x] &write=2
		IMAD.WIDE.U32 R2, R0, 0x4, R2 &wait=2
		STG.E %[3]s[R2.64], R4 &wait=1
		EXIT`
	// output[thread] = 4 × thread
	storeBeginning = `
		S2R R0, SR_TID.X &write=0
		IMAD R4, R0, 0x4, RZ &wait=0`
	// output[thread] = 63 − thread, by way of shared memory. R5 is where that starts.
	sharedBeginning = `.shared 256
		S2R R0, SR_TID.X &write=0
		%s
		IMAD R6, R0, 0x4, R5 &wait=0
		STS [R6], R0
		BAR.SYNC.DEFER_BLOCKING 0x0
		IMAD R7, R0, -0x4, R5
		LDS R4, [R7+0xfc] &write=1`
	// output[thread] = thread, by way of the thread's stack.
	stackBeginning = `.stack 16
		S2R R0, SR_TID.X &write=0
		LDC R1, c[0x0][%#x] &write=0
		IADD3 R1, R1, -0x10, RZ &wait=0
		STL [R1], R0
		LDL R4, [R1] &write=1`
	// R0 is the thread's number in its block, or in a grid of blocks of 256.
	countBeginning = `
		S2R R0, SR_TID.X &write=0`
	sweepBeginning = countBeginning + `
		S2R R5, SR_CTAID.X &write=0
		IMAD R0, R5, 0x100, R0 &wait=0`
	// output[R0] += 1
	countEnding = `
		%[1]s
		LDC.64 R2, c[0x0][%#[2]x] &write=2
		IMAD.WIDE.U32 R2, R0, 0x4, R2 &wait=0,2
		LDG.E R4, %[3]s[R2.64] &write=1
		IADD3 R4, R4, 0x1, RZ &wait=1
		STG.E %[3]s[R2.64], R4
		EXIT`
	countLaunches, countSteps = 2, 50

	coppeliusRows, coppeliusVocabulary = 1024, 12288
	// exitPTX is the kernel that only exits, for the CUDA driver to compile itself.
	exitPTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry only_exit() { ret; }\n"
)

// makeProbes lists the probes, each asking more of the card than the one before. They share one arena.
func makeProbes(card int, lifecycle program.Lifecycle, vocabulary uint64) ([]probe, error) {
	gather, err := gatherProbe(card, lifecycle, coppeliusRows, vocabulary)
	if err != nil {
		return nil, err
	}
	small, err := smallKernels(gather.program.Launches[0].Kernel.InstructionSet)
	if err != nil {
		return nil, err
	}
	logits, targets := gather.inputs[1], gather.inputs[2]
	exit := gather.launching("exit", small[0], 1, probeThreads, nil)
	// Nothing writes to the logits before the last probe. An earlier check's process may have had the same pages.
	fresh := *exit.program
	fresh.Buffers = gather.program.Buffers[1:2]
	each := func(name string, k cubin.Kernel, word func(thread uint32) uint32) probe {
		return gather.launching(name, k, 1, probeThreads, words(probeThreads, word))
	}
	count := each("steps", small[4], func(uint32) uint32 { return 0xA5A5A5A5 + countLaunches*countSteps })
	count.program.Launches, count.steps = slices.Repeat(count.program.Launches, countLaunches), countSteps
	return []probe{
		{"copy", exit.program, 0, [][]byte{targets}, targets},
		{"zeroed", &fresh, 0, nil, make([]byte, len(logits))},
		exit,
		each("store", small[1], func(thread uint32) uint32 { return 4 * thread }),
		each("shared-barrier", small[2], func(thread uint32) uint32 { return probeThreads - 1 - thread }),
		each("stack", small[3], func(thread uint32) uint32 { return thread }),
		count,
		gather,
	}, nil
}

// gatherProbe is target-gather on random bits.
func gatherProbe(card int, lifecycle program.Lifecycle, rows, vocabulary uint64) (p probe, err error) {
	set, ok := program.Encoding(card, lifecycle)
	if !ok {
		return p, fmt.Errorf("%w: no built-in kernel runs on sm_%d", errSkipped, card)
	}
	spec, err := targetgather.Coppelius(set)
	if err != nil {
		return p, err
	}
	spec.Rows, spec.Vocabulary = rows, vocabulary
	kernel, err := spec.Kernel()
	if err != nil {
		return p, err
	}
	random := rand.NewChaCha8([32]byte{})
	logits := make([]byte, 4*rows*vocabulary)
	_, _ = random.Read(logits)
	targets := words(rows, func(uint32) uint32 { return uint32(random.Uint64() % vocabulary) })
	picked, err := spec.Reference(logits, targets)
	if err != nil {
		return p, err
	}
	p.inputs = [][]byte{bytes.Repeat([]byte{0xA5}, 4*int(rows)), logits, targets}
	var requests []arena.Request
	for i, name := range []string{"output", "logits", "targets"} {
		requests = append(requests, arena.Request{Name: name, Bytes: uint64(len(p.inputs[i]))})
	}
	layout, buffers, err := fit(requests...)
	if err != nil {
		return p, err
	}
	p.program = &program.Program{InstructionSet: card, Lifecycle: lifecycle, Arena: layout, Buffers: buffers}
	return p.launching("target-gather", kernel, spec.Blocks(), uint32(spec.BlockWidth), picked), nil
}

func fit(requests ...arena.Request) (layout arena.Plan, buffers []arena.Buffer, err error) {
	if layout, err = arena.Fit(requests); err == nil {
		buffers, err = layout.Allocate(requests)
	}
	return layout, buffers, err
}

// launching makes a probe on as many of this one's buffers as the kernel takes. Past want, the first must stay untouched.
func (p probe) launching(name string, k cubin.Kernel, blocks, threads uint32, want []byte) probe {
	l := program.Launch{Kernel: &program.Kernel{Kernel: k}, Place: "stage " + name, Grid: [3]uint32{blocks, 1, 1}, Block: [3]uint32{threads, 1, 1}}
	for i := range k.Parameters {
		l.Args = append(l.Args, program.Arg{Buffer: i})
	}
	made := *p.program
	made.Buffers, made.Launches = made.Buffers[:len(l.Args)], []program.Launch{l}
	return probe{name, &made, 1, p.inputs[:len(l.Args)], slices.Concat(want, p.inputs[0][len(want):])}
}

// run holds the probe's first buffer to the CPU's reference, and gives its digest.
func (p probe) run(ctx context.Context, load loader) (digest string, err error) {
	card, _, err := load(p.program)
	for i := 0; i < len(p.inputs) && err == nil; i++ {
		err = card.Write(ctx, i, bytes.NewReader(p.inputs[i]))
	}
	if err == nil && p.steps > 0 {
		_, err = card.Run(ctx, p.steps)
	}
	got, sum := comparison{want: p.want}, sha256.New()
	if err == nil {
		err = card.Read(ctx, 0, io.MultiWriter(&got, sum))
	}
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), got.wrong
}

// comparison takes a buffer as it comes from the card, and keeps only its first wrong word. What it wants may repeat.
type comparison struct {
	want  []byte
	seen  int
	wrong error
}

func (c *comparison) Write(piece []byte) (int, error) {
	for rest := piece; len(rest) > 0 && c.wrong == nil; {
		want := c.want[c.seen%len(c.want):]
		got := rest[:min(len(rest), len(want))]
		if !bytes.HasPrefix(want, got) {
			at := 0
			for got[at] == want[at] {
				at++
			}
			at &^= 3
			c.wrong = fmt.Errorf("%w: word %d is % x, but the CPU's reference has % x", errWrong, (c.seen+at)/4, got[at:at+4], want[at:at+4])
		}
		c.seen, rest = c.seen+len(got), rest[len(got):]
	}
	return len(piece), nil
}

func words(count uint64, word func(index uint32) uint32) (data []byte) {
	for i := range uint32(count) {
		data = binary.LittleEndian.AppendUint32(data, word(i))
	}
	return data
}

// smallKernels assembles the kernels that exit, store, use shared memory, use a stack, count and sweep. They
// load the memory descriptor and find shared memory as ptxas does on each architecture.
func smallKernels(set int) (kernels []cubin.Kernel, err error) {
	a, err := sass.Lookup(set)
	if err != nil {
		return nil, err
	}
	loadDescriptor, descriptor, sharedStart := fmt.Sprintf("ULDC.64 UR4, c[0x0][%#x]", a.Descriptor), "desc[UR4]", "MOV R5, 0x0"
	if set >= 100 {
		loadDescriptor = fmt.Sprintf("LDCU.64 UR4, c[0x0][%#x] &write=2", a.Descriptor)
	}
	if a.ReservedShared > 0 {
		sharedStart = fmt.Sprintf("S2R R5, SR_CgaCtaId &write=0\n MOV R6, %#x\n IMAD R5, R5, 0x1000000, R6 &wait=0", a.ReservedShared)
	} else {
		loadDescriptor, descriptor = "", ""
	}
	ending := fmt.Sprintf(storeEnding, loadDescriptor, a.ParameterBase, descriptor)
	counting := fmt.Sprintf(countEnding, loadDescriptor, a.ParameterBase, descriptor)
	for _, k := range [][2]string{
		{"only_exit", exitListing}, {"store", storeBeginning + ending}, {"shared_barrier", fmt.Sprintf(sharedBeginning, sharedStart) + ending},
		{"stack", fmt.Sprintf(stackBeginning, a.StackPointer) + ending},
		{"count", countBeginning + counting}, {"sweep", sweepBeginning + counting},
	} {
		listing, err := sass.Assemble(k[0], []byte(".params 8\n"+k[1]), set)
		if err != nil {
			return nil, err
		}
		kernel, err := cubin.FromListing(k[0], listing)
		if err != nil {
			return nil, err
		}
		kernels = append(kernels, kernel)
	}
	return kernels, nil
}
