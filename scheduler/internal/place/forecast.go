package place

import (
	"slices"
	"time"
)

// A forecast copies at most this many nodes, runs and waiting elements, and plays this many rounds.
const (
	maxForecastSize   = 20_000
	maxForecastRounds = 4000
)

// Outlook says what came of a forecast.
type Outlook int

// The outlooks.
const (
	TooFar    Outlook = iota // there is too much to play through
	Foreseen                 // the job starts
	OpenEnded                // it does not, while runs without a limit go on
)

// Forecast plays the queue forward on a copy of the cluster, as if every run took its whole time limit and no
// more jobs came. It copies now; the function that it returns may be called beside later changes.
func (c *Cluster) Forecast(j *Job, r Round) func() (time.Time, Outlook) {
	rehearsal := c.rehearse(r)
	return func() (start time.Time, outlook Outlook) {
		if rehearsal == nil {
			return start, TooFar
		}
		rehearsal.Started = func(started *Job, _ Placement) {
			if started.ID == j.ID {
				start, outlook = rehearsal.Now, Foreseen
			}
		}
		for round, at := 0, r.Now; round < maxForecastRounds; round++ {
			rehearsal.Advance(at)
			if rehearsal.Decide(); outlook == Foreseen {
				return start, outlook
			}
			var due bool
			if at, due = rehearsal.Next(); !due {
				return start, OpenEnded
			}
		}
		if first, any := rehearsal.ends.Min(); any && first.leaves == never {
			return start, OpenEnded
		}
		return start, TooFar
	}
}

// rehearse copies the cluster, or returns nil if it is too large.
func (c *Cluster) rehearse(round Round) *Rehearsal {
	room := maxForecastSize - len(c.nodes) - len(c.runs)
	elements := map[*Job][]Element{}
	for j := range c.allWaiting() {
		j.Elements(func(e Element) bool {
			elements[j], room = append(elements[j], e), room-1
			return room >= 0
		})
		if room < 0 {
			return nil
		}
	}
	r := NewRehearsal(NewCluster(c.policy), round.Now)
	r.Recall(c.History()())
	r.SetMaintenance(c.windows)
	for name, q := range c.queues {
		r.SetQueue(name, q.Queue)
	}
	for _, n := range c.nodes {
		r.SetNode(&Node{
			Name: n.Name, Ready: n.Ready && !round.Silent[n.Name], Class: n.Class, Supplies: n.Supplies,
			Labels: n.Labels, Devices: n.Devices, CPUMilli: n.CPUMilli, Memory: n.Memory,
		})
	}
	partOf := func(j *Job) *part {
		if r.parts[j.ID] == nil {
			twin, shape, lasts := *j, *j.Shape, j.Limit+j.Grace
			if twin.Shape, twin.line = &shape, nil; j.Limit == 0 {
				lasts = Forever
			}
			r.Submit(&twin, lasts, elements[j]...)
		}
		return r.parts[j.ID]
	}
	for j := range elements {
		p := partOf(j)
		p.claims = c.claims[j]
		r.requeue(p)
	}
	for id, run := range c.runs {
		r.start(partOf(run.job), Placement{id, slices.Clone(run.shares)}, time.Unix(0, run.start), run.end)
		if run.stopping {
			r.stop(id, time.Unix(0, run.end).Add(-run.job.Grace))
		}
	}
	return r
}
