package derive

import (
	"cmp"
	"slices"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// choice is met when any one of its alternatives is, so the empty one never is.
// Its messages are shared, and never changed.
type choice []*schedv1.Alternative

// all is the choice that has just these demands. With none, everything meets it.
func all(demands ...*schedv1.Demand) choice { return choice{{Demands: demands}} }

// covers reports whether an amount that meets a also meets b.
func covers(a, b *schedv1.Demand) bool {
	if a.GetName() != b.GetName() {
		return false
	} else if b.GetBound() == string(contract.AtLeast) {
		return a.GetAmount() >= b.GetAmount()
	}
	return a.GetBound() == b.GetBound() && a.GetAmount() == b.GetAmount()
}

// implies reports whether whatever meets a also meets b.
func implies(a, b *schedv1.Alternative) bool {
	return !slices.ContainsFunc(b.GetDemands(), func(wanted *schedv1.Demand) bool {
		return !slices.ContainsFunc(a.GetDemands(), func(d *schedv1.Demand) bool { return covers(d, wanted) })
	})
}

// within reports whether whatever meets c also meets other.
func (c choice) within(other choice) bool {
	return !slices.ContainsFunc(c, func(a *schedv1.Alternative) bool {
		return !slices.ContainsFunc(other, func(b *schedv1.Alternative) bool { return implies(a, b) })
	})
}

// both keeps the stricter demand of each name, so that a refusal names the file that asks for most.
// It is nil if the two rule each other out.
func both(a, b *schedv1.Alternative) *schedv1.Alternative {
	demands := slices.Clone(a.GetDemands())
	for _, d := range b.GetDemands() {
		switch i := slices.IndexFunc(demands, func(have *schedv1.Demand) bool { return have.GetName() == d.GetName() }); {
		case i < 0:
			demands = append(demands, d)
		case covers(demands[i], d):
		case covers(d, demands[i]):
			demands[i] = d
		default:
			return nil
		}
	}
	return &schedv1.Alternative{Demands: demands, Rank: max(a.GetRank(), b.GetRank())}
}

func (c choice) and(other choice) (product choice) {
	for _, a := range c {
		for _, b := range other {
			if merged := both(a, b); merged != nil {
				product = append(product, merged)
			}
		}
	}
	return product.or(nil)
}

// or sorts by rank, and leaves out each alternative that another includes at no worse a rank.
func (c choice) or(other choice) (kept choice) {
	sorted := slices.Concat(c, other)
	slices.SortStableFunc(sorted, func(a, b *schedv1.Alternative) int { return cmp.Compare(a.GetRank(), b.GetRank()) })
	for _, a := range sorted {
		if (choice{a}).within(kept) {
			continue
		}
		kept = slices.DeleteFunc(kept, func(b *schedv1.Alternative) bool { return b.GetRank() == a.GetRank() && implies(b, a) })
		kept = append(kept, a)
	}
	return kept
}

// orElse adds alternatives that rank behind all of c's.
func (c choice) orElse(worse choice) choice {
	var behind uint32
	for _, a := range c {
		behind = max(behind, a.GetRank()+1)
	}
	var demoted choice
	for _, a := range worse {
		demoted = append(demoted, &schedv1.Alternative{Demands: a.GetDemands(), Rank: behind + a.GetRank()})
	}
	return c.or(demoted)
}

// because gives every demand another remedy.
func (c choice) because(remedy string) (worded choice) {
	for _, a := range c {
		demands := schedv1.ToDemands(a.GetDemands())
		for i := range demands {
			demands[i].Remedy = remedy
		}
		worded = append(worded, &schedv1.Alternative{Demands: schedv1.FromDemands(demands), Rank: a.GetRank()})
	}
	return worded
}

// listed gives the form in a job's spec, where no alternatives mean no demands.
func (c choice) listed() []*schedv1.Alternative {
	if len(c) == 1 && len(c[0].GetDemands()) == 0 {
		return nil
	}
	return c
}
