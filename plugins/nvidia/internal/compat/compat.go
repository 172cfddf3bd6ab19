// Package compat holds NVIDIA's rules for which cards and drivers run a binary, and words them as demands.
package compat

import (
	"debug/elf"
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/plugins/nvidia/internal/fatbin"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// The instruction sets that cards have. Those of Tegra boards come with an Arm CPU only.
var (
	cards      = []int{35, 37, 50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 103, 120, 121}
	tegraCards = []int{53, 62, 72, 87, 88, 101, 110}
)

// card is one instruction set or, if orLater is set, what all from that one on have in common.
type card struct {
	sm      int
	orLater bool
}

func (c card) runs(t fatbin.Target) bool {
	switch {
	case t.SM > c.sm:
		return false
	case t.Kind != fatbin.SASS && t.Suffix == "":
		return true
	case t.Suffix == "a":
		return !c.orLater && t.SM == c.sm
	}
	return !c.orLater && t.SM/10 == c.sm/10
}

// driver is a least driver branch, and what asks for it.
type driver struct {
	branch int
	cause  string
}

func newer(a, b driver) driver {
	if b.branch > a.branch {
		return b
	}
	return a
}

// fit is the easiest way in which a card runs a unit.
type fit struct {
	runs, compiles bool
	driver         driver
}

func (c card) fit(unit fatbin.Unit) (best fit) {
	for _, t := range unit {
		if !c.runs(t) {
			continue
		} else if t.Kind == fatbin.SASS {
			return fit{runs: true}
		}
		if d := (driver{compilerOf(t.Version), "PTX " + Version(t.Version)}); !best.runs || d.branch < best.driver.branch {
			best = fit{true, true, d}
		}
	}
	return best
}

// Version words 10 × major + minor.
func Version(v int) string { return fmt.Sprintf("%d.%d", v/10, v%10) }

// isFastPath recognises a unit built only for targets with a suffix. Its program asks for the card before it calls it.
func isFastPath(unit fatbin.Unit) bool {
	return !slices.ContainsFunc(unit, func(t fatbin.Target) bool { return t.Suffix == "" })
}

// File is a binary as one job uses it.
type File struct {
	*fatbin.Binary
	Name string
	// OwnDriver is the branch of a libcuda that the job brings, or 0.
	OwnDriver int
}

// Alternatives lists the cards and drivers that run all of the file's kernels, and those that run some.
// One alternative may include another.
func (f File) Alternatives() (whole, part []*schedv1.Alternative) {
	// Within a major release, an older driver runs what a newer toolkit built.
	runtime := driver{DriverOf(10 * f.Toolkit), fmt.Sprintf("CUDA %d", f.Toolkit)}
	if len(f.Units) == 0 {
		if demands := f.driverDemand(runtime); demands != nil {
			return []*schedv1.Alternative{{Demands: schedv1.FromDemands(demands)}}, nil
		}
		return nil, nil
	}
	needed := slices.DeleteFunc(slices.Clone(f.Units), isFastPath)
	if len(needed) == 0 {
		needed = f.Units
	}
	for _, c := range f.candidates() {
		alternative := func(way fit) *schedv1.Alternative {
			demands := append([]contract.Demand{f.cardDemand(c)}, f.driverDemand(newer(runtime, way.driver))...)
			a := &schedv1.Alternative{Demands: schedv1.FromDemands(demands)}
			if way.compiles {
				a.Rank = 1
			}
			return a
		}
		if all := c.fitAll(c.promised(needed)); all.runs {
			whole = append(whole, alternative(all))
		}
		if some := c.fitAny(slices.Concat(f.Units, f.Relocatable)); some.runs {
			part = append(part, alternative(some))
		}
	}
	return whole, part
}

// promised leaves out other cards' machine code for a Tegra board, where it may run but need not.
func (c card) promised(units []fatbin.Unit) []fatbin.Unit {
	if c.orLater || !slices.Contains(tegraCards, c.sm) {
		return units
	}
	kept := make([]fatbin.Unit, len(units))
	for i, unit := range units {
		kept[i] = slices.DeleteFunc(slices.Clone(unit), func(t fatbin.Target) bool { return t.Kind == fatbin.SASS && t.SM != c.sm })
	}
	return kept
}

func (c card) fitAll(units []fatbin.Unit) fit {
	all := fit{runs: true}
	for _, unit := range units {
		one := c.fit(unit)
		if !one.runs {
			return fit{}
		}
		all.compiles, all.driver = all.compiles || one.compiles, newer(all.driver, one.driver)
	}
	return all
}

func (c card) fitAny(units []fatbin.Unit) (best fit) {
	for _, unit := range units {
		if one := c.fit(unit); one.runs && (!best.runs || one.driver.branch < best.driver.branch) {
			best = one
		}
	}
	return best
}

// candidates lists the known cards and those that the file names, and then an open range from each target that can be compiled.
func (f File) candidates() (all []card) {
	exact, from := slices.Clone(cards), []int{}
	if f.Machine == elf.EM_AARCH64 {
		exact = append(exact, tegraCards...)
	}
	for _, t := range f.Images {
		if exact = append(exact, t.SM); t.Kind != fatbin.SASS && t.Suffix == "" {
			from = append(from, t.SM)
		}
	}
	for i, sets := range [][]int{exact, from} {
		slices.Sort(sets)
		for _, sm := range slices.Compact(sets) {
			all = append(all, card{sm, i == 1})
		}
	}
	return all
}

func (f File) cardDemand(c card) contract.Demand {
	d := contract.Demand{
		Name: program.InstructionSet, Kind: contract.Feature, Bound: contract.Exactly, Amount: uint64(c.sm), Text: fmt.Sprintf("sm_%d", c.sm),
		Origin: f.Name, Remedy: "Use a build for these cards (nvcc -gencode), or add --no-inspect.",
	}
	if c.orLater {
		d.Bound = contract.AtLeast
	}
	return d
}

func (f File) driverDemand(d driver) []contract.Demand {
	if d.branch <= f.OwnDriver {
		return nil
	}
	remedy := "Use a build by an older CUDA, upgrade the driver, or add --no-inspect."
	if strings.HasPrefix(d.cause, "PTX") {
		remedy = "The driver would have to compile it. Use a build for these cards (nvcc -gencode), or upgrade the driver."
	}
	return []contract.Demand{{
		Name: program.DriverVersion, Kind: contract.ABI, Bound: contract.AtLeast, Amount: uint64(d.branch),
		Origin: fmt.Sprintf("%s (%s)", f.Name, d.cause), Remedy: remedy,
	}}
}
