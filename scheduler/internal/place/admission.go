package place

import (
	"slices"

	"github.com/sched/sched/protocol/contract"
)

// admission judges nodes and devices for one shape, once per class.
type admission struct {
	shape    *Shape
	model    string // the only one to take; empty for any
	slow     slowUse
	verdicts map[*Class]bool
	tiers    map[*Class]int64
	// The cards of a node are mostly alike, so this saves most look-ups.
	last        *Class
	lastVerdict bool
}

func newAdmission(s *Shape, model string) *admission {
	return &admission{shape: s, model: model, verdicts: map[*Class]bool{}, tiers: map[*Class]int64{}}
}

// admits judges one member of a class, whose own supplies are given.
func (a *admission) admits(c *Class, supplies []contract.Supply) bool {
	if c == a.last {
		return a.lastVerdict
	}
	verdict, known := a.verdicts[c]
	if !known {
		s := a.shape
		_, verdict = contract.AdmitAny(s.Alternatives, supplies)
		verdict = verdict && c.serves(s.Owner) && (!c.Modelled || s.AllowModelled) &&
			(s.Cards == 0 || s.Selection.AllowsModel(c.Model) && (a.model == "" || a.model == c.label))
		if s.demandsAny(c.noisy) {
			return verdict
		}
		a.verdicts[c] = verdict
	}
	a.last, a.lastVerdict = c, verdict
	return verdict
}

// usable is the one filter that every device passes before it is booked or waited for.
func (a *admission) usable(d *Device) bool { return !d.Faulty && a.welcomes(d) }

func (a *admission) welcomes(d *Device) bool {
	return (!d.Slow || a.slow != slowNever) && a.admits(d.Class, d.Supplies)
}

// selects judges a node by its name and labels.
func (a *admission) selects(n *Node) bool {
	s := a.shape
	return s.Selection.AllowsNode(n.Name, n.Labels) && (s.Same == "" || n.Labels[s.Same] != "")
}

// host judges a node apart from its cards and its size.
func (a *admission) host(n *Node) bool {
	return a.selects(n) && (a.shape.Cards > 0 || a.admits(n.Class, n.Supplies))
}

var anyModel = []string{""}

// pools lists the models from each of which a share could take all its cards. The empty one stands for all.
func (a *admission) pools(n *Node) []string {
	if len(n.models) > 1 && a.shape.Cards > 1 && !a.shape.Mixed && a.model == "" {
		return n.models
	}
	return anyModel
}

func (d *Device) inPool(model string) bool { return model == "" || d.Class.label == model }

// couldHold reports whether the node could run its share if it were healthy, and nothing else ran there.
func (a *admission) couldHold(n *Node) bool {
	s := a.shape
	return n.CPUMilli >= s.CPUMilli && n.Memory >= s.Memory && a.host(n) && (s.Cards == 0 || a.admittedCards(n) >= s.Cards)
}

// admittedCards is the most that one share could have.
func (a *admission) admittedCards(n *Node) (most int) {
	for _, model := range a.pools(n) {
		count := 0
		for i := range n.Devices {
			if d := &n.Devices[i]; d.inPool(model) && a.welcomes(d) {
				count++
			}
		}
		most = max(most, count)
	}
	return most
}

// hopeless is the lack of a node that has too few usable cards.
const hopeless = 1 << 60

// lack measures how far the room is from holding a share; 0 if it does. Every
// shortfall counts, so that a job keeps waiting for the nodes that it has begun to empty.
func (a *admission) lack(n *Node, room *Room) int64 {
	s, least := a.shape, int64(hopeless)
	for _, model := range a.pools(n) {
		var few [16]int64
		short, enough := few[:0], 0
		for i := 0; i < len(n.Devices) && enough < s.Cards; i++ {
			switch d := &n.Devices[i]; {
			case !d.inPool(model) || !a.usable(d):
			case room.Cards[i] >= s.CardMilli:
				enough++
			default:
				short = append(short, s.CardMilli-room.Cards[i])
			}
		}
		if missing := s.Cards - enough; missing <= len(short) {
			slices.Sort(short)
			sum := int64(0)
			for _, milli := range short[:missing] {
				sum += milli
			}
			least = min(least, sum)
		}
	}
	least += max(s.CPUMilli-room.CPUMilli, 0)
	if s.Memory > 0 && room.Memory < s.Memory {
		least += 1 + (s.Memory-room.Memory)>>20 // a GiB weighs about as much as a CPU or a card
	}
	return least
}

// roomy appends the usable cards of a pool that have room for a share.
func (a *admission) roomy(cards []int, n *Node, room *Room, model string) []int {
	for i, free := range room.Cards {
		if d := &n.Devices[i]; free >= a.shape.CardMilli && d.inPool(model) && a.usable(d) {
			cards = append(cards, i)
		}
	}
	return cards
}

func (c *Class) serves(user string) bool {
	return len(c.Users) == 0 || slices.Contains(c.Users, user)
}

func (s *Shape) demandsAny(names []string) bool {
	return len(names) > 0 && slices.ContainsFunc(s.Alternatives, func(demands []contract.Demand) bool { return namesAny(demands, names) })
}

func namesAny(demands []contract.Demand, names []string) bool {
	return slices.ContainsFunc(demands, func(d contract.Demand) bool { return slices.Contains(names, d.Name) })
}

// admittedModels lists those that have a class which the shape could use.
func (c *Cluster) admittedModels(s *Shape) []string {
	f := c.survey()
	models, known := f.admitted[f.keyOf(s)]
	if known {
		return models
	} else if len(f.admitted) == maxWants {
		clear(f.admitted)
	}
	a := newAdmission(s, "")
	for _, class := range f.classes {
		if a.admits(class, class.best) {
			models = append(models, class.label)
		}
	}
	slices.Sort(models)
	models = slices.Compact(models)
	f.admitted[f.keyOf(s)] = models
	return models
}

// gangModels lists the ways to give all the shape's nodes cards of one model.
func (c *Cluster) gangModels(s *Shape) []string {
	if s.MaxNodes == 1 || s.Cards == 0 || s.Mixed || len(c.survey().models) < 2 {
		return anyModel
	}
	return c.admittedModels(s)
}

// Possible reports whether the known nodes, up or not, could ever run the shape.
func (c *Cluster) Possible(s *Shape) bool { return c.widest(s, slowAsAny) >= s.MinNodes }

// widest counts, up to what it needs, the nodes that the shape could have together.
func (c *Cluster) widest(s *Shape, slow slowUse) (most int) {
	for _, model := range c.gangModels(s) {
		a, found := newAdmission(s, model), map[string]int{}
		a.slow = slow
		for _, n := range c.nodes {
			if a.couldHold(n) {
				domain := n.Labels[s.Same]
				found[domain]++
				if most = max(most, found[domain]); most >= s.MinNodes {
					return most
				}
			}
		}
	}
	return most
}
