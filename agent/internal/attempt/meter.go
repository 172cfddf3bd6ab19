package attempt

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	firstReading  = 100 * time.Millisecond
	readingPeriod = 5 * time.Second
	wholeCard     = 1000
)

// cardUse adds up the readings of one task's cards.
type cardUse struct {
	readings   int
	busy, span float64 // in percent times seconds, and in seconds; both summed over the cards
	peakMemory *uint64 // of any one card
}

// meterCards reads a rank's cards until finish is called, which gives the evidence. A shared card
// is left alone, since its figures would be those of other jobs too.
func (a *Attempt) meterCards(rank uint32) (finish func() []*schedv1.Supply) {
	var own cards
	if a.spec.GetGpuMilli() >= wholeCard {
		own, _ = a.node.Offer().cards(a.order.GetDevices()) // none if one has gone or is faulty
	}
	if len(own) == 0 {
		return func() []*schedv1.Supply { return nil }
	}
	own = a.cardsOf(rank, own)
	ctx, cancel := context.WithCancel(a.wanted)
	result := make(chan cardUse, 1)
	go func() { result <- a.readCards(ctx, own) }()
	return func() []*schedv1.Supply {
		cancel()
		return (<-result).evidence(own, a.node.Name)
	}
}

func (a *Attempt) readCards(ctx context.Context, own cards) (use cardUse) {
	requests := map[string]*backendv1.MeasureRequest{}
	for _, card := range own {
		device := card.GetDevice()
		requests[device.GetBackend()] = &backendv1.MeasureRequest{Devices: append(requests[device.GetBackend()].GetDevices(), device.GetId())}
	}
	for period := firstReading; len(requests) > 0; period = min(2*period, readingPeriod) {
		select {
		case <-time.After(period):
		case <-ctx.Done():
			return use
		}
		for backend, request := range requests {
			switch answer, err := a.node.Backends.Measure(ctx, backend, request); {
			case err != nil: // the next reading may do better
			case len(answer.GetUses()) == 0:
				delete(requests, backend)
			default:
				use.add(answer.GetUses(), period)
			}
		}
	}
	return use
}

func (u *cardUse) add(reading []*backendv1.DeviceUse, period time.Duration) {
	u.readings++
	for _, card := range reading {
		if card.BusyPercent != nil {
			u.busy += float64(min(card.GetBusyPercent(), 100)) * period.Seconds()
			u.span += period.Seconds()
		}
		if card.MemoryBytes != nil && (u.peakMemory == nil || card.GetMemoryBytes() > *u.peakMemory) {
			u.peakMemory = card.MemoryBytes
		}
	}
}

func (u cardUse) evidence(own cards, node string) []*schedv1.Supply {
	evidence := contract.Evidence{Kind: contract.Measured, Source: fmt.Sprintf("the task's cards on %s (readings: %d)", node, u.readings)}
	if slices.ContainsFunc(own, func(card *backendv1.Found) bool { return card.GetDevice().GetModelled() }) {
		evidence.Kind = contract.Modelled
	}
	var supplies []contract.Supply
	if u.span > 0 {
		mean := uint64(math.Round(u.busy / u.span))
		supplies = append(supplies, contract.Supply{Name: "card-busy-percent", Amount: mean, Text: fmt.Sprint(mean, "%"), Evidence: evidence, Noisy: true})
	}
	if peak := u.peakMemory; peak != nil {
		supplies = append(supplies, contract.Supply{Name: "peak-card-memory-bytes", Amount: *peak, Text: jobspec.FormatBytes(*peak), Evidence: evidence, Noisy: true})
	}
	return schedv1.FromSupplies(supplies)
}
