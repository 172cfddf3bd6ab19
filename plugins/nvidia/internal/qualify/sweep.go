package qualify

import (
	"context"
	"encoding/binary"
	"math/rand/v2"

	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/sdk/plan"
)

const (
	sweepThreads = 256
	// The pattern repeats after a prime number of words, so two addresses that differ in one bit never hold the same by design.
	patternWords = 65521
	// sweepPTX adds 1 to the word of each thread of the grid, as sweepBeginning and countEnding do.
	sweepPTX = `.version 7.0
.target sm_50
.address_size 64
.visible .entry sweep(.param .u64 buffer) {
	.reg .u32 %r<4>;
	.reg .u64 %rd<2>;
	ld.param.u64 %rd0, [buffer];
	cvta.to.global.u64 %rd0, %rd0;
	mov.u32 %r0, %tid.x;
	mov.u32 %r1, %ctaid.x;
	mad.lo.u32 %r2, %r1, 256, %r0;
	mad.wide.u32 %rd1, %r2, 4, %rd0;
	ld.global.u32 %r3, [%rd1];
	add.u32 %r3, %r3, 1;
	st.global.u32 [%rd1], %r3;
	ret;
}
`
)

// sweep is one large buffer on a card, and the kernel that adds 1 to each of its words.
type sweep struct {
	program *program.Program
	card    plan.Device
	pattern []byte
	added   uint32
}

func (b bench) withSweep(ctx context.Context, size uint64, use func(*sweep, loader) error) error {
	kernel := &program.Kernel{Kernel: cubin.Kernel{Name: "sweep"}, File: &program.File{Image: append([]byte(sweepPTX), 0)}}
	if set, _ := program.Encoding(b.sm, b.lifecycle); b.lifecycle != program.CUDA {
		small, err := smallKernels(set)
		if err != nil {
			return err
		}
		kernel = &program.Kernel{Kernel: small[5]}
	}
	layout, buffers, err := fit(arena.Request{Name: "sweep", Bytes: size})
	if err != nil {
		return err
	}
	random := rand.NewChaCha8([32]byte{1})
	s := &sweep{pattern: words(min(patternWords, size/4), func(uint32) uint32 { return uint32(random.Uint64()) })}
	s.program = &program.Program{InstructionSet: b.sm, Lifecycle: b.lifecycle, Arena: layout, Buffers: buffers, Launches: []program.Launch{{
		Kernel: kernel, Place: "the memory test", Args: []program.Arg{{}},
		Grid: [3]uint32{uint32(size / 4 / sweepThreads), 1, 1}, Block: [3]uint32{sweepThreads, 1, 1},
	}}}
	return b.with(ctx, s.program, func(load loader) (err error) {
		if s.card, _, err = load(s.program); err != nil {
			return err
		}
		return use(s, load)
	})
}

// oneBlock is the sweep at its smallest, for timing a launch.
func (s *sweep) oneBlock() *program.Program {
	p, buffer, launch := *s.program, s.program.Buffers[0], s.program.Launches[0]
	buffer.Bytes, launch.Grid[0] = 4*sweepThreads, 1
	p.Buffers, p.Launches = []arena.Buffer{buffer}, []program.Launch{launch}
	return &p
}

func (s *sweep) fill(ctx context.Context) error {
	s.added = 0
	return s.card.Write(ctx, 0, &cycle{text: s.pattern})
}

func (s *sweep) run(ctx context.Context) error {
	s.added++
	_, err := s.card.Run(ctx, 1)
	return err
}

func (s *sweep) verify(ctx context.Context) error {
	got := comparison{want: words(uint64(len(s.pattern)/4), func(i uint32) uint32 { return binary.LittleEndian.Uint32(s.pattern[4*i:]) + s.added })}
	if err := s.card.Read(ctx, 0, &got); err != nil {
		return err
	}
	return got.wrong
}

// cycle reads a text over and over.
type cycle struct {
	text []byte
	at   int
}

func (c *cycle) Read(into []byte) (int, error) {
	n := copy(into, c.text[c.at:])
	c.at = (c.at + n) % len(c.text)
	return n, nil
}
