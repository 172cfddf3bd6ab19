package qualify

import (
	"bytes"
	"encoding/binary"
	"fmt"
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
	// output[thread] += 1
	countListing = `
		S2R R0, SR_TID.X &write=0
		%[1]s
		LDC.64 R2, c[0x0][%#[2]x] &write=2
		IMAD.WIDE.U32 R2, R0, 0x4, R2 &wait=0,2
		LDG.E R4, %[3]s[R2.64] &write=1
		IADD3 R4, R4, 0x1, RZ &wait=1
		STG.E %[3]s[R2.64], R4
		EXIT`
	countLaunches, countSteps = 2, 50
	// exitPTX is the kernel that only exits, for the CUDA driver to compile itself.
	exitPTX = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry only_exit() { ret; }\n"
)

// makeProbes lists the probes, each asking more of the card than the one before. They share one arena.
func makeProbes(card int, lifecycle program.Lifecycle) ([]probe, error) {
	set, ok := program.Encoding(card, lifecycle)
	if !ok {
		return nil, fmt.Errorf("%w: no built-in kernel runs on sm_%d", errSkipped, card)
	}
	spec, err := targetgather.Coppelius(set)
	if err != nil {
		return nil, err
	}
	gather, err := spec.Kernel()
	if err != nil {
		return nil, err
	}
	small, err := smallKernels(set)
	if err != nil {
		return nil, err
	}
	random := rand.NewChaCha8([32]byte{})
	untouched := bytes.Repeat([]byte{0xA5}, 4*int(spec.Rows))
	logits := make([]byte, 4*spec.Rows*spec.Vocabulary)
	_, _ = random.Read(logits)
	targets := words(spec.Rows, func(uint32) uint32 { return uint32(random.Uint64() % spec.Vocabulary) })
	picked, err := spec.Reference(logits, targets)
	if err != nil {
		return nil, err
	}
	inputs := [][]byte{untouched, logits, targets}
	var requests []arena.Request
	for i, name := range []string{"output", "logits", "targets"} {
		requests = append(requests, arena.Request{Name: name, Bytes: uint64(len(inputs[i]))})
	}
	layout, err := arena.Fit(requests)
	if err != nil {
		return nil, err
	}
	buffers, err := layout.Allocate(requests)
	if err != nil {
		return nil, err
	}

	launching := func(name string, k cubin.Kernel, blocks, threads uint32, want []byte) probe {
		l := program.Launch{Kernel: &program.Kernel{Kernel: k}, Place: "stage " + name, Grid: [3]uint32{blocks, 1, 1}, Block: [3]uint32{threads, 1, 1}}
		for i := range k.Parameters {
			l.Args = append(l.Args, program.Arg{Buffer: i})
		}
		p := &program.Program{InstructionSet: card, Lifecycle: lifecycle, Arena: layout, Buffers: buffers[:len(l.Args)], Launches: []program.Launch{l}}
		return probe{name, p, 1, inputs[:len(l.Args)], slices.Concat(want, untouched[len(want):])}
	}
	exit := launching("exit", small[0], 1, probeThreads, nil)
	// Nothing writes to the logits before the last probe. An earlier check's process may have had the same pages.
	fresh := *exit.program
	fresh.Buffers = buffers[1:2]
	count := launching("steps", small[4], 1, probeThreads, words(probeThreads, func(uint32) uint32 { return 0xA5A5A5A5 + countLaunches*countSteps }))
	count.program.Launches, count.steps = slices.Repeat(count.program.Launches, countLaunches), countSteps
	return []probe{
		{"copy", exit.program, 0, [][]byte{targets}, targets},
		{"zeroed", &fresh, 0, nil, make([]byte, len(logits))},
		exit,
		launching("store", small[1], 1, probeThreads, words(probeThreads, func(thread uint32) uint32 { return 4 * thread })),
		launching("shared-barrier", small[2], 1, probeThreads, words(probeThreads, func(thread uint32) uint32 { return probeThreads - 1 - thread })),
		launching("stack", small[3], 1, probeThreads, words(probeThreads, func(thread uint32) uint32 { return thread })),
		count,
		launching("target-gather", gather, spec.Blocks(), uint32(spec.BlockWidth), picked),
	}, nil
}

func words(count uint64, word func(index uint32) uint32) (data []byte) {
	for i := range uint32(count) {
		data = binary.LittleEndian.AppendUint32(data, word(i))
	}
	return data
}

// smallKernels assembles the kernels that exit, store, use shared memory, use a stack, and count. They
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
	for _, k := range [][2]string{
		{"only_exit", exitListing}, {"store", storeBeginning + ending}, {"shared_barrier", fmt.Sprintf(sharedBeginning, sharedStart) + ending},
		{"stack", fmt.Sprintf(stackBeginning, a.StackPointer) + ending},
		{"count", fmt.Sprintf(countListing, loadDescriptor, a.ParameterBase, descriptor)},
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
