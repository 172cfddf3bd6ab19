package qualify

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/plugins/sdk/plan"
)

const canaryRows, canaryVocabulary = 64, 4

// Loaded is a program on an open card, beside which another can be loaded.
type Loaded interface {
	plan.Device
	io.Closer
	// Beside loads a program whose buffers may overlap this one's.
	Beside(*program.Program) (plan.Device, error)
}

// Guard lets nothing leave a card, as an output or a checkpoint, unless the card has given a known
// answer since its last step. A card that computes wrongly mostly reports no error.
type Guard struct {
	Loaded
	// Suspicion is set once the card may have been the cause of an error.
	Suspicion string

	program    *program.Program
	canary     probe
	loaded     plan.Device // nil until needed, and if the canary cannot run here
	unverified bool
}

// NewGuard watches over a card that has the program.
func NewGuard(card Loaded, p *program.Program) *Guard { return &Guard{Loaded: card, program: p} }

// Run implements plan.Device.
func (g *Guard) Run(ctx context.Context, steps int) (time.Duration, error) {
	took, err := g.Loaded.Run(ctx, steps)
	if g.unverified = true; err != nil && ctx.Err() == nil {
		g.Suspicion = "the card reported an error"
	}
	return took, err
}

// Read implements plan.Device.
func (g *Guard) Read(ctx context.Context, buffer int, w io.Writer) error {
	if err := g.Verify(ctx); err != nil {
		return err
	}
	return g.Loaded.Read(ctx, buffer, w)
}

// Verify asks the card for the known answer, if it has run a step since it last gave it.
func (g *Guard) Verify(ctx context.Context) error {
	if !g.unverified || g.loaded == nil && g.load() != nil {
		return nil // no kernel of ours fits this card, or beside this plan
	}
	// The canary borrows the start of the arena.
	borrowed := make([]bytes.Buffer, len(g.canary.inputs))
	var err error
	for i := 0; i < len(borrowed) && err == nil; i++ {
		err = g.loaded.Read(ctx, i, &borrowed[i])
	}
	if err == nil {
		_, err = g.canary.run(ctx, func(*program.Program) (plan.Device, func() error, error) { return g.loaded, nil, nil })
	}
	for i := 0; i < len(borrowed) && err == nil; i++ {
		err = g.loaded.Write(ctx, i, &borrowed[i])
	}
	if g.unverified = err != nil; err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	g.Suspicion = "the card failed a known-answer test"
	return fmt.Errorf("%s, so its results are not kept: %w", g.Suspicion, err)
}

func (g *Guard) load() (err error) {
	p := g.program
	if g.canary, err = gatherProbe(p.InstructionSet, p.Lifecycle, canaryRows, canaryVocabulary); err != nil {
		return err
	}
	g.canary.program.Arena.CheckpointStagingBytes = arena.PageBytes // libcuda would take a second window
	loaded, err := g.Beside(g.canary.program)
	if err == nil {
		g.loaded = loaded
	}
	return err
}
