package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/internal/derive"
	"github.com/sched/sched/protocol/schedv1"
)

// Doubt warns of the nodes that admit a job, and lack something that it prefers.
func Doubt(r *schedv1.Refusal) string {
	if r == nil {
		return ""
	}
	var p page
	p.line("warning: %s: the job may fail on some nodes that admit it", r.GetDemand())
	p.table("  ", wantedAndOffered(r))
	p.line("%s", joinSet(" ", r.GetRemedy(), "Nodes that match, if there are any, are preferred."))
	return p.String()
}

// Inspection shows what a file holds, and where it runs.
func Inspection(f *derive.File, needs derive.Needs) string {
	var p page
	p.code("", f)
	without := 0
	for _, member := range f.Contents {
		if len(member.Code) > 0 {
			p.code("  ", member)
		} else {
			without++
		}
	}
	if without > 0 {
		p.line("  %s of host code alone", Count(without, "file"))
	}
	if len(needs.Alternatives) == 0 {
		p.line("It demands nothing.")
	} else if len(needs.Preferred) == 0 {
		p.alternatives("runs on", needs.Alternatives)
	} else {
		p.alternatives("runs, at least in part, on", needs.Alternatives)
		p.alternatives("runs in full on", needs.Preferred)
	}
	return p.String()
}

func (p *page) code(indent string, f *derive.File) {
	p.line("%s%s: %s", indent, f.Binary.GetName(), strings.Join(f.Summaries, ", "))
	var rows [][]string
	for _, c := range f.Code {
		if kind := joinSet(" ", c.GetKind(), c.GetVersion()); len(rows) == 0 || rows[len(rows)-1][0] != kind {
			rows = append(rows, []string{kind, c.GetTarget()})
		} else {
			rows[len(rows)-1][1] += " " + c.GetTarget()
		}
	}
	p.table(indent+"  ", rows)
}

// alternatives states once what all have in common, and merges neighbours that differ in one amount.
func (p *page) alternatives(title string, alternatives []*schedv1.Alternative) {
	word := func(d *schedv1.Demand) string {
		demand := schedv1.ToDemands([]*schedv1.Demand{d})[0]
		return d.GetName() + " " + strings.TrimPrefix(bounded(demand.Bound, demand.Quantity()), "exactly ")
	}
	lists := make([][]string, len(alternatives))
	for i, a := range alternatives {
		for _, d := range a.GetDemands() {
			lists[i] = append(lists[i], word(d))
		}
	}
	var rows [][]string
	var common []string
	for _, demand := range lists[0] {
		if !slices.ContainsFunc(lists, func(list []string) bool { return !slices.Contains(list, demand) }) {
			common, rows = append(common, demand), append(rows, []string{demand})
		}
	}
	lead, previous := "and either", ""
	for i, list := range lists {
		if list = slices.DeleteFunc(list, func(demand string) bool { return slices.Contains(common, demand) }); len(list) == 0 {
			list = []string{"anything else"}
		}
		name, amount, _ := strings.Cut(list[0], " ")
		rest := strings.Join(list[1:], " and ")
		if key := fmt.Sprint(alternatives[i].GetRank(), name, rest); key == previous {
			rows[len(rows)-1][0] += ", " + amount
		} else if len(lists) > 1 {
			if rest != "" {
				rest = "with " + rest
			}
			rows, lead, previous = append(rows, []string{lead + " " + list[0], rest}), "or", key
		}
	}
	if len(rows) == len(common)+1 { // all merged, so no "or" follows
		rows[len(common)][0] = strings.TrimPrefix(rows[len(common)][0], "and either ")
	}
	for i, row := range rows {
		if rows[i] = []string{joinSet(" ", row...)}; i == 0 {
			rows[i][0] = strings.TrimPrefix(rows[i][0], "and ")
		}
	}
	p.section(title, nil, rows)
}
