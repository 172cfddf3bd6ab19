// Package care does what the cluster asks of a node beside its jobs: it checks the host and its
// devices, measures the network with a peer, and makes modelled devices ill. The cluster decides
// when, and what follows from the findings.
package care

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/agent/internal/backends"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/schedv1"
)

// Config describes the node.
type Config struct {
	Name, Address, Data string
	// Scripts are the operator's own checks.
	Scripts  []string
	OnJoin   bool
	Backends *backends.Pool
	Fleet    wireconnect.FleetClient
	Log      *slog.Logger
}

// Carer is safe for concurrent use.
type Carer struct {
	Config
	wanted  chan *wire.Care // holds the latest alone
	changed chan struct{}

	mu  sync.Mutex
	ill map[string]illness // by device; replaced, never changed
}

// New finds the ailments that an earlier agent left.
func New(c Config) *Carer {
	carer := &Carer{Config: c, wanted: make(chan *wire.Care, 1), changed: make(chan struct{}, 1)}
	carer.ill = carer.loadIllnesses()
	return carer
}

// Qualifier is the node's part of its inventory.
func (c *Carer) Qualifier() *wire.Qualifier {
	q := &wire.Qualifier{OnJoin: c.OnJoin, Ailments: map[string]schedv1.Ailment{}}
	for _, script := range c.Scripts {
		q.Scripts = append(q.Scripts, text(filepath.Base(script)))
	}
	for device, i := range c.illnesses() {
		q.Ailments[device] = i.Ailment
	}
	return q
}

// Changed is signalled when Qualifier may give another answer.
func (c *Carer) Changed() <-chan struct{} { return c.changed }

// Update passes on what the cluster now wants. It does not wait, and is for one goroutine.
func (c *Carer) Update(care *wire.Care) {
	select {
	case <-c.wanted:
	default:
	}
	c.wanted <- care
}

// Run works until ctx ends.
func (c *Carer) Run(ctx context.Context) {
	var checking, calling errand
	defer checking.end()
	defer calling.end()
	for last := (*wire.Care)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case care := <-c.wanted:
			c.afflict(ctx, care.GetAilments())
			if round := care.GetRound(); round.GetId() != last.GetRound().GetId() {
				if checking.end(); round != nil {
					checking.start(ctx, func(ctx context.Context) { c.makeRound(ctx, round) })
				}
			}
			if call := care.GetCall(); !proto.Equal(call, last.GetCall()) {
				if calling.end(); call != nil {
					calling.start(ctx, func(ctx context.Context) { c.call(ctx, call) })
				}
			}
			last = care
		}
	}
}

// errand is a goroutine that can be called off.
type errand struct {
	cancel  func()
	running sync.WaitGroup
}

func (e *errand) start(ctx context.Context, work func(context.Context)) {
	ctx, e.cancel = context.WithCancel(ctx)
	e.running.Go(func() { work(ctx) })
}

func (e *errand) end() {
	if e.cancel != nil {
		e.cancel()
		e.running.Wait()
	}
}
