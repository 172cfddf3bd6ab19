package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sched/sched/scheduler/internal/place"
)

const (
	// Jobs arrive until they demand this percentage of the cards.
	overload    = 130
	maxArrivals = 2_000_000
)

// Packing is how much of a cluster's cards a policy gave out, in percent, as the mean over its seeds.
type Packing struct {
	Policy          string       `json:"policy"`
	AllocationAt100 float64      `json:"allocation_at_100"`
	AllocationAt130 float64      `json:"allocation_at_130"`
	Seeds           []SeedResult `json:"seeds"`
	// Allocation is by the percentage that has arrived, from 0 to 130.
	Allocation []float64 `json:"allocation"`

	arrivals []arrival // with the first seed
}

// SeedResult is the outcome of one order of arrival.
type SeedResult struct {
	Seed            int64   `json:"seed"`
	AllocationAt100 float64 `json:"allocation_at_100"`
	AllocationAt130 float64 `json:"allocation_at_130"`
	Pods            int     `json:"pods"`
	Dropped         int     `json:"dropped"`
}

type arrival struct {
	job    *job
	shares []place.Share
}

// Pack lets the jobs arrive in a random order, and never leave, by the protocol of Weng et al.,
// "Beware of Fragmentation" (USENIX ATC 2023). Queues and times play no part.
func (w *Workload) Pack(ctx context.Context, policy string, seeds []int64) (*Packing, error) {
	rules, err := place.PolicyNamed(policy)
	switch {
	case err != nil:
		return nil, err
	case len(seeds) == 0:
		return nil, errors.New("there is no seed")
	case w.capacity() == 0:
		return nil, errors.New("no node has a card")
	case !slices.ContainsFunc(w.jobs, func(j job) bool { return j.milli() > 0 }):
		return nil, errors.New("no job asks for a card")
	}
	p := &Packing{Policy: policy, Seeds: make([]SeedResult, len(seeds)), Allocation: make([]float64, overload+1)}
	curves := make([][]float64, len(seeds))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, seed := range seeds {
		own := w.withOwnShapes()
		group.Go(func() error {
			arrivals, err := own.pack(ctx, rules, rand.New(rand.NewSource(seed)))
			if curves[i] = allocationCurve(arrivals, w.capacity()); i == 0 {
				p.arrivals = arrivals
			}
			p.Seeds[i] = SeedResult{Seed: seed, AllocationAt100: curves[i][100], AllocationAt130: curves[i][overload], Pods: len(arrivals)}
			for _, a := range arrivals {
				if a.shares == nil {
					p.Seeds[i].Dropped++
				}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, curve := range curves {
		for at, allocation := range curve {
			p.Allocation[at] += allocation / float64(len(seeds))
		}
	}
	p.AllocationAt100, p.AllocationAt130 = p.Allocation[100], p.Allocation[overload]
	return p, nil
}

// withOwnShapes gives a copy that can be replayed beside others, since placement keeps notes in a shape.
func (w *Workload) withOwnShapes() *Workload {
	own, twins := &Workload{nodes: w.nodes, jobs: slices.Clone(w.jobs[max(len(w.jobs)-maxPods, 0):])}, map[*place.Shape]*place.Shape{}
	for i, j := range own.jobs {
		if twins[j.Shape] == nil {
			twins[j.Shape] = new(*j.Shape)
			twins[j.Shape].MaxNodes = j.Shape.MinNodes
		}
		own.jobs[i].Shape = twins[j.Shape]
	}
	return own
}

// draw gives the jobs in their order of arrival. Each use of random is part of the protocol.
func (w *Workload) draw(random *rand.Rand) ([]arrival, error) {
	random.Int()
	order, total, most := make([]int32, len(w.jobs)), int64(0), w.capacity()*overload/100
	for i := range w.jobs {
		order[i], total = int32(i), total+w.jobs[i].milli()
	}
	random.Shuffle(len(order), func(a, b int) { order[a], order[b] = order[b], order[a] })
	topUp := total <= most
	for total > most {
		at := random.Intn(len(order))
		total -= w.jobs[order[at]].milli()
		order = slices.Delete(order, at, at+1)
	}
	for topUp {
		drawn := random.Intn(len(w.jobs))
		if total+w.jobs[drawn].Shape.CardMilli > most {
			break
		} else if len(order) == maxArrivals {
			return nil, fmt.Errorf("more than %d such jobs would have to arrive to fill the cluster", maxArrivals)
		}
		order, total = append(order, int32(drawn)), total+w.jobs[drawn].milli()
	}
	arrivals := make([]arrival, len(order))
	for i, index := range order {
		arrivals[i].job = &w.jobs[index]
	}
	return arrivals, nil
}

func (w *Workload) pack(ctx context.Context, policy place.Policy, random *rand.Rand) ([]arrival, error) {
	arrivals, err := w.draw(random)
	if err != nil {
		return nil, err
	}
	// Placement breaks ties by name, and the protocol by rank.
	ranks := random.Perm(len(w.nodes))
	c := w.cluster(policy, func(i int) string { return numbered(ranks[i]) })
	names, now := map[string]string{}, time.Unix(0, 0)
	for i, n := range w.nodes {
		names[numbered(ranks[i])] = n.Name
	}
	once := slices.Values([]place.Element{{}})
	for i := 0; i < len(arrivals) && ctx.Err() == nil; i++ {
		j := &place.Job{ID: uint64(i + 1), Shape: arrivals[i].job.Shape, Submitted: now, Elements: once}
		for _, placed := range c.Plan(place.Round{Now: now, Fresh: []*place.Job{j}, Limit: math.MaxInt}).Placements {
			c.Start(j, 0, now, placed.Shares)
			for _, share := range placed.Shares {
				arrivals[i].shares = append(arrivals[i].shares, place.Share{Node: names[share.Node], Devices: share.Devices})
			}
		}
		c.Learn(j.Shape, 1)
	}
	return arrivals, ctx.Err()
}

// allocationCurve gives, for each whole percentage, the mean allocation after the arrivals that brought the
// demand to about that. Where there was none, the allocation stays as it was.
func allocationCurve(arrivals []arrival, capacity int64) []float64 {
	var sums, counts, lasts [overload + 1]float64
	var arrived, allocated int64
	for _, a := range arrivals {
		if arrived += a.job.milli(); a.shares != nil {
			allocated += a.job.milli()
		}
		if at := int(math.RoundToEven(100 * float64(arrived) / float64(capacity))); at <= overload {
			lasts[at] = 100 * float64(allocated) / float64(capacity)
			sums[at], counts[at] = sums[at]+lasts[at], counts[at]+1
		}
	}
	curve, last := make([]float64, overload+1), 0.0
	for at := range curve {
		if curve[at] = last; counts[at] > 0 {
			curve[at], last = sums[at]/counts[at], lasts[at]
		}
	}
	return curve
}

// WritePlacements writes every arrival of the first seed in order, as CSV.
func (p *Packing) WritePlacements(w io.Writer) error {
	return writeTable(w, []string{"pod", "node", "cards"}, len(p.arrivals), func(i int) []string {
		var nodes, cards []string
		for _, share := range p.arrivals[i].shares {
			nodes, cards = append(nodes, share.Node), append(cards, share.Devices...)
		}
		return []string{p.arrivals[i].job.name, strings.Join(nodes, " "), strings.Join(cards, " ")}
	})
}
