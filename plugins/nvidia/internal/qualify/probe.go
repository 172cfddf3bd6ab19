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
	launch  bool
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
)

// makeProbes lists the probes, each asking more of the card than the one before. They share one arena.
func makeProbes(card int, lifecycle program.Lifecycle) ([]probe, error) {
	sets := sass.InstructionSets()
	i := slices.IndexFunc(sets, func(built int) bool { return program.Runs(card, built) })
	if i < 0 {
		return nil, fmt.Errorf("%w: no built-in kernel runs on sm_%d", errSkipped, card)
	}
	spec, err := targetgather.Coppelius(sets[i])
	if err != nil {
		return nil, err
	}
	gather, err := spec.Kernel()
	if err != nil {
		return nil, err
	}
	small, err := smallKernels(sets[i])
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
		return probe{name, p, true, inputs[:len(l.Args)], slices.Concat(want, untouched[len(want):])}
	}
	exit := launching("exit", small[0], 1, probeThreads, nil)
	return []probe{
		{"copy", exit.program, false, [][]byte{targets}, targets},
		exit,
		launching("store", small[1], 1, probeThreads, words(probeThreads, func(thread uint32) uint32 { return 4 * thread })),
		launching("shared-barrier", small[2], 1, probeThreads, words(probeThreads, func(thread uint32) uint32 { return probeThreads - 1 - thread })),
		launching("target-gather", gather, spec.Blocks(), uint32(spec.BlockWidth), picked),
	}, nil
}

func words(count uint64, word func(index uint32) uint32) (data []byte) {
	for i := range uint32(count) {
		data = binary.LittleEndian.AppendUint32(data, word(i))
	}
	return data
}

// smallKernels assembles the kernels that exit, store, and use shared memory. They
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
