// Package plan reads and runs the plan format that backends for accelerators
// share: buffers, the kernel launches over them, and how often those repeat.
// A backend adds its own keys through a Dialect, encodes the launches, and
// offers its card as a Device. docs/plans.md describes the format.
package plan

import (
	"cmp"
	"math"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/sched/sched/protocol/backendv1"
)

const formatVersion = 1

// Dialect is what a backend adds to the format.
type Dialect struct {
	// Keys are its own keys at the top of a plan.
	Keys []string
	// Kernels are the names that a launch may give under "kernel".
	Kernels []string
	// CodeKeys are the keys under which a launch may name files of code instead.
	CodeKeys []string
}

// Plan is one rank's plan. Its files exist, and their headers have been read.
type Plan struct {
	// Own holds the values of the dialect's keys.
	Own      map[string]*Value
	Buffers  []*Buffer
	Launches []*Launch
	// Steps is how often the launches run, in order.
	Steps uint64

	folder        folder
	rank          uint32
	inputs, saves []*Value // the paths, with {rank} still in them
}

// Load reads the plan of a task, from the task's folder alone.
func (d Dialect) Load(req *backendv1.PrepareRequest) (*Plan, error) {
	root, err := parseText("plan", req.GetSpec().GetPlan())
	if err != nil {
		return nil, err
	}
	return d.read(root, folder{path: req.GetFolder(), confined: true}, req.GetGang().GetRank())
}

func (d Dialect) read(root *Value, folder folder, rank uint32) (*Plan, error) {
	if i := slices.IndexFunc(root.items, func(v *Value) bool { return v.key == "version" }); i >= 0 {
		var version uint64
		if err := root.items[i].Uint(&version, 1, math.MaxUint32); err != nil {
			return nil, err
		} else if version > formatVersion {
			return nil, root.items[i].Errorf("the plan has format version %d, but this release reads only version %d; upgrade sched", version, formatVersion)
		}
	}
	fields, err := root.Fields(append([]string{"buffers", "launches", "steps", "version"}, d.Keys...)...)
	if err != nil {
		return nil, err
	}
	p := &Plan{Own: map[string]*Value{}, Steps: 1, folder: folder, rank: rank}
	for _, key := range d.Keys {
		p.Own[key] = fields[key]
	}
	if err := fields["steps"].Uint(&p.Steps, 1, 1<<40); err != nil {
		return nil, err
	}

	named := map[string]*Buffer{}
	if buffers := fields["buffers"]; buffers != nil {
		if buffers.kind != yaml.MappingNode {
			return nil, buffers.mustBe("a mapping from names to buffers")
		}
		for _, v := range buffers.items {
			if named[v.key], err = p.readBuffer(v); err != nil {
				return nil, err
			}
			p.Buffers = append(p.Buffers, named[v.key])
		}
	}
	for _, v := range fields["launches"].List() {
		launch, err := p.readLaunch(v, d, named)
		if err != nil {
			return nil, err
		}
		p.Launches = append(p.Launches, launch)
	}
	if len(p.Launches) == 0 {
		return nil, cmp.Or(fields["launches"], root).Errorf("the plan has no launches; list at least one")
	}
	return p, nil
}
