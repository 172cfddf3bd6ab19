package place

import (
	"cmp"
	"slices"
)

// InOrder starts jobs in the queue's order, each where it fits most tightly.
// The first job that must wait keeps the room that it is waiting for, as does
// one that backs off before a restart; later jobs may use only what is left.
// So a wide gang cannot starve, and a restarted one keeps its place.
type InOrder struct{}

// Place implements Policy.
func (InOrder) Place(r Round) (out Outcome) {
	p := pass{shapes: map[*Shape]*admission{}, blocked: map[*Shape]bool{}}
	for _, n := range r.Nodes {
		if n.Ready && !r.Silent[n.Name] {
			p.nodes = append(p.nodes, n)
		}
	}
	p.copied = make([]bool, len(p.nodes))

	reserved, placed := false, 0
	for w := range r.Queue {
		if p.blocked[w.Shape] {
			continue
		}
		for e := range w.Elements {
			options := p.options(w.Shape)
			backingOff := e.NotBefore.After(r.Now)
			if backingOff && (out.Revisit.IsZero() || e.NotBefore.Before(out.Revisit)) {
				out.Revisit = e.NotBefore
			}
			free := 0
			for free < min(len(options), w.Shape.MaxNodes) && options[free].lack == 0 {
				free++
			}
			if free < w.Shape.MinNodes {
				if !reserved && len(options) >= w.Shape.MinNodes {
					p.book(w.Shape, options[:w.Shape.MinNodes])
					reserved = true
				}
				p.blocked[w.Shape] = true
				break
			}
			shares := p.book(w.Shape, options[:free])
			if backingOff {
				continue
			}
			out.Placements = append(out.Placements, Placement{Job: w.Job, Position: e.Position, Shares: shares})
			if placed += len(shares); placed >= r.Limit {
				return out
			}
		}
	}
	return out
}

// pass holds the bookings of one round, on copies of the nodes that it touches.
type pass struct {
	nodes   []*Node
	copied  []bool
	shapes  map[*Shape]*admission
	blocked map[*Shape]bool
}

// option is a node that could hold a share, now or once other jobs have ended.
type option struct {
	node    int
	devices []string
	lack    int64 // 0 if the share fits now
	spare   int64 // thousandths of cards that are free there
}

// options lists the nodes that could hold the shape, best first.
func (p *pass) options(s *Shape) []option {
	a := p.shapes[s]
	if a == nil {
		a = newAdmission(s)
		p.shapes[s] = a
	}
	var options []option
	for i, n := range p.nodes {
		if o, ok := a.option(n); ok {
			o.node = i
			options = append(options, o)
		}
	}
	slices.SortStableFunc(options, func(x, y option) int {
		return cmp.Or(cmp.Compare(x.lack, y.lack), cmp.Compare(x.spare, y.spare))
	})
	return options
}

func (a *admission) option(n *Node) (o option, ok bool) {
	s := a.shape
	if !a.couldHold(n) {
		return o, false
	}
	var usable []*Device
	for i := range n.Devices {
		d := &n.Devices[i]
		o.spare += max(d.FreeMilli, 0)
		if s.Cards > 0 && !d.Faulty && a.admits(d.Class, d.Supplies) {
			usable = append(usable, d)
		}
	}
	if len(usable) < s.Cards {
		return o, false
	}
	lack := func(d *Device) int64 { return max(s.CardMilli-d.FreeMilli, 0) }
	slices.SortStableFunc(usable, func(x, y *Device) int {
		return cmp.Or(cmp.Compare(lack(x), lack(y)), cmp.Compare(x.FreeMilli, y.FreeMilli))
	})
	for _, d := range usable[:s.Cards] {
		o.devices = append(o.devices, d.ID)
		o.lack += lack(d)
	}
	// Every shortfall counts, so that the room kept for a job stays on the nodes that it has begun to empty.
	o.lack += max(s.CPUMilli-n.FreeCPUMilli, 0)
	if s.Memory > 0 && n.FreeMemory < s.Memory {
		o.lack += 1 + (s.Memory-n.FreeMemory)>>20 // a GiB weighs about as much as a CPU or a card
	}
	return o, true
}

// book takes the options' room, and returns them as shares in the nodes' order.
func (p *pass) book(s *Shape, options []option) []Share {
	slices.SortFunc(options, func(x, y option) int { return cmp.Compare(x.node, y.node) })
	shares := make([]Share, len(options))
	for i, o := range options {
		if !p.copied[o.node] {
			p.nodes[o.node], p.copied[o.node] = p.nodes[o.node].clone(), true
		}
		p.nodes[o.node].Book(s, o.devices)
		shares[i] = Share{Node: p.nodes[o.node].Name, Devices: o.devices}
	}
	return shares
}
