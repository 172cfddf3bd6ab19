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
	p.table("  ", wantedAndOffered(r))
	p.line("%s", joinSet(" ", r.GetRemedy(), "To wait for a node that fits, add --queue-anyway."))
	return p.String()
}

func wantedAndOffered(r *schedv1.Refusal) [][]string {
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
	return rows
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

func bounded(bound contract.Bound, amount string) string {
	return strings.ReplaceAll(string(bound), "_", " ") + " " + amount
}

// Matches shows, for each class that admits a job, every demand beside the supply that meets it.
func Matches(matches []*schedv1.Match) string {
	var p page
	for _, m := range matches {
		var rows [][]string
		for i, d := range schedv1.ToDemands(m.GetDemands()) {
			if i < len(m.GetSupplies()) {
				rows = append(rows, []string{d.Name, bounded(d.Bound, d.Quantity()), backed(m.GetSupplies()[i])})
			}
		}
		p.section("admitted by "+class(m.GetModel(), m.GetNodes(), m.GetNodeCount()), []string{"DEMAND", "WANTED", "OFFERED"}, rows)
	}
	return cmp.Or(p.String(), "admitted\n")
}

// Demands lists a job's demands in the order of admission, and marks the one
// that is refused. Alternatives share a row wherever they have the same name.
func Demands(alternatives [][]contract.Demand, refused string) string {
	type row struct {
		name             string
		amounts, origins []string
		bound            contract.Bound
	}
	var rows []*row
	for _, demands := range alternatives {
		var taken []*row // demands of one alternative all hold, so they never share a row
		for _, d := range demands {
			at := slices.IndexFunc(rows, func(r *row) bool { return r.name == d.Name && r.bound == d.Bound && !slices.Contains(taken, r) })
			if at < 0 {
				at, rows = len(rows), append(rows, &row{name: d.Name, bound: d.Bound})
			}
			r := rows[at]
			r.amounts, r.origins, taken = appendNew(r.amounts, d.Quantity()), appendNew(r.origins, d.Origin), append(taken, r)
		}
	}
	text := Table([]string{"DEMAND", "WANTED", "BY"}, rows, func(r *row) []string {
		if r.name == refused {
			r.name += " (refused)"
		}
		return []string{r.name, bounded(r.bound, strings.Join(r.amounts, " or ")), Few(r.origins)}
	})
	if len(alternatives) > 1 {
		text += fmt.Sprintf("These are %d alternatives, any one of which would do; --json lists each.\n", len(alternatives))
	}
	return text
}

func appendNew(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
