package render

import (
	"fmt"
	"time"

	"github.com/sched/sched/scheduler/replay"
)

// Packings lists what each policy gave out.
func Packings(packings []*replay.Packing) string {
	return Table([]string{"POLICY", "ALLOCATED-AT-100%", "WORST-SEED", "BEST-SEED", "ALLOCATED-AT-130%"}, packings, func(p *replay.Packing) []string {
		worst, best := 100.0, 0.0
		for _, seed := range p.Seeds {
			worst, best = min(worst, seed.AllocationAt100), max(best, seed.AllocationAt100)
		}
		return []string{p.Policy, percentage(p.AllocationAt100), percentage(worst), percentage(best), percentage(p.AllocationAt130)}
	})
}

// Queueings lists the waits under each policy, and those of the first by size and by user.
func Queueings(queueings []*replay.Queueing) string {
	var p page
	waits := func(name string, w replay.Waits) []string {
		return []string{name, fmt.Sprint(w.Jobs), seconds(w.MeanWait), seconds(w.P99Wait), seconds(w.MaxWait), fmt.Sprintf("%.2f", w.MeanSlowdown)}
	}
	header := func(first string, more ...string) []string {
		return append([]string{first, "JOBS", "MEAN-WAIT", "P99-WAIT", "MAX-WAIT", "SLOWDOWN"}, more...)
	}
	p.WriteString(Table(header("POLICY", "MULTI-NODE-WAIT", "UTILISATION", "FAIRNESS"), queueings, func(q *replay.Queueing) []string {
		return append(waits(q.Policy, q.Waits), seconds(q.MultinodeMeanWait), percentage(q.Utilisation), fmt.Sprintf("%.2f", q.Fairness))
	}))
	q, group := queueings[0], func(g replay.Group) []string { return waits(g.Name, g.Waits) }
	p.section("By size, under "+q.Policy, header("GPUS"), rowsOf(q.BySize, group))
	if len(q.ByUser) > 1 {
		p.section("By user, under "+q.Policy, header("USER"), rowsOf(q.ByUser, group))
	}
	if q.Preemptions > 0 {
		p.line("")
		p.line("%s under %s", Count(q.Preemptions, "preemption"), q.Policy)
	}
	return p.String()
}

func percentage(value float64) string { return fmt.Sprintf("%.2f%%", value) }
func seconds(value float64) string    { return Duration(time.Duration(value * float64(time.Second))) }
