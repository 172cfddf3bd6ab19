package place

import (
	"slices"
	"time"
)

const (
	// A job without a limit does not start on a node whose maintenance is nearer than this.
	maintenanceNotice = 24 * time.Hour
	// A reservation looks past the ends of at most this many windows.
	maxOpenings = 8
)

// Maintenance keeps nodes empty for a time.
type Maintenance struct {
	Name        string
	Nodes       []string // in order
	From, Until time.Time
}

// SetMaintenance replaces all the windows.
func (c *Cluster) SetMaintenance(windows []*Maintenance) {
	c.windows = slices.SortedStableFunc(slices.Values(windows), func(a, b *Maintenance) int { return a.From.Compare(b.From) })
	for _, n := range c.nodes {
		n.windows = c.windowsOn(n.Name)
	}
}

func (c *Cluster) windowsOn(node string) (windows []*Maintenance) {
	for _, m := range c.windows {
		if _, has := slices.BinarySearch(m.Nodes, node); has {
			windows = append(windows, m)
		}
	}
	return windows
}

// closedTo finds a window that the job would run into if it started then.
func (n *Node) closedTo(j *Job, start instant) *Maintenance {
	for _, m := range n.windows {
		end := j.endFrom(start)
		if end == never {
			end = start + int64(maintenanceNotice)
		}
		if start < m.Until.UnixNano() && end > m.From.UnixNano() {
			return m
		}
	}
	return nil
}

// openings lists now, and the next ends of windows.
func (p *pass) openings() []instant {
	times := []instant{p.now}
	for _, m := range p.windows {
		if m.Until.After(p.Now) {
			times = append(times, m.Until.UnixNano())
		}
	}
	slices.Sort(times)
	if times = slices.Compact(times); len(times) > maxOpenings {
		return append(times[:maxOpenings-1], times[len(times)-1])
	}
	return times
}

// clearForMaintenance stops what still runs in a window that has begun.
func (p *pass) clearForMaintenance() {
	for _, m := range p.windows {
		if m.From.After(p.Now) {
			p.revisit(m.From.UnixNano())
			return
		} else if !m.Until.After(p.Now) {
			continue
		}
		p.revisit(m.Until.UnixNano())
		var victims []*run
		for _, name := range m.Nodes {
			if n := p.byName[name]; n != nil {
				for _, b := range n.bookings {
					if !b.run.stopping {
						victims = append(victims, b.run)
						p.condemn(b.run)
					}
				}
			}
		}
		if len(victims) > 0 {
			p.out.Evictions = append(p.out.Evictions, Eviction{Victims: idsOf(victims), Maintenance: m})
		}
	}
}
