package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	// A node does not wait longer than this for a backend's first inventory.
	discoveryPatience = 30 * time.Second
	// A stream that lasted this long was not part of a run of failures.
	steady = time.Minute
)

// Discovery is what all backends have found. Nothing in it may be changed.
type Discovery struct {
	Devices      []*backendv1.Found
	HostSupplies []*schedv1.Supply
	// Visibility maps each variable that lists a process's devices to the backends whose devices it lists.
	Visibility map[string][]string
	// Warnings name the backends that cannot look for devices now.
	Warnings []string
}

// finding is one backend's latest word.
type finding struct {
	inventory *backendv1.Inventory
	trouble   error // why that may be out of date
}

// Discover starts following the backends' inventories until Close, and waits for the first of each.
// Each backend may keep a folder in data.
func (p *Pool) Discover(ctx context.Context, node, data string) error {
	var watching context.Context
	watching, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
	discoverers := slices.DeleteFunc(slices.Clone(p.backends), func(b *backend) bool { return !b.description.GetDiscovers() })
	for _, b := range discoverers {
		b.request.Node, b.request.Folder = node, filepath.Join(data, "backend-"+url.PathEscape(b.name()))
		p.watchers.Go(func() { p.follow(watching, b) })
	}
	patience, cancel := context.WithTimeout(ctx, discoveryPatience)
	defer cancel()
	for _, b := range discoverers {
		for p.finding(b) == (finding{}) && patience.Err() == nil {
			select {
			case <-p.changed:
			case <-patience.Done():
			}
		}
		if f := p.finding(b); f.trouble != nil && len(b.request.GetModelled()) > 0 {
			return fmt.Errorf("--devices: backend %s: %w", b.name(), f.trouble)
		} else if f == (finding{}) {
			p.note(b, finding{trouble: fmt.Errorf("it has not answered in %v", discoveryPatience)})
		}
	}
	return ctx.Err()
}

func (p *Pool) follow(ctx context.Context, b *backend) {
	for failures := 0; rest(ctx, failures); failures++ {
		began := time.Now()
		heard, err := p.listen(ctx, b)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > steady {
			failures = 0
		}
		b.log.Warn("discovery broke off", "error", err)
		// A process that was killed says nothing about the devices, unless the next one fails too.
		if !heard {
			p.note(b, finding{trouble: err})
		}
	}
}

func (p *Pool) listen(ctx context.Context, b *backend) (heard bool, err error) {
	process, err := b.running(ctx)
	if err != nil {
		return false, err
	}
	stream, err := process.Discover(ctx, b.request)
	for err == nil {
		var inventory *backendv1.Inventory
		if inventory, err = stream.Recv(); err == nil {
			heard = true
			calm(inventory, p.finding(b).inventory)
			p.note(b, finding{inventory: inventory})
		}
	}
	if code := status.Code(err); ctx.Err() == nil && (code == codes.Unavailable || code == codes.Canceled) {
		b.drop(process)
	}
	return heard, errors.New(status.Convert(err).Message())
}

func (p *Pool) finding(b *backend) finding {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.findings[b]
}

func (p *Pool) note(b *backend, f finding) {
	p.mu.Lock()
	f.inventory = cmp.Or(f.inventory, p.findings[b].inventory)
	p.findings[b] = f
	p.mu.Unlock()
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// Changed is signalled when Discovery may give another answer.
func (p *Pool) Changed() <-chan struct{} { return p.changed }

// Discovery merges the backends' findings. A device belongs to the first backend that names its id.
func (p *Pool) Discovery() Discovery {
	d := Discovery{Visibility: map[string][]string{}}
	seen := map[string]bool{"": true}
	for _, b := range p.backends {
		f := p.finding(b)
		if f.trouble != nil {
			d.Warnings = append(d.Warnings, fmt.Sprintf("Backend %s cannot look for devices: %v.", b.name(), f.trouble))
		}
		d.HostSupplies = append(d.HostSupplies, f.inventory.GetHostSupplies()...)
		for _, variable := range f.inventory.GetVisibilityVariables() {
			d.Visibility[variable] = append(d.Visibility[variable], b.name())
		}
		for _, found := range f.inventory.GetDevices() {
			if id := found.GetDevice().GetId(); !seen[id] {
				seen[id] = true
				found = proto.CloneOf(found)
				found.Device.Backend, found.Device.UsedMilli = b.name(), 0
				if f.trouble != nil {
					found.Device.Fault = cmp.Or(found.Device.Fault, "its backend no longer reports on it")
				}
				d.Devices = append(d.Devices, found)
			}
		}
	}
	return d
}
