package program

import (
	"errors"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/sdk/plan"
)

// place gives the buffers their addresses in the named arena, and certifies the result.
func place(p *plan.Plan, name string) (layout arena.Plan, buffers []arena.Buffer, err error) {
	requests := make([]arena.Request, len(p.Buffers))
	for i, b := range p.Buffers {
		requests[i] = arena.Request{Name: b.Name, Bytes: b.Bytes(), Persistent: b.Persistent}
	}
	remedy := "leave out arena, to have one sized to fit"
	if layout = arena.Coppelius(); name != layout.Name {
		layout, err = arena.Fit(requests)
		remedy = "shard the plan over nodes with {rank}"
	}
	if err == nil {
		buffers, err = layout.Allocate(requests)
	}
	if large, ok := errors.AsType[*arena.TooLargeError](err); ok {
		err = p.Buffers[slices.Index(requests, large.Buffer)].At.Errorf("%w; %s", err, remedy)
	}
	if err == nil {
		_, err = layout.Certify(buffers...)
	}
	return layout, buffers, err
}
