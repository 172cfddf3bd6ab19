package attempt

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

// cards are a job's devices on this node, in the order in which its tasks see them.
type cards []*backendv1.Found

func (o Offer) cards(ids []string) (own cards, err error) {
	for _, id := range ids {
		i := slices.IndexFunc(o.Devices, func(f *backendv1.Found) bool { return f.GetDevice().GetId() == id })
		if i < 0 {
			return nil, fmt.Errorf("device %s is no longer there", id)
		}
		if fault := o.Devices[i].GetDevice().GetFault(); fault != "" {
			return nil, fmt.Errorf("device %s has a fault: %s", id, fault)
		}
		own = append(own, o.Devices[i])
	}
	return own, nil
}

// cardsOf picks from the job's cards those that a rank works on.
func (a *Attempt) cardsOf(rank uint32, own cards) cards {
	if a.spec.GetPerGpu() && len(own) > 0 {
		return own[rank%a.localSize():][:1]
	}
	return own
}

// admit holds the host, together with each card in turn, to the job's demands.
func (o Offer) admit(alternatives [][]contract.Demand, own cards) error {
	if len(own) == 0 {
		own = cards{nil}
	}
	for _, card := range own {
		refusal, admitted := contract.AdmitAny(alternatives, schedv1.ToSupplies(slices.Concat(o.Supplies, card.GetDevice().GetSupplies())))
		if admitted {
			continue
		}
		offered := "none"
		if len(refusal.Offered) > 0 {
			offered = fmt.Sprintf("%s (%s)", refusal.Offered[0].Quantity(), refusal.Offered[0].Evidence)
		}
		if origin := refusal.Wanted.Origin; origin != "" {
			offered += "; the demand is from " + origin
		}
		return fmt.Errorf("refused: %s: wanted %s, offered %s", refusal.Wanted.Name, refusal.Wants(), offered)
	}
	return nil
}

// othersFiles lists the device files that the job must not open.
func (o Offer) othersFiles(own cards) (files []string) {
	for _, card := range o.Devices {
		for _, file := range card.GetExposure().GetFiles() {
			needed := slices.ContainsFunc(own, func(f *backendv1.Found) bool { return slices.Contains(f.GetExposure().GetFiles(), file) })
			if !needed && !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	return files
}

// visibility gives the variables that show a task these cards and no others. alone says that it cannot open the others.
func (o Offer) visibility(own cards, byUUID, alone bool) (env []string) {
	for _, variable := range slices.Sorted(maps.Keys(o.Visibility)) {
		listed := slices.DeleteFunc(slices.Clone(own), func(f *backendv1.Found) bool {
			return !slices.Contains(o.Visibility[variable], f.GetDevice().GetBackend())
		})
		env = append(env, variable+"="+strings.Join(listed.names(byUUID, alone), ","))
	}
	return env
}

// names never mixes numbers and UUIDs: frameworks cut such a list short.
func (c cards) names(byUUID, alone bool) []string {
	var uuids, numbers []string
	for _, card := range c {
		exposure := card.GetExposure()
		if exposure.GetUuid() != "" {
			uuids = append(uuids, exposure.GetUuid())
		}
		if exposure == nil || exposure.Number == nil {
			continue
		}
		number := int(exposure.GetNumber())
		if alone && len(exposure.GetFiles()) > 0 { // numbers count only the cards that can be opened
			number = 0
			for _, other := range c {
				if other.GetExposure().GetNumber() < exposure.GetNumber() {
					number++
				}
			}
		}
		numbers = append(numbers, strconv.Itoa(number))
	}
	if len(numbers) < len(c) || byUUID && len(uuids) == len(c) {
		return uuids
	}
	return numbers
}

func (c cards) env() (env []string) {
	for _, card := range c {
		env = append(env, assignments(card.GetExposure().GetEnv())...)
	}
	return env
}

func (c cards) imageFlags(runtime string) (flags []string) {
	for _, card := range c {
		if flag := card.GetExposure().GetImageFlags()[runtime]; flag != "" {
			flags = append(flags, flag)
		}
	}
	return flags
}

// nearCPUs gives those of the allowed CPUs that are near the cards, or none if they would not be enough.
func (c cards) nearCPUs(allowed []int, neededMilli uint32) (cpus []int) {
	if slices.ContainsFunc(c, func(f *backendv1.Found) bool { return len(f.GetExposure().GetNearCpus()) == 0 }) {
		return nil
	}
	for _, cpu := range allowed {
		if slices.ContainsFunc(c, func(f *backendv1.Found) bool { return slices.Contains(f.GetExposure().GetNearCpus(), uint32(cpu)) }) {
			cpus = append(cpus, cpu)
		}
	}
	if len(cpus)*1000 < int(neededMilli) {
		return nil
	}
	return cpus
}

func assignments(variables map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		env = append(env, name+"="+variables[name])
	}
	return env
}
