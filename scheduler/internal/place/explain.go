package place

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	namedNodes   = 4  // per class, in a refusal or a match
	shownClasses = 16 // in a refusal or a list of matches
)

// How far a node got. The contract's demands lie between the first two.
const (
	stageNoCards  = -1
	stageModelled = 1<<20 + iota
	stageUser
	stageCards
	stageCPUs
	stageMemory
)

// fall is where one node, or one class of device on it, was turned down.
type fall struct {
	stage   int
	model   string
	refusal contract.Refusal
}

// Refuse says why the known nodes could never run the shape, or returns nil if they could.
func Refuse(nodes []*Node, s *Shape) *schedv1.Refusal {
	if Possible(nodes, s) {
		return nil
	}
	type group struct {
		fall
		offer *schedv1.Offer
		last  *Node
	}
	var groups []*group
	byKey := map[string]*group{}
	a, fitting := newAdmission(s), &schedv1.Offer{Demand: "nodes", Wanted: "at least " + strconv.Itoa(s.MinNodes)}
	for _, n := range nodes {
		if a.couldHold(n) {
			fitting.NodeCount++
			fitting.Nodes = appendFew(fitting.Nodes, n.Name)
			continue
		}
		for _, f := range a.falls(n) {
			key := fmt.Sprint(f.stage, f.model, f.refusal.Wanted.Name)
			for _, offered := range f.refusal.Offered {
				key += " " + offered.Quantity()
			}
			g := byKey[key]
			if g == nil {
				g = &group{fall: f, offer: &schedv1.Offer{
					Model: f.model, Demand: f.refusal.Wanted.Name, Wanted: f.refusal.Wants(),
					Supplies: schedv1.FromSupplies(f.refusal.Offered),
				}}
				byKey[key] = g
				groups = append(groups, g)
			}
			if g.last != n {
				g.last = n
				g.offer.NodeCount++
				g.offer.Nodes = appendFew(g.offer.Nodes, n.Name)
			}
		}
	}
	slices.SortStableFunc(groups, func(x, y *group) int { return cmp.Compare(y.stage, x.stage) })

	r := &schedv1.Refusal{Demand: "nodes", Wanted: fitting.GetWanted(), Origin: "the job's nodes"}
	switch {
	case len(nodes) == 0:
		r.Remedy = "No node has joined the cluster yet; start one with sched agent."
	case fitting.GetNodeCount() > 0:
		r.Remedy = "Ask for fewer nodes."
		fitting.Supplies = []*schedv1.Supply{{Name: "nodes", Amount: uint64(fitting.GetNodeCount())}}
		r.Offers = append(r.Offers, fitting)
	default:
		furthest := groups[0].refusal
		r.Demand, r.Wanted = furthest.Wanted.Name, furthest.Wants()
		r.Origin, r.Remedy = furthest.Wanted.Origin, furthest.Wanted.Remedy
		if s.Cards == 0 && onlyDevicesSupply(nodes, r.GetDemand()) {
			r.Remedy = "Only cards supply it, and the job asks for none; add --gpus 1."
		}
	}
	for _, g := range groups[:min(len(groups), shownClasses)] {
		r.Offers = append(r.Offers, g.offer)
	}
	return r
}

// falls explains a node that couldHold turned down.
func (a *admission) falls(n *Node) []fall {
	s := a.shape
	model, cards := "", a.admittedCards(n)
	switch {
	case s.Cards == 0 && !a.admits(n.Class, n.Supplies):
		return []fall{a.classFall(n.Class, n.Supplies)}
	case s.Cards > 0 && len(n.Devices) == 0:
		return []fall{sizeFall(stageNoCards, "", "gpus", int64(s.Cards), 0, count)}
	case s.Cards > 0 && cards == 0:
		falls := make([]fall, len(n.Devices))
		for i, d := range n.Devices {
			falls[i] = a.classFall(d.Class, d.Supplies)
		}
		return falls
	case s.Cards > 0:
		model = n.Devices[slices.IndexFunc(n.Devices, func(d Device) bool { return a.admits(d.Class, d.Supplies) })].Class.label()
	}
	switch {
	case cards < s.Cards:
		return []fall{sizeFall(stageCards, model, "gpus", int64(s.Cards), int64(cards), count)}
	case n.CPUMilli < s.CPUMilli:
		return []fall{sizeFall(stageCPUs, model, "cpus", s.CPUMilli, n.CPUMilli, thousandths)}
	default:
		return []fall{sizeFall(stageMemory, model, "memory", s.Memory, n.Memory, bytes)}
	}
}

