package sm

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

const (
	maxBlockThreads = 1024
	windowBytes     = 16 << 20
	maxLocalBytes   = 1 << 20
)

// machine is what the blocks of a launch share.
type machine struct {
	Launch
	arch    *sass.Architecture
	memory  Memory
	program *program
	banks   [BankCount][]byte
	fence   atomic.Uint32
}

// Run executes a launch on all cores. It returns a *Fault if the kernel breaks a
// rule, an *UnsupportedError before anything runs if it holds an instruction
// that the model lacks, and the context's cause if that ends first.
func Run(ctx context.Context, memory Memory, launch Launch) (Stats, error) {
	m, err := newMachine(memory, launch)
	if err != nil {
		return Stats{}, err
	}
	blocks, threads := volume(launch.Grid), volume(launch.Block)
	var next, instructions atomic.Uint64
	workers, running := errgroup.WithContext(ctx)
	for range min(blocks, uint64(runtime.GOMAXPROCS(0))) {
		workers.Go(func() error {
			b := newBlock(m)
			defer func() { instructions.Add(b.instructions) }()
			for i := next.Add(1) - 1; i < blocks; i = next.Add(1) - 1 {
				if err := b.run(running, coordinates(i, launch.Grid)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := workers.Wait(); err != nil {
		return Stats{}, err
	}
	return Stats{Blocks: blocks, Threads: blocks * threads, WarpInstructions: instructions.Load()}, nil
}

// Supports returns an *UnsupportedError for the first instruction of a program
// that the model cannot interpret.
func Supports(instructionSet int, code []byte) error {
	arch, err := sass.Lookup(instructionSet)
	if err == nil {
		_, err = load(arch, code)
	}
	return err
}

func newMachine(memory Memory, l Launch) (*machine, error) {
	arch, err := sass.Lookup(l.InstructionSet)
	switch {
	case err != nil:
		return nil, err
	case min(l.Grid[0], l.Grid[1], l.Grid[2]) == 0 || max(l.Grid[1], l.Grid[2]) > 0xffff:
		return nil, fmt.Errorf("the grid is %d; each size must be at least 1, and y and z at most 65535", l.Grid)
	case max(l.Block[0], l.Block[1], l.Block[2]) > maxBlockThreads || volume(l.Block) == 0 || volume(l.Block) > maxBlockThreads:
		return nil, fmt.Errorf("the block is %d; it must hold 1 to %d threads", l.Block, maxBlockThreads)
	case l.SharedBytes < 0 || l.SharedBytes > windowBytes || l.LocalBytes < 0 || l.LocalBytes > maxLocalBytes:
		return nil, fmt.Errorf("%d shared bytes and %d local bytes are more than a card has", l.SharedBytes, l.LocalBytes)
	}
	m := &machine{Launch: l, arch: arch, memory: memory}
	for i, bank := range l.Banks {
		if bank.Size == 0 {
			continue
		}
		bytes := memory.Span(bank.Address)
		if len(bytes) < int(bank.Size) {
			return nil, &Fault{Kind: StrayAddress, Instruction: "launch", Address: bank.Address,
				Detail: fmt.Sprintf("the %d bytes of constant bank %d at %#x are not all mapped", bank.Size, i, bank.Address)}
		}
		m.banks[i] = bytes[:bank.Size]
	}
	code := memory.Span(l.Program)
	if len(code) < sass.InstructionBytes {
		return nil, &Fault{Kind: StrayAddress, Instruction: "fetch", Address: l.Program, Detail: fmt.Sprintf("no program is mapped at %#x", l.Program)}
	}
	m.program, err = load(arch, code)
	return m, err
}

func volume(size [3]uint32) uint64 { return uint64(size[0]) * uint64(size[1]) * uint64(size[2]) }

func coordinates(i uint64, size [3]uint32) [3]uint32 {
	x, y := uint64(size[0]), uint64(size[1])
	return [3]uint32{uint32(i % x), uint32(i / x % y), uint32(i / x / y)}
}
