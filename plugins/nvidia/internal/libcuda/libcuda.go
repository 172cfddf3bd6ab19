// Package libcuda runs a program through the CUDA driver library, for the
// drivers and cards that the direct path does not cover.
package libcuda

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sched/sched/plugins/internal/cuda"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/sdk/plan"
)

// Card is a program that lies ready on a card. It is a plan.Device, for the goroutine that opened it.
type Card struct {
	context  *cuda.Context
	program  *program.Program
	buffers  []uint64 // the driver picks the addresses, so the arena's do not apply
	launches []cuda.Launch
	staging  []byte
}

// Open takes the card with a UUID through a library, and loads the program.
func Open(library, uuid string, p *program.Program) (*Card, error) {
	context, err := cuda.Open(library, uuid)
	if err != nil {
		return nil, err
	}
	card, err := Load(context, p)
	if err != nil {
		return nil, errors.Join(err, context.Close())
	}
	return card, nil
}

// Load puts the program in an open context.
func Load(context *cuda.Context, p *program.Program) (*Card, error) {
	c := &Card{context: context, program: p, staging: make([]byte, p.Arena.CheckpointStagingBytes)}
	for _, b := range p.Buffers {
		address, err := context.Allocate(b.Bytes)
		if err != nil {
			return nil, fmt.Errorf("allocate %d bytes for buffer %q: %w", b.Bytes, b.Name, err)
		}
		c.buffers = append(c.buffers, uint64(address))
	}
	mostShared := map[*program.Kernel]uint32{}
	for _, l := range p.Launches {
		mostShared[l.Kernel] = max(mostShared[l.Kernel], l.DynamicShared)
	}
	// Kernels of one file share a module, and with it the module's globals.
	modules := map[any]cuda.Module{}
	for _, l := range p.Launches {
		module, err := c.module(l.Kernel, modules)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", l, err)
		}
		function, err := context.Function(module, l.Kernel.Name, mostShared[l.Kernel])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", l, err)
		}
		c.launches = append(c.launches, context.Prepare(function, l.Grid, l.Block, l.DynamicShared, l.Values(c.buffers)))
	}
	return c, nil
}

// Beside loads another program in the same context.
func (c *Card) Beside(p *program.Program) (plan.Device, error) { return Load(c.context, p) }

func (c *Card) module(k *program.Kernel, loaded map[any]cuda.Module) (_ cuda.Module, err error) {
	var source any = k
	var image []byte
	if k.File != nil {
		source, image = k.File, k.File.Image
	}
	if module, ok := loaded[source]; ok {
		return module, nil
	}
	if image == nil {
		if image, err = cubin.Wrap(k.Kernel); err != nil {
			return 0, err
		}
	}
	loaded[source], err = c.context.Load(image)
	return loaded[source], err
}

// pieces visits a buffer a staging window at a time.
func (c *Card) pieces(ctx context.Context, buffer int, visit func(piece []byte, at cuda.Pointer) error) error {
	size := c.program.Buffers[buffer].Bytes
	for done := uint64(0); done < size && ctx.Err() == nil; done += uint64(len(c.staging)) {
		if err := visit(c.staging[:min(size-done, uint64(len(c.staging)))], cuda.Pointer(c.buffers[buffer]+done)); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// Write fills a buffer.
func (c *Card) Write(ctx context.Context, buffer int, r io.Reader) error {
	return c.pieces(ctx, buffer, func(piece []byte, at cuda.Pointer) error {
		if _, err := io.ReadFull(r, piece); err != nil {
			return err
		}
		return c.context.Write(at, piece)
	})
}

// Read copies a buffer out.
func (c *Card) Read(ctx context.Context, buffer int, w io.Writer) error {
	return c.pieces(ctx, buffer, func(piece []byte, at cuda.Pointer) error {
		if err := c.context.Read(piece, at); err != nil {
			return err
		}
		_, err := w.Write(piece)
		return err
	})
}

// Run runs the launches so many times over, and returns the time between two events around them.
func (c *Card) Run(ctx context.Context, steps int) (time.Duration, error) {
	return c.context.Run(ctx, c.launches, steps)
}

// LaunchAndWait runs the first launch by cuLaunchKernel and cuStreamSynchronize alone, as a baseline for timing.
func (c *Card) LaunchAndWait() error { return c.context.LaunchAndWait(c.launches[0]) }

// Close frees the card.
func (c *Card) Close() error { return c.context.Close() }
