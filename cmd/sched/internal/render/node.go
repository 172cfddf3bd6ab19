package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// Nodes lists nodes, one on each line, with what is booked of what they have.
func Nodes(nodes []*schedv1.Node) string {
	return Table([]string{"NAME", "STATE", "GPUS", "CPUS", "MEMORY", "JOBS", "DEVICES", "REASON"}, nodes, func(n *schedv1.Node) []string {
		return []string{
			n.GetName(), Word(n.GetState()), cards(n), cpus(n), memory(n),
			fmt.Sprint(len(n.GetJobs())), cmp.Or(models(n), "-"), clip(oneLine(cmp.Or(n.GetReason(), n.GetWarning())), 60),
		}
	})
}

// Node describes a node with all of its supplies.
func Node(n *schedv1.Node) string {
	var p page
	p.line("%s", joinSet(": ", fmt.Sprintf("node %s is %s", n.GetName(), Word(n.GetState())), oneLine(n.GetReason())))
	p.line("")
	p.facts(
		"address", n.GetAddress(),
		"labels", Labels(n),
		"joined", Time(n.GetJoinedAt()),
		"gpus booked", cards(n),
		"cpus booked", cpus(n),
		"memory booked", memory(n),
		"jobs", strings.Trim(fmt.Sprint(n.GetJobs()), "[]"),
		"runs jobs of", cmp.Or(strings.Join(n.GetUsers(), ", "), "every user"),
		"qualifying", n.GetQualifying(),
		"warning", oneLine(n.GetWarning()),
	)
	p.section("Not enforced here", nil, rowsOf(n.GetUnenforced(), func(what string) []string { return []string{what} }))
	p.section("Host supplies", supplyHeader, rowsOf(n.GetSupplies(), supplyRow))
	p.section("Missing devices", nil, rowsOf(n.GetMissing(), func(d *schedv1.Device) []string { return []string{d.GetId(), d.GetFault()} }))
	for _, d := range n.GetDevices() {
		p.line("")
		p.line("Device %s: %s", d.GetId(), model(d))
		var links, capacities []string
		for _, link := range d.GetLinks() {
			links = append(links, link.GetPeer()+" by "+link.GetKind())
		}
		for _, c := range d.GetCapacities() {
			capacities = append(capacities, fmt.Sprint(c.GetName(), " ", c.GetAmount()))
		}
		p.facts(
			"fault", d.GetFault(),
			"avoided", d.GetAvoided(),
			"qualifying", d.GetQualifying(),
			"made", ailment(d),
			"backend", d.GetBackend(),
			"booked", thousandths(d.GetUsedMilli())+"/1",
			"links", strings.Join(links, ", "),
			"capacities", strings.Join(capacities, ", "),
			"resident", strings.Join(d.GetResident(), ", "),
		)
		p.table("  ", append([][]string{supplyHeader}, rowsOf(d.GetSupplies(), supplyRow)...))
	}
	return p.String()
}

func cards(n *schedv1.Node) string {
	var used uint32
	for _, d := range n.GetDevices() {
		used += d.GetUsedMilli()
	}
	return fmt.Sprintf("%s/%d", thousandths(used), len(n.GetDevices()))
}

func cpus(n *schedv1.Node) string {
	return thousandths(n.GetUsedCpuMilli()) + "/" + thousandths(n.GetCpuMilli())
}

func memory(n *schedv1.Node) string {
	if n.GetUsedMemoryBytes() == 0 {
		return "0/" + jobspec.FormatBytes(n.GetMemoryBytes())
	}
	return jobspec.FormatBytes(n.GetUsedMemoryBytes()) + "/" + jobspec.FormatBytes(n.GetMemoryBytes())
}

func model(d *schedv1.Device) string {
	if d.GetModelled() && !strings.Contains(d.GetModel(), "modelled") {
		return d.GetModel() + " (modelled)"
	}
	return d.GetModel()
}

func models(n *schedv1.Node) string {
	var names []string
	counts, faulty, avoided := map[string]int{}, 0, 0
	for _, d := range n.GetDevices() {
		if !slices.Contains(names, model(d)) {
			names = append(names, model(d))
		}
		counts[model(d)]++
		if d.GetFault() != "" {
			faulty++
		} else if d.GetAvoided() != "" {
			avoided++
		}
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%d x %s", counts[name], name)
	}
	for i, count := range []int{faulty, avoided, len(n.GetMissing())} {
		if count > 0 {
			names = append(names, fmt.Sprint(count, []string{" faulty", " avoided", " missing"}[i]))
		}
	}
	return strings.Join(names, ", ")
}
