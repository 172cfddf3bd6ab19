package contract

import (
	"slices"
	"strings"
)

// Refusal names the first demand that no supply meets.
type Refusal struct {
	Wanted   Demand
	Also     []Demand // same name, from other alternatives that got as far
	Position int      // how many demands were met before it
	Offered  []Supply // same name, with their evidence; empty if there is none
}

// Wants words what would have been admitted: "at least 2 GiB", "one of 570, 580".
func (r Refusal) Wants() string {
	var choices []string
	for _, d := range append([]Demand{r.Wanted}, r.Also...) {
		if d.Bound == AtLeast {
			choices = append(choices, "at least "+d.Quantity())
		} else {
			choices = append(choices, d.Quantity())
		}
	}
	if len(choices) == 1 {
		return choices[0]
	}
	return "one of " + strings.Join(choices, ", ")
}

// Admit takes the demands in order, and refuses at the first that no supply meets.
func Admit(demands []Demand, supplies []Supply) (r Refusal, admitted bool) {
	for i, d := range demands {
		if !slices.ContainsFunc(supplies, d.MetBy) {
			return Refusal{Wanted: d, Position: i, Offered: named(supplies, d.Name)}, false
		}
	}
	return Refusal{}, true
}

// AdmitAny admits a job if any one of its alternatives is admitted, or if it
// has none. Otherwise the refusal is that of the alternative that got
// furthest, merged with those that fell there on the same name.
func AdmitAny(alternatives [][]Demand, supplies []Supply) (r Refusal, admitted bool) {
	for i, demands := range alternatives {
		next, ok := Admit(demands, supplies)
		switch {
		case ok:
			return Refusal{}, true
		case i == 0 || next.Position > r.Position:
			r = next
		case next.Position == r.Position && next.Wanted.Name == r.Wanted.Name:
			same := func(d Demand) bool { return d.Bound == next.Wanted.Bound && d.Amount == next.Wanted.Amount }
			if !same(r.Wanted) && !slices.ContainsFunc(r.Also, same) {
				r.Also = append(r.Also, next.Wanted)
			}
		}
	}
	return r, len(alternatives) == 0
}

func named(supplies []Supply, name string) []Supply {
	return slices.DeleteFunc(slices.Clone(supplies), func(s Supply) bool { return s.Name != name })
}
