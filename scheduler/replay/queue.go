package replay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sched/sched/scheduler/internal/place"
)

// Placement counts in nanoseconds of a signed word, and keeps its upper half for runs without end.
var endOfTime = time.Unix(0, 1<<62).Add(-2 * maxDuration)

// fate is what came of one job.
type fate struct {
	*job
	refused    bool
	start, end time.Time // of its first run, and of its last
	since      time.Time // of its latest run
	nodes      []string  // of its first run
	ran        time.Duration
}

// wait is all the time between its submission and its end for which it did not run.
func (f *fate) wait() time.Duration { return f.end.Sub(f.Submitted) - f.ran }

// span is a time for which cards were held.
type span struct {
	from, to time.Time
	milli    int64
}

// Queue submits each job at its time, and lets it run for as long as it did.
func (w *Workload) Queue(ctx context.Context, policy string) (*Queueing, error) {
	rules, err := place.PolicyNamed(policy)
	if err != nil {
		return nil, err
	}
	fates := make([]*fate, len(w.jobs))
	for i := range fates {
		fates[i] = &fate{job: new(w.jobs[i])}
		fates[i].ID = uint64(i + 1)
	}
	coming := slices.SortedStableFunc(slices.Values(fates), func(a, b *fate) int { return a.Submitted.Compare(b.Submitted) })
	q := &Queueing{Policy: policy, fates: fates, capacity: w.capacity(), first: coming[0].Submitted, last: coming[len(coming)-1].Submitted}
	r := place.NewRehearsal(w.cluster(rules, func(i int) string { return w.nodes[i].Name }), q.first)
	r.Started = func(j *place.Job, p place.Placement) {
		f := fates[j.ID-1]
		if f.since = r.Now; f.nodes == nil {
			f.start = r.Now
			for _, share := range p.Shares {
				f.nodes = append(f.nodes, share.Node)
			}
		}
	}
	r.Ended = func(j *place.Job, p place.Placement, again bool) {
		f := fates[j.ID-1]
		f.end, f.ran = r.Now, f.ran+r.Now.Sub(f.since)
		q.spans = append(q.spans, span{f.since, r.Now, int64(len(p.Shares)*j.Shape.Cards) * j.Shape.CardMilli})
		if again {
			q.Preemptions++
		}
	}
	for ctx.Err() == nil {
		at, due := r.Next()
		if len(coming) > 0 && (!due || coming[0].Submitted.Before(at)) {
			at = coming[0].Submitted
		} else if !due {
			return q, q.sumUp()
		}
		if at.After(endOfTime) {
			return nil, errors.New("the replay runs past the year 2114; start the trace at 0, or give it more nodes")
		}
		for r.Advance(at); len(coming) > 0 && !coming[0].Submitted.After(at); coming = coming[1:] {
			f := coming[0]
			if f.refused = r.Refuse(f.Queue, f.Shape) != nil; !f.refused {
				f.Typical = r.TypicalRun()
				r.Submit(&f.Job, f.lasts, place.Element{})
				r.Learn(f.Shape, 1)
			}
		}
		r.Decide()
	}
	return nil, ctx.Err()
}

// WriteSchedule writes when and where each job first started, as CSV. Nodes of a trace go by their numbers.
func (q *Queueing) WriteSchedule(w io.Writer) error {
	return writeTable(w, []string{"job", "start_s", "nodes"}, len(q.fates), func(i int) []string {
		f := q.fates[i]
		if f.refused {
			return []string{f.name, "", ""}
		}
		nodes := slices.Clone(f.nodes)
		for at, name := range nodes {
			if n, err := strconv.Atoi(name); err == nil && name == numbered(n) {
				nodes[at] = cmp.Or(strings.TrimLeft(name, "0"), "0")
			}
		}
		return []string{f.name, strconv.FormatFloat(float64(f.start.UnixMilli())/1000, 'f', -1, 64), strings.Join(nodes, " ")}
	})
}
