package dispatch

import (
	"time"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	// A node that has missed this many heartbeats gets no new work.
	missedBeats = 3
	// When at least this many nodes, and a third of all, are silent at once, the
	// network is the likelier cause. The grace period is then this many times as long.
	massSilence, massPatience = 3, 5
)

// watch finds nodes that have fallen silent.
type watch struct {
	since     time.Time // this leader has been listening
	checked   time.Time
	nextCheck time.Time
	silent    map[string]bool
}

// check gives the commands that declare nodes lost.
func (d *Dispatcher) check(v *state.View, now time.Time) (commands []*statepb.Command) {
	grace := v.Settings().GetNodeGrace().AsDuration()
	interval := wire.BeatInterval(grace)
	if now.Sub(d.checked) > grace/2 {
		d.since = now // it was this process that stood still
	}
	d.checked, d.nextCheck = now, now.Add(interval/2)
	for name := range d.nodes {
		if v.Node(name) == nil {
			delete(d.nodes, name)
			delete(d.silent, name)
		}
	}

	var suspects []string
	up := 0
	for n := range v.Nodes() {
		c := d.contact(n.GetName())
		if n.GetDown() {
			c.condemned = false
			continue
		}
		if up++; c.condemned || d.silence(c, now) > missedBeats*interval {
			d.silent[n.GetName()] = true
			suspects = append(suspects, n.GetName())
		}
	}
	if len(suspects) >= massSilence && 3*len(suspects) >= up {
		grace *= massPatience
	}
	for _, name := range suspects {
		c := d.nodes[name]
		if c.condemned = c.condemned || d.silence(c, now) > grace && !now.Before(v.NoLossBefore()); c.condemned {
			commands = append(commands, &statepb.Command{Command: &statepb.Command_NodeDown{NodeDown: name}})
		}
	}
	return commands
}

func (d *Dispatcher) silence(c *contact, now time.Time) time.Duration {
	return min(now.Sub(c.heard), now.Sub(d.since))
}
