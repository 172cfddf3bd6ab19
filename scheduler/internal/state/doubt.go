package state

import (
	"slices"
	"strings"

	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/place"
)

// How many nodes an offer names.
const doubtedNodes = 4

// Doubt names the classes of card that admit a job and meet none of its preferred alternatives, or returns nil.
func (v *View) Doubt(owner string, spec *schedv1.JobSpec) (doubt *schedv1.Refusal) {
	if len(spec.GetPreferred()) == 0 {
		return nil
	}
	defer v.consult()()
	shape := place.ShapeOf(owner, spec)
	var preferred [][]contract.Demand
	for _, p := range shape.Preferred {
		preferred = append(preferred, p.Demands)
	}
	for _, m := range v.cluster.Matches(shape) {
		// A class's members are alike, so its first node speaks for all.
		for _, d := range v.cluster.Node(m.GetNodes()[0]).Devices {
			_, admitted := contract.AdmitAny(shape.Alternatives, d.Supplies)
			lack, met := contract.AdmitAny(preferred, d.Supplies)
			if met || !admitted || !isOfModel(d, m.GetModel()) {
				continue
			}
			if doubt == nil {
				doubt = &schedv1.Refusal{Demand: lack.Wanted.Name, Wanted: lack.Wants(), Origin: lack.Wanted.Origin, Remedy: lack.Wanted.Remedy}
			}
			addOffer(doubt, &schedv1.Offer{
				Model: m.GetModel(), Nodes: m.GetNodes(), NodeCount: m.GetNodeCount(),
				Demand: lack.Wanted.Name, Wanted: lack.Wants(), Supplies: schedv1.FromSupplies(lack.Offered),
			})
			break
		}
	}
	return doubt
}

// addOffer merges classes that differ only in what does not matter here.
func addOffer(doubt *schedv1.Refusal, offer *schedv1.Offer) {
	sameAmount := func(a, b *schedv1.Supply) bool { return a.GetAmount() == b.GetAmount() }
	for _, o := range doubt.GetOffers() {
		if o.GetModel() == offer.GetModel() && o.GetDemand() == offer.GetDemand() && slices.EqualFunc(o.GetSupplies(), offer.GetSupplies(), sameAmount) {
			before := len(o.GetNodes()) + len(offer.GetNodes())
			names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.GetNodes(), offer.GetNodes()))))
			o.NodeCount += offer.GetNodeCount() - uint32(before-len(names))
			o.Nodes = names[:min(len(names), doubtedNodes)]
			return
		}
	}
	doubt.Offers = append(doubt.Offers, offer)
}

func isOfModel(d place.Device, label string) bool {
	return label == d.Class.Model || d.Class.Modelled && strings.TrimSuffix(label, " (modelled)") == d.Class.Model
}
