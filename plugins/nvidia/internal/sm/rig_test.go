package sm

import (
	"context"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/qmd"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

const (
	sharedWindow = 0x7e_0000_0000
	localWindow  = 0x7e_0100_0000
)

// rig is an address space in which every buffer has its own exact mapping.
type rig struct {
	mappings []mapping
}

func (r *rig) Span(address uint64) []byte {
	for _, m := range r.mappings {
		if offset := address - m.address; offset < uint64(len(m.bytes)) {
			return m.bytes[offset:]
		}
	}
	return nil
}

// place maps a copy of data just below a multiple of 4 GiB, so that a lost carry is a stray address.
func (r *rig) place(data []byte) uint64 {
	m := mapping{uint64(len(r.mappings)+1)<<33 - 256, alignedBytes(len(data))}
	copy(m.bytes, data)
	r.mappings = append(r.mappings, m)
	return m.address
}

func (r *rig) words(address uint64) []uint32 {
	data := r.Span(address)
	words := make([]uint32, len(data)/4)
	for i := range words {
		words[i] = binary.LittleEndian.Uint32(data[4*i:])
	}
	return words
}

func bytesOf(value any) []byte {
	data, err := binary.Append(nil, binary.LittleEndian, value)
	if err != nil {
		panic(err)
	}
	return data
}

type shape struct {
	Grid, Block   [3]uint32
	DynamicShared uint32
}

func line(blocks, threads uint32) shape {
	return shape{Grid: [3]uint32{blocks, 1, 1}, Block: [3]uint32{threads, 1, 1}}
}

// prepare does a host's part of a launch.
func (r *rig) prepare(t testing.TB, k cubin.Kernel, s shape, args ...[]byte) Launch {
	t.Helper()
	card, err := arch.Lookup(k.InstructionSet)
	if err != nil {
		t.Fatal(err)
	}
	isa, err := sass.Lookup(k.InstructionSet)
	if err != nil {
		t.Fatal(err)
	}
	if len(args) != len(k.Parameters) {
		t.Fatalf("%s takes %d arguments, not %d", k.Name, len(k.Parameters), len(args))
	}
	parameters := make([]byte, k.ParameterBytes)
	for i, p := range k.Parameters {
		if len(args[i]) != p.Size {
			t.Fatalf("argument %d of %s has %d bytes, not %d", i, k.Name, p.Size, len(args[i]))
		}
		copy(parameters[p.Offset:], args[i])
	}
	l := Launch{
		InstructionSet: k.InstructionSet, Program: r.place(k.Code), Grid: s.Grid, Block: s.Block, Registers: k.Registers, Barriers: k.Barriers,
		SharedBytes: isa.ReservedShared + k.SharedBytes + int(s.DynamicShared), LocalBytes: k.StackBytes,
		SharedWindow: sharedWindow, LocalWindow: localWindow,
	}
	bank := qmd.Bank0{Grid: s.Grid, Block: s.Block, SharedWindow: sharedWindow, LocalWindow: localWindow, DynamicShared: s.DynamicShared, Params: parameters}.Encode(card)
	l.Banks[0] = Bank{r.place(bank), uint32(len(bank))}
	if g := k.Globals; g != nil {
		k.Banks = g.Link(k.Banks, r.place(slices.Concat(g.Initial, make([]byte, g.Bytes-len(g.Initial)))))
	} else if k.NeedsLoader != "" {
		t.Fatalf("%s needs %s", k.Name, k.NeedsLoader)
	}
	for n, data := range k.Banks {
		data = slices.Concat(data, make([]byte, -len(data)&(qmd.Alignment-1)))
		l.Banks[n] = Bank{r.place(data), uint32(len(data))}
	}
	return l
}

// prologue leaves the thread's number in R0, the block's in R1, and the address
// of the thread's word of output in R2 and R3. The epilogue stores R4 there.
const (
	prologue = `.target sm_86
.params 8
.shared 256
.stack 16
S2R R0, SR_TID.X &write=0
S2R R1, SR_CTAID.X &write=0
IMAD R2, R1, c[0x0][0x0], R0 &wait=0
MOV R3, 0x4
IMAD.WIDE.U32 R2, R2, R3, c[0x0][0x160]
`
	epilogue = `
STG.E [R2], R4 &wait=0,1,2,3,4,5
EXIT
`
)

func assemble(t testing.TB, body string) cubin.Kernel {
	t.Helper()
	listing, err := sass.Assemble("test.sass", []byte(prologue+body+epilogue), 0)
	if err != nil {
		t.Fatal(err)
	}
	k, err := cubin.FromListing("test", listing)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

// runKernel runs a kernel from assemble, and returns each thread's word.
func runKernel(ctx context.Context, t testing.TB, k cubin.Kernel, s shape) ([]uint32, error) {
	t.Helper()
	var r rig
	out := r.place(make([]byte, 4*volume(s.Grid)*volume(s.Block)))
	_, err := Run(ctx, &r, r.prepare(t, k, s, bytesOf(out)))
	return r.words(out), err
}
