package place

import (
	"slices"

	"github.com/sched/sched/protocol/contract"
)

// admission judges one shape, once per class.
type admission struct {
	shape    *Shape
	verdicts map[*Class]bool
}

func newAdmission(s *Shape) *admission {
	return &admission{shape: s, verdicts: map[*Class]bool{}}
}

// admits judges one member of a class, whose own supplies are given.
func (a *admission) admits(c *Class, supplies []contract.Supply) bool {
	verdict, known := a.verdicts[c]
	if known {
		return verdict
	}
	_, verdict = contract.AdmitAny(a.shape.Alternatives, supplies)
	verdict = verdict && c.serves(a.shape.Owner) && (!c.Modelled || a.shape.AllowModelled)
	if !a.shape.demandsAny(c.noisy) {
		a.verdicts[c] = verdict
	}
	return verdict
}

// couldHold reports whether the node could run its share if nothing else ran there.
func (a *admission) couldHold(n *Node) bool {
	s := a.shape
	if n.CPUMilli < s.CPUMilli || n.Memory < s.Memory {
		return false
	}
	if s.Cards == 0 {
		return a.admits(n.Class, n.Supplies)
	}
	return a.admittedCards(n) >= s.Cards
}

func (a *admission) admittedCards(n *Node) (count int) {
	for i := range n.Devices {
		if d := &n.Devices[i]; a.admits(d.Class, d.Supplies) {
			count++
		}
	}
	return count
}

func (c *Class) serves(user string) bool {
	return len(c.Users) == 0 || slices.Contains(c.Users, user)
}

func (s *Shape) demandsAny(names []string) bool {
	return len(names) > 0 && slices.ContainsFunc(s.Alternatives, func(demands []contract.Demand) bool {
		return slices.ContainsFunc(demands, func(d contract.Demand) bool { return slices.Contains(names, d.Name) })
	})
}

// Possible reports whether the known nodes, up or not, could ever run the shape.
func Possible(nodes []*Node, s *Shape) bool {
	a, found := newAdmission(s), 0
	for _, n := range nodes {
		if a.couldHold(n) {
			if found++; found == s.MinNodes {
				return true
			}
		}
	}
	return false
}
