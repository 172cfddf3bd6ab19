// Package schedv1 holds the messages of the scheduler's API, and converts
// those that have a twin in package contract.
package schedv1

import "github.com/sched/sched/protocol/contract"

// FromDemands converts demands to messages.
func FromDemands(demands []contract.Demand) []*Demand {
	out := make([]*Demand, len(demands))
	for i, d := range demands {
		out[i] = &Demand{
			Name: d.Name, Kind: string(d.Kind), Bound: string(d.Bound), Amount: d.Amount,
			Text: d.Text, Origin: d.Origin, Remedy: d.Remedy, Evidence: string(d.Evidence),
		}
	}
	return out
}

// ToDemands converts messages to demands.
func ToDemands(demands []*Demand) []contract.Demand {
	out := make([]contract.Demand, len(demands))
	for i, d := range demands {
		out[i] = contract.Demand{
			Name: d.GetName(), Kind: contract.Kind(d.GetKind()), Bound: contract.Bound(d.GetBound()), Amount: d.GetAmount(),
			Text: d.GetText(), Origin: d.GetOrigin(), Remedy: d.GetRemedy(), Evidence: contract.EvidenceKind(d.GetEvidence()),
		}
	}
	return out
}

// FromSupplies converts supplies to messages.
func FromSupplies(supplies []contract.Supply) []*Supply {
	out := make([]*Supply, len(supplies))
	for i, s := range supplies {
		out[i] = &Supply{
			Name: s.Name, Amount: s.Amount, Text: s.Text,
			Kind: string(s.Evidence.Kind), Source: s.Evidence.Source, Noisy: s.Noisy,
		}
	}
	return out
}

// ToSupplies converts messages to supplies.
func ToSupplies(supplies []*Supply) []contract.Supply {
	out := make([]contract.Supply, len(supplies))
	for i, s := range supplies {
		out[i] = contract.Supply{
			Name: s.GetName(), Amount: s.GetAmount(), Text: s.GetText(), Noisy: s.GetNoisy(),
			Evidence: contract.Evidence{Kind: contract.EvidenceKind(s.GetKind()), Source: s.GetSource()},
		}
	}
	return out
}
