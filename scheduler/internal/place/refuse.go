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
	stageSelected = -2
	stageNoCards  = -1
	stageModelled = 1<<20 + iota
	stageUser
	stageModel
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

// Refuse says why the queue's limits or the known nodes could never allow the shape, or returns nil.
func (c *Cluster) Refuse(queue string, s *Shape) *schedv1.Refusal {
	if q := c.queues[queue]; q != nil && q.forbids(s) {
		return refuseOverLimit(queue, q, s)
	}
	if c.Possible(s) {
		return nil
	}
	nodes := c.nodes
	type group struct {
		fall
		offer *schedv1.Offer
		last  *Node
	}
	var groups []*group
	byKey := map[string]*group{}
	a, fitting := newAdmission(s, ""), &schedv1.Offer{Demand: "nodes", Wanted: "at least " + strconv.Itoa(s.MinNodes)}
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
	case int(fitting.GetNodeCount()) >= s.MinNodes:
		r.Demand, r.Wanted = "mixed", r.GetWanted()+" nodes with cards of one model"
		r.Origin, r.Remedy = "default", "Ask for fewer nodes, or add --mixed to take several models."
		if mixed := *s; s.Same != "" {
			if mixed.Mixed, mixed.traits = true, ""; !c.Possible(&mixed) {
				r.Demand, r.Wanted = "same", fitting.GetWanted()+" nodes with one "+s.Same
				r.Origin, r.Remedy = "the job's same", "Ask for fewer nodes, or only prefer one with --near "+s.Same+"."
			}
		}
		fitting.Demand, fitting.Wanted = r.GetDemand(), r.GetWanted()
		widest := c.widest(s, slowAsAny)
		fitting.Supplies = []*schedv1.Supply{{Name: r.GetDemand(), Amount: uint64(widest), Text: "at most " + strconv.Itoa(widest) + " together"}}
		r.Offers = append(r.Offers, fitting)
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

func refuseOverLimit(name string, q *queue, s *Shape) *schedv1.Refusal {
	limit, whose := q.Limit, ""
	if limit == nil || s.leastMilli() <= *limit {
		limit, whose = q.UserLimit, " to each user"
	}
	return &schedv1.Refusal{
		Demand: "queue", Wanted: thousandths(s.leastMilli()) + " cards at once", Origin: "the job's gpus and nodes",
		Remedy: fmt.Sprintf("The queue %s allows %s%s. Ask for fewer, or choose another of those that sched queue list shows.", name, thousandths(*limit), whose),
	}
}

// falls explains a node that couldHold turned down.
func (a *admission) falls(n *Node) []fall {
	s := a.shape
	model, cards := "", a.admittedCards(n)
	switch {
	case !s.Selection.AllowsNode(n.Name, n.Labels):
		return []fall{wordFall(stageSelected, "", "select", s.Selection.String(), "another name or label", selectionRemedy)}
	case !a.selects(n):
		return []fall{wordFall(stageSelected, "", "same", "the label "+s.Same, "no such label", "An admin can set it with sched node label.")}
	case s.Cards == 0 && !a.admits(n.Class, n.Supplies):
		return []fall{a.classFall(n.Class, n.Supplies)}
	case s.Cards > 0 && len(n.Devices) == 0:
		f := sizeFall(stageNoCards, "", "gpus", int64(s.Cards), 0, count)
		f.refusal.Wanted.Remedy = "These nodes have no card; sched node show says what each has found."
		return []fall{f}
	case s.Cards > 0 && cards == 0:
		falls := make([]fall, len(n.Devices))
		for i, d := range n.Devices {
			falls[i] = a.classFall(d.Class, d.Supplies)
		}
		return falls
	case s.Cards > 0:
		model = n.Devices[slices.IndexFunc(n.Devices, func(d Device) bool { return a.admits(d.Class, d.Supplies) })].Class.label
	}
	switch {
	case cards < s.Cards:
		f := sizeFall(stageCards, model, "gpus", int64(s.Cards), int64(cards), count)
		if len(a.pools(n)) > 1 {
			f.refusal.Wanted.Text += ", of one model"
			f.refusal.Wanted.Remedy += " To take several models, add --mixed."
		}
		return []fall{f}
	case n.CPUMilli < s.CPUMilli:
		return []fall{sizeFall(stageCPUs, model, "cpus", s.CPUMilli, n.CPUMilli, thousandths)}
	default:
		return []fall{sizeFall(stageMemory, model, "memory", s.Memory, n.Memory, bytes)}
	}
}

func (a *admission) classFall(c *Class, supplies []contract.Supply) fall {
	f := fall{model: c.label}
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
	case !c.Modelled || a.shape.AllowModelled:
		return wordFall(stageModel, c.label, "select", a.shape.Selection.String(), "model="+c.Model, selectionRemedy)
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

const selectionRemedy = "Change --select or --exclude; sched nodes shows names, labels and models."

func wordFall(stage int, model, name, wanted, offered, remedy string) fall {
	return fall{stage: stage, model: model, refusal: contract.Refusal{
		Wanted:  contract.Demand{Name: name, Text: wanted, Origin: "the job's choice of nodes", Remedy: remedy},
		Offered: []contract.Supply{{Name: name, Text: offered}},
	}}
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
