package backends

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

const qualifyLimit = 2 * time.Minute

// Qualify has a device checked by the backend that found it.
func (p *Pool) Qualify(ctx context.Context, req *backendv1.QualifyRequest) (checks []*schedv1.Check, err error) {
	ctx, cancel := context.WithTimeout(ctx, qualifyLimit)
	defer cancel()
	call := func(c backendv1.BackendClient) error {
		answer, err := c.Qualify(ctx, req)
		checks = answer.GetChecks()
		return err
	}
	if device := req.GetDevice().GetDevice(); device.GetModelled() {
		err = p.named(device.GetBackend()).call(ctx, call)
	} else {
		err = p.named(device.GetBackend()).callApart(ctx, call)
	}
	switch {
	case status.Code(err) == codes.Unimplemented:
		return nil, nil
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("the checks did not end within %v", qualifyLimit)
	}
	return checks, err
}

// callApart uses a process of its own, since a sick device can hang or crash whatever touches it.
func (b *backend) callApart(ctx context.Context, f func(backendv1.BackendClient) error) error {
	process, err := sdk.Launch(ctx, b.command, printed{b.log})
	if err != nil {
		return err
	}
	if err = f(process); ctx.Err() != nil {
		go process.Close() // one that hangs in a driver cannot even be killed
	} else {
		process.Close()
	}
	return err
}

// Afflict asks a backend to make one of its modelled devices ill, or well.
func (p *Pool) Afflict(ctx context.Context, name, device string, ailment schedv1.Ailment) error {
	_, err := ask(ctx, p, name, func(c backendv1.BackendClient) (*backendv1.AfflictResponse, error) {
		return c.Afflict(ctx, &backendv1.AfflictRequest{Folder: p.named(name).request.GetFolder(), Device: device, Ailment: ailment})
	})
	return err
}

// Device finds a device by its id, or returns nil.
func (d Discovery) Device(id string) *backendv1.Found {
	if i := slices.IndexFunc(d.Devices, func(f *backendv1.Found) bool { return f.GetDevice().GetId() == id }); i >= 0 {
		return d.Devices[i]
	}
	return nil
}

// calm puts back the noisy supplies that have not really changed, so that noise never reaches the cluster's log.
func calm(next, last *backendv1.Inventory) {
	keep := func(supplies, earlier []*schedv1.Supply) {
		for i, s := range supplies {
			at := slices.IndexFunc(earlier, func(was *schedv1.Supply) bool { return was.GetNoisy() && was.GetName() == s.GetName() })
			if s.GetNoisy() && at >= 0 && !wire.RealChange(earlier[at], s) {
				supplies[i] = earlier[at]
			}
		}
	}
	keep(next.GetHostSupplies(), last.GetHostSupplies())
	for _, found := range next.GetDevices() {
		keep(found.GetDevice().GetSupplies(), Discovery{Devices: last.GetDevices()}.Device(found.GetDevice().GetId()).GetDevice().GetSupplies())
	}
}
