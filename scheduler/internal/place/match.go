package place

import (
	"fmt"
	"slices"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// likeNodes are those of which there is the same to say.
type likeNodes[T any] struct {
	about T
	count uint32
	first []string
	last  *Node
}

// groupAdmitting sorts the nodes that could run the shape by what describe says of their classes. An empty key leaves a class out.
func groupAdmitting[T any](c *Cluster, s *Shape, describe func(Device) (key string, about T)) (groups []*likeNodes[T]) {
	a, byClass, byKey := newAdmission(s, ""), map[*Class]*likeNodes[T]{}, map[string]*likeNodes[T]{}
	for _, n := range c.nodes {
		if !a.couldHold(n) {
			continue
		}
		members := n.Devices
		if s.Cards == 0 {
			members = []Device{{Class: n.Class, Supplies: n.Supplies}}
		}
		for _, d := range members {
			if !a.admits(d.Class, d.Supplies) {
				continue
			}
			g, known := byClass[d.Class]
			if !known {
				key, about := describe(d)
				if key != "" && byKey[key] == nil {
					byKey[key] = &likeNodes[T]{about: about}
					groups = append(groups, byKey[key])
				}
				g = byKey[key]
				byClass[d.Class] = g
			}
			if g != nil && g.last != n {
				g.count, g.first, g.last = g.count+1, appendFew(g.first, n.Name), n
			}
		}
	}
	return groups[:min(len(groups), shownClasses)]
}

func likeness(d Device, supplies []contract.Supply) string {
	key := "model " + d.Class.label
	for _, s := range supplies {
		key += fmt.Sprintf(" %q=%d", s.Name, s.Amount)
	}
	return key
}

// Matches lists the kinds of node that could run the shape, each with the supplies that meet its demands.
func (c *Cluster) Matches(s *Shape) (matches []*schedv1.Match) {
	for _, g := range groupAdmitting(c, s, func(d Device) (string, *schedv1.Match) {
		m := &schedv1.Match{Model: d.Class.label}
		var met []contract.Supply
		for _, demands := range s.Alternatives {
			if _, admitted := contract.Admit(demands, d.Supplies); admitted {
				for _, demand := range demands {
					met = append(met, d.Supplies[slices.IndexFunc(d.Supplies, demand.MetBy)])
				}
				m.Demands, m.Supplies = schedv1.FromDemands(demands), schedv1.FromSupplies(met)
				break
			}
		}
		return likeness(d, met), m
	}) {
		g.about.NodeCount, g.about.Nodes = g.count, g.first
		matches = append(matches, g.about)
	}
	return matches
}

// Doubt names the kinds of node that admit the shape and meet none of its preferences, or returns nil.
func (c *Cluster) Doubt(s *Shape) (doubt *schedv1.Refusal) {
	var preferred [][]contract.Demand
	for _, p := range s.Preferred {
		preferred = append(preferred, p.Demands)
	}
	for _, g := range groupAdmitting(c, s, func(d Device) (string, fall) {
		lack, met := contract.AdmitAny(preferred, d.Supplies)
		if met {
			return "", fall{}
		}
		return lack.Wanted.Name + likeness(d, lack.Offered), fall{model: d.Class.label, refusal: lack}
	}) {
		lack := g.about.refusal
		if doubt == nil {
			doubt = &schedv1.Refusal{Demand: lack.Wanted.Name, Wanted: lack.Wants(), Origin: lack.Wanted.Origin, Remedy: lack.Wanted.Remedy}
		}
		doubt.Offers = append(doubt.Offers, &schedv1.Offer{
			Model: g.about.model, Nodes: g.first, NodeCount: g.count,
			Demand: lack.Wanted.Name, Wanted: lack.Wants(), Supplies: schedv1.FromSupplies(lack.Offered),
		})
	}
	return doubt
}
