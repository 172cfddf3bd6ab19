package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
)

var supplyHeader = []string{"NAME", "AMOUNT", "KIND", "SOURCE"}

func supplyRow(s *schedv1.Supply) []string {
	return []string{s.GetName(), amount(s), s.GetKind(), s.GetSource()}
}

func amount(s *schedv1.Supply) string { return cmp.Or(s.GetText(), fmt.Sprint(s.GetAmount())) }

// Evidence lists what a run found.
func Evidence(evidence []*schedv1.Supply) string { return Table(supplyHeader, evidence, supplyRow) }

// Refusal says what was wanted and by what, what each class of node offers on what evidence, and what to do.
func Refusal(r *schedv1.Refusal) string {
	var p page
	p.line("refused: %s", r.GetDemand())
	wanted := r.GetWanted()
	if r.GetOrigin() != "" {
		wanted += ", by " + r.GetOrigin()
	}
	rows := [][]string{{"wanted", wanted}}
	for _, offer := range r.GetOffers() {
		where := class(offer.GetModel(), offer.GetNodes(), offer.GetNodeCount())
		switch {
		case offer.GetDemand() != r.GetDemand():
			rows = append(rows, []string{"also", fmt.Sprintf("%s: wanted %s, offered %s", offer.GetDemand(), offer.GetWanted(), offered(offer))})
		case offer.GetDemand() == "nodes":
			rows = append(rows, []string{"offered", offered(offer) + " that could run it: " + few(offer.GetNodes(), int(offer.GetNodeCount()))})
			continue
		default:
			rows = append(rows, []string{"offered", offered(offer)})
		}
		rows = append(rows, []string{"", "  by " + where})
	}
	p.table("  ", rows)
	p.line("%s", joinSet(" ", r.GetRemedy(), "To wait for a node that fits, add --queue-anyway."))
	return p.String()
}

func offered(offer *schedv1.Offer) string {
	var amounts []string
	for _, s := range offer.GetSupplies() {
		amounts = append(amounts, backed(s))
	}
	return cmp.Or(strings.Join(amounts, ", "), "none")
}

// backed gives an amount with its evidence.
func backed(s *schedv1.Supply) string {
	if s.GetKind() == "" {
		return amount(s)
	}
	return fmt.Sprintf("%s (%s)", amount(s), joinSet(": ", s.GetKind(), s.GetSource()))
}

func class(model string, nodes []string, count uint32) string {
	return joinSet(" on ", model, few(nodes, int(count)))
}

func wants(d contract.Demand) string {
	return strings.ReplaceAll(string(d.Bound), "_", " ") + " " + d.Quantity()
}

// Matches shows, for each class that admits a job, every demand beside the supply that meets it.
func Matches(matches []*schedv1.Match) string {
	var p page
	for _, m := range matches {
		var rows [][]string
		for i, d := range schedv1.ToDemands(m.GetDemands()) {
			if i < len(m.GetSupplies()) {
				rows = append(rows, []string{d.Name, wants(d), backed(m.GetSupplies()[i])})
			}
		}
		p.section("admitted by "+class(m.GetModel(), m.GetNodes(), m.GetNodeCount()), []string{"DEMAND", "WANTED", "OFFERED"}, rows)
	}
	return cmp.Or(p.String(), "admitted\n")
}

// Demands lists each alternative's demands in the order of admission, and marks the one that is refused.
func Demands(alternatives [][]contract.Demand, refused string) string {
	var p page
	for i, demands := range alternatives {
		title := "demands"
		if len(alternatives) > 1 {
			title = fmt.Sprintf("demands of alternative %d", i+1)
		}
		rows := rowsOf(demands, func(d contract.Demand) []string { return []string{d.Name, wants(d), d.Origin} })
		if at := slices.IndexFunc(demands, func(d contract.Demand) bool { return d.Name == refused }); at >= 0 {
			rows[at][0] += " (refused)"
		}
		p.section(title, []string{"DEMAND", "WANTED", "BY"}, rows)
	}
	return p.String()
}
