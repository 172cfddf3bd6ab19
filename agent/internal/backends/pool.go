// Package backends keeps a node's backends running, and gathers what they discover.
package backends

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sched/sched/internal/derive"
	"github.com/sched/sched/protocol/backendv1"
)

// Pool is safe for concurrent use.
type Pool struct {
	backends []*backend
	changed  chan struct{}
	cancel   context.CancelFunc
	watchers sync.WaitGroup

	mu       sync.Mutex
	findings map[*backend]finding
}

// Start launches a backend for each command. devices is the text of --devices.
func Start(ctx context.Context, commands [][]string, devices string, log *slog.Logger) (_ *Pool, err error) {
	modelled, err := parseDevices(devices)
	if err != nil {
		return nil, err
	}
	p := &Pool{changed: make(chan struct{}, 1), cancel: func() {}, findings: map[*backend]finding{}}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	var launches errgroup.Group
	for _, command := range commands {
		b := &backend{command: command, request: &backendv1.DiscoverRequest{Hardware: devices == ""}, log: log.With("backend", strings.Join(command, " "))}
		p.backends = append(p.backends, b)
		launches.Go(func() error {
			process, err := b.running(ctx)
			if err == nil {
				b.description = process.Description
			}
			return err
		})
	}
	if err := launches.Wait(); err != nil {
		return nil, err
	}
	for _, b := range p.backends {
		if first := p.named(b.name()); first != b {
			return nil, fmt.Errorf("%q and %q both call themselves backend %q; remove one", first.command, b.command, b.name())
		}
	}
	return p, p.share(modelled)
}

// Close ends every backend's process. No call may be under way.
func (p *Pool) Close() {
	p.cancel()
	p.watchers.Wait()
	var closing sync.WaitGroup
	for _, b := range p.backends {
		closing.Go(func() { b.drop(b.process) })
	}
	closing.Wait()
}

func (p *Pool) named(name string) *backend {
	if i := slices.IndexFunc(p.backends, func(b *backend) bool { return b.name() == name }); i >= 0 {
		return p.backends[i]
	}
	return nil
}

// Runners names the backends that run jobs.
func (p *Pool) Runners() (names []string) {
	for _, b := range p.backends {
		if b.description.GetRuns() {
			names = append(names, b.name())
		}
	}
	return names
}

// Inspect asks a job's backend what it demands. One that does not inspect demands nothing.
func (p *Pool) Inspect(ctx context.Context, name string, req *backendv1.InspectRequest) (*backendv1.InspectResponse, error) {
	if b := p.named(name); b != nil && !b.description.GetInspects() {
		return &backendv1.InspectResponse{}, nil
	}
	return ask(ctx, p, name, func(c backendv1.BackendClient) (*backendv1.InspectResponse, error) { return c.Inspect(ctx, req) })
}

// FileInspectors lists the backends that read files: all of them, or only the one named.
func (p *Pool) FileInspectors(only string) (inspectors []derive.Backend) {
	for _, b := range p.backends {
		if b.description.GetInspectsFiles() && (only == "" || b.name() == only) {
			inspectors = append(inspectors, func(ctx context.Context, req *backendv1.InspectFileRequest) (*backendv1.InspectFileResponse, error) {
				return ask(ctx, p, b.name(), func(c backendv1.BackendClient) (*backendv1.InspectFileResponse, error) {
					return c.InspectFile(ctx, req)
				})
			})
		}
	}
	return inspectors
}

// Prepare asks a backend for the command of one task.
func (p *Pool) Prepare(ctx context.Context, name string, req *backendv1.PrepareRequest) (*backendv1.PrepareResponse, error) {
	return ask(ctx, p, name, func(c backendv1.BackendClient) (*backendv1.PrepareResponse, error) { return c.Prepare(ctx, req) })
}

// Collect asks a backend what came of one task.
func (p *Pool) Collect(ctx context.Context, name string, req *backendv1.CollectRequest) (*backendv1.CollectResponse, error) {
	return ask(ctx, p, name, func(c backendv1.BackendClient) (*backendv1.CollectResponse, error) { return c.Collect(ctx, req) })
}

// Measure asks a backend how busy its devices are.
func (p *Pool) Measure(ctx context.Context, name string, req *backendv1.MeasureRequest) (*backendv1.MeasureResponse, error) {
	return ask(ctx, p, name, func(c backendv1.BackendClient) (*backendv1.MeasureResponse, error) { return c.Measure(ctx, req) })
}

func ask[R any](ctx context.Context, p *Pool, name string, call func(backendv1.BackendClient) (*R, error)) (answer *R, err error) {
	b := p.named(name)
	if b == nil {
		return nil, fmt.Errorf("backend %q is not installed", name)
	}
	err = b.call(ctx, func(c backendv1.BackendClient) (err error) {
		answer, err = call(c)
		return err
	})
	return answer, err
}
