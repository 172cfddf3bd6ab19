package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/protocol/schedv1"
)

// Subject names what a record is about.
func Subject(r *schedv1.EvidenceRecord) string { return cmp.Or(Few(r.GetDevices()), "the host") }

// Records shows each record in full.
func Records(records []*schedv1.EvidenceRecord) string {
	var p page
	for i, r := range records {
		if i > 0 {
			p.line("")
		}
		title := fmt.Sprintf("Record %d of %s: %s of %s", r.GetNumber(), r.GetNode(), Word(r.GetKind()), Subject(r))
		if job := r.GetJob(); job != nil {
			title = fmt.Sprintf("Job %s, attempt %d, on %s", ID(&schedv1.Job{Id: job.GetId(), ArrayIndex: job.ArrayIndex}), r.GetAttempt(),
				joinSet(": ", r.GetNode(), Few(r.GetDevices())))
		}
		p.line("%s", title)
		var outcome, confirmed, void string
		if r.GetOutcome() != 0 && r.GetKind() != schedv1.RecordKind_RECORD_KIND_FAULT {
			outcome = Word(r.GetOutcome())
		}
		if r.GetConfirmations() > 0 {
			confirmed = fmt.Sprintf("%s, last at %s", Count(r.GetConfirmations(), "time"), Time(r.GetConfirmedAt()))
		}
		if r.GetVoid() {
			void = "what it is about has changed since"
		}
		p.facts("time", Time(r.GetTime()), "because", oneLine(r.GetReason()), "outcome", outcome, "confirmed", confirmed, "void", void)
		supplies := slices.Clone(r.GetSupplies())
		if len(r.GetChecks()) > 0 {
			p.table("  ", append([][]string{{"CHECK", "OUTCOME", "DETAIL"}}, rowsOf(r.GetChecks(), func(c *schedv1.Check) []string {
				supplies = append(supplies, c.GetSupplies()...)
				return []string{c.GetName(), Word(c.GetOutcome()), oneLine(c.GetDetail())}
			})...))
		}
		if len(supplies) > 0 {
			p.table("  ", append([][]string{supplyHeader}, rowsOf(supplies, supplyRow)...))
		}
	}
	return p.String()
}

// oneLine is for text that may quote a script's output.
func oneLine(text string) string { return strings.ReplaceAll(text, "\n", " / ") }

func ailment(d *schedv1.Device) string {
	if d.GetAilment() == 0 {
		return ""
	}
	return Word(d.GetAilment())
}
