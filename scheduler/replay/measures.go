package replay

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A shorter job counts as this long in a slowdown, so that the shortest do not swamp it.
const leastRun = 10 * time.Minute

// Queueing is how long a policy let jobs wait. Times are in seconds.
type Queueing struct {
	Policy string `json:"policy"`
	Waits
	MultinodeMeanWait float64 `json:"multinode_mean_wait_s"`
	// Utilisation is the percentage of the cards that was held, between the first and the last submission.
	Utilisation float64 `json:"utilisation_pct"`
	Makespan    float64 `json:"makespan_s"`
	// Fairness is Jain's index of the mean slowdowns of users, or of sizes if there is one user. 1 is even.
	Fairness    float64 `json:"fairness"`
	Preemptions int     `json:"preemptions"`
	// Refused jobs could never run on the cluster, and count for nothing else.
	Refused int     `json:"refused"`
	BySize  []Group `json:"by_size"`
	ByUser  []Group `json:"by_user"`

	fates       []*fate
	spans       []span
	capacity    int64
	first, last time.Time // submissions
}

// Waits sums up some jobs.
type Waits struct {
	Jobs           int     `json:"jobs"`
	MeanWait       float64 `json:"mean_wait_s"`
	P99Wait        float64 `json:"p99_wait_s"`
	MaxWait        float64 `json:"max_wait_s"`
	MeanCompletion float64 `json:"mean_jct_s"`
	MeanSlowdown   float64 `json:"mean_slowdown"`
}

// Group is the jobs of one user, or of one number of cards.
type Group struct {
	Name string `json:"name"`
	Waits
}

func sortedWaits(fates []*fate) []float64 {
	waits := make([]float64, len(fates))
	for i, f := range fates {
		waits[i] = f.wait().Seconds()
	}
	slices.Sort(waits)
	return waits
}

// percentile goes by nearest rank.
func percentile(sorted []float64, percent int) float64 {
	return sorted[max((len(sorted)*percent+99)/100, 1)-1]
}

func waitsOf(fates []*fate) Waits {
	if len(fates) == 0 {
		return Waits{}
	}
	var wait, completion, slowdown float64
	for _, f := range fates {
		wait, completion = wait+f.wait().Seconds(), completion+(f.wait()+f.ran).Seconds()
		slowdown += 1 + f.wait().Seconds()/max(f.ran, leastRun).Seconds()
	}
	n, sorted := float64(len(fates)), sortedWaits(fates)
	return Waits{len(fates), wait / n, percentile(sorted, 99), percentile(sorted, 100), completion / n, slowdown / n}
}

func groupBy[K cmp.Ordered](fates []*fate, keyOf func(*fate) K) (groups []Group) {
	members := map[K][]*fate{}
	for _, f := range fates {
		members[keyOf(f)] = append(members[keyOf(f)], f)
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		groups = append(groups, Group{fmt.Sprint(key), waitsOf(members[key])})
	}
	return groups
}

func jain(groups []Group) float64 {
	var sum, squares float64
	for _, g := range groups {
		sum, squares = sum+g.MeanSlowdown, squares+g.MeanSlowdown*g.MeanSlowdown
	}
	return sum * sum / (float64(len(groups)) * squares)
}

func (q *Queueing) accepted() []*fate {
	return slices.DeleteFunc(slices.Clone(q.fates), func(f *fate) bool { return f.refused })
}

func (q *Queueing) sumUp() error {
	fates := q.accepted()
	if q.Refused = len(q.fates) - len(fates); len(fates) == 0 {
		return errors.New("none of the jobs could ever run on these nodes")
	}
	end := q.first
	for _, f := range fates {
		if f.nodes == nil {
			return fmt.Errorf("job %s never started", f.name)
		} else if f.end.After(end) {
			end = f.end
		}
	}
	if q.last.Equal(q.first) {
		q.last = end
	}
	q.Waits, q.Makespan, q.Utilisation = waitsOf(fates), end.Sub(q.first).Seconds(), q.utilisation(1)[0]
	q.BySize = groupBy(fates, func(f *fate) float64 { return float64(f.milli()) / 1000 })
	q.ByUser = groupBy(fates, func(f *fate) string { return f.Shape.Owner })
	if q.Fairness = jain(q.ByUser); len(q.ByUser) == 1 {
		q.Fairness = jain(q.BySize)
	}
	q.MultinodeMeanWait = waitsOf(slices.DeleteFunc(fates, func(f *fate) bool { return f.Shape.MinNodes == 1 })).MeanWait
	return nil
}

// utilisation gives the percentage of the cards that was held in each of so many equal periods.
func (q *Queueing) utilisation(periods int) []float64 {
	held, length := make([]float64, periods), q.last.Sub(q.first).Seconds()/float64(periods)
	if length == 0 || q.capacity == 0 {
		return held
	}
	for _, s := range q.spans {
		from, to := s.from.Sub(q.first).Seconds()/length, s.to.Sub(q.first).Seconds()/length
		for at := int(from); at < periods && float64(at) < to; at++ {
			held[at] += (min(to, float64(at+1)) - max(from, float64(at))) * 100 * float64(s.milli) / float64(q.capacity)
		}
	}
	return held
}
