package program

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/rm"
	"github.com/sched/sched/plugins/sdk/plan"
)

// Direct is a program that lies ready on a card, by way of the RM host. It is a plan.Device.
type Direct struct {
	host     *rm.Host
	launches []rm.Launch
	sequence *rm.Sequence
	buffers  []arena.Buffer
}

// Config is how the RM host must open a card for the program.
func (p *Program) Config(uuid string) rm.Config {
	c := rm.Config{UUID: uuid, Lifecycle: rm.UVM, Plan: p.Arena}
	if p.Lifecycle == DirectRM {
		c.Lifecycle = rm.DirectRM
	}
	return c
}

// Open takes a card through a driver, and loads the program.
func (p *Program) Open(d driver.Driver, uuid string) (*Direct, error) {
	host, err := rm.Open(d, p.Config(uuid))
	if err != nil {
		return nil, err
	}
	direct, err := p.Load(host)
	if err != nil {
		return nil, errors.Join(err, host.Close())
	}
	return direct, nil
}

// Load puts the program on a host that is open with its Config.
func (p *Program) Load(host *rm.Host) (_ *Direct, err error) {
	if found := host.Card().SM; found != p.InstructionSet {
		return nil, errors.New(InstructionSet + ": the program is for " + setName(p.InstructionSet) + ", but the driver reports " + setName(found))
	}
	addresses := make([]uint64, len(p.Buffers))
	for i, b := range p.Buffers {
		addresses[i] = b.Address
	}
	loaded := map[*Kernel]*rm.Kernel{}
	launches := make([]rm.Launch, len(p.Launches))
	for i, l := range p.Launches {
		k := l.Kernel
		if loaded[k] == nil {
			if loaded[k], err = host.Load(k.forHost()); err != nil {
				return nil, err
			}
		}
		params := make([]byte, k.ParameterBytes)
		for j, value := range l.Values(addresses) {
			copy(params[k.Parameters[j].Offset:], value)
		}
		launches[i] = rm.Launch{Kernel: loaded[k], Grid: l.Grid, Block: l.Block, DynamicShared: l.DynamicShared, Params: params}
	}
	sequence, err := host.Prepare(launches)
	if err != nil {
		return nil, err
	}
	return &Direct{host, launches, sequence, p.Buffers}, nil
}

// Beside loads another program on the same card, in the same arena.
func (d *Direct) Beside(p *Program) (plan.Device, error) { return p.Load(d.host) }

func (k *Kernel) forHost() rm.Program {
	return rm.Program{
		Name: k.Name, Code: k.Code, Registers: uint32(k.Registers), Barriers: uint32(k.Barriers),
		SharedBytes: uint32(k.SharedBytes), StackBytes: uint32(k.StackBytes), Banks: k.Banks, Globals: k.Globals,
	}
}

// checkRoom finds at submit what Load would find on the card: a step too large for the host's regions.
func (p *Program) checkRoom() (launch int, err error) {
	if p.Lifecycle == CUDA {
		return 0, nil
	}
	a, err := arch.Lookup(p.InstructionSet)
	if err != nil {
		return 0, err
	}
	room, loaded := rm.NewRoom(a, p.Arena), map[*Kernel]bool{}
	for i, l := range p.Launches {
		if !loaded[l.Kernel] {
			loaded[l.Kernel] = true
			if err := room.Load(l.Kernel.forHost()); err != nil {
				return i, fmt.Errorf("%w; add lifecycle: cuda", err)
			}
		}
		if err := room.Launch(l.Kernel.ParameterBytes); err != nil {
			return i, fmt.Errorf("launch %d of %d on %s: %w", i+1, len(p.Launches), a, err)
		}
	}
	return 0, nil
}

// Write fills a buffer through the staging window.
func (d *Direct) Write(ctx context.Context, buffer int, r io.Reader) error {
	return d.host.Write(ctx, d.buffers[buffer].Address, r, d.buffers[buffer].Bytes)
}

// Read copies a buffer out through the staging window.
func (d *Direct) Read(ctx context.Context, buffer int, w io.Writer) error {
	return d.host.Read(ctx, d.buffers[buffer].Address, w, d.buffers[buffer].Bytes)
}

// Run runs the launches so many times over, and returns the time between the card's timestamps.
func (d *Direct) Run(ctx context.Context, steps int) (time.Duration, error) {
	if d.sequence.Replaced() {
		sequence, err := d.host.Prepare(d.launches)
		if err != nil {
			return 0, err
		}
		d.sequence = sequence
	}
	timing, err := d.sequence.Run(ctx, steps)
	return timing.Device, err
}

// Close frees the card.
func (d *Direct) Close() error { return d.host.Close() }