func (a *admission) classFall(c *Class, supplies []contract.Supply) fall {
	f := fall{model: c.label()}
	var admitted bool
	switch f.refusal, admitted = contract.AdmitAny(a.shape.Alternatives, supplies); {
	case !admitted:
		f.stage = f.refusal.Position
	case !c.serves(a.shape.Owner):
		f.stage = stageUser
		f.refusal.Wanted = contract.Demand{
			Name: "user", Text: a.shape.Owner, Origin: "the token that submits",
			Remedy: "An agent that is not root runs its own user's jobs only; its operator can name others with --serve-user.",
		}
		f.refusal.Offered = []contract.Supply{{Name: "user", Text: strings.Join(c.Users, ", ")}}
	default:
		f.stage = stageModelled
		f.refusal.Wanted = contract.Demand{
			Name: "allow_modelled", Text: "a real card", Origin: "default",
			Remedy: "To run on a CPU model of a card, add --allow-modelled.",
		}
		f.refusal.Offered = []contract.Supply{{Name: "allow_modelled", Text: "a modelled card"}}
	}
	return f
}

func sizeFall(stage int, model, name string, wanted, offered int64, word func(int64) string) fall {
	return fall{stage: stage, model: model, refusal: contract.Refusal{
		Wanted: contract.Demand{
			Name: name, Bound: contract.AtLeast, Amount: uint64(wanted), Text: word(wanted) + " per node",
			Origin: "the job's " + name, Remedy: "Ask for less with --" + name + ", which counts per node.",
		},
		Offered: []contract.Supply{{Name: name, Amount: uint64(offered), Text: word(offered)}},
	}}
}

func count(n int64) string       { return strconv.FormatInt(n, 10) }
func thousandths(n int64) string { return strconv.FormatFloat(float64(n)/1000, 'f', -1, 64) }
func bytes(n int64) string       { return jobspec.FormatBytes(uint64(n)) }

func (c *Class) label() string {
	if c.Modelled && !strings.Contains(c.Model, "modelled") {
		return c.Model + " (modelled)"
	}
	return c.Model
}

func onlyDevicesSupply(nodes []*Node, name string) (found bool) {
	has := func(s contract.Supply) bool { return s.Name == name }
	for _, n := range nodes {
		if slices.ContainsFunc(n.Supplies, has) {
			return false
		}
		found = found || slices.ContainsFunc(n.Devices, func(d Device) bool { return slices.ContainsFunc(d.Supplies, has) })
	}
	return found
}

func appendFew(names []string, name string) []string {
	if len(names) < namedNodes {
		return append(names, name)
	}
	return names
}

// Matches lists the classes that could run the shape, each with the supplies that meet its demands.
func Matches(nodes []*Node, s *Shape) []*schedv1.Match {
	var matches []*schedv1.Match
	a, byClass := newAdmission(s), map[*Class]*schedv1.Match{}
	for _, n := range nodes {
		if !a.couldHold(n) {
			continue
		}
		members := n.Devices
		if s.Cards == 0 {
			members = []Device{{Class: n.Class, Supplies: n.Supplies}}
		}
		var counted []*Class
		for _, d := range members {
			if slices.Contains(counted, d.Class) || !a.admits(d.Class, d.Supplies) {
				continue
			}
			counted = append(counted, d.Class)
			m := byClass[d.Class]
			if m == nil {
				m = match(s, d)
				byClass[d.Class] = m
				matches = append(matches, m)
			}
			m.NodeCount++
			m.Nodes = appendFew(m.Nodes, n.Name)
		}
	}
	return matches[:min(len(matches), shownClasses)]
}

func match(s *Shape, d Device) *schedv1.Match {
	m := &schedv1.Match{Model: d.Class.label()}
	for _, demands := range s.Alternatives {
		if _, admitted := contract.Admit(demands, d.Supplies); admitted {
			met := make([]contract.Supply, len(demands))
			for i, demand := range demands {
				met[i] = d.Supplies[slices.IndexFunc(d.Supplies, demand.MetBy)]
			}
			m.Demands, m.Supplies = schedv1.FromDemands(demands), schedv1.FromSupplies(met)
			break
		}
	}
	return m
}
