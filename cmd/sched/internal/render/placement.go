package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sched/sched/protocol/schedv1"
)

// Why words an explanation.
func Why(x *schedv1.Explanation, now time.Time) string {
	var p page
	if x.GetCause() == "not_waiting" {
		p.line("%s", joinSet(": ", fmt.Sprintf("job %d does not wait; its state is %s", x.GetId(), Word(x.GetState())), x.GetReason()))
		return p.String()
	}
	p.line("job %d waits: %s", x.GetId(), x.GetReason())
	if len(x.GetFalls()) > 0 || x.GetFittingNodes() > 0 {
		rows := rowsOf(x.GetFalls(), func(f *schedv1.Fall) []string {
			return []string{fmt.Sprint(f.GetNodeCount()), f.GetText(), few(f.GetNodes(), int(f.GetNodeCount()))}
		})
		rows = append(rows, []string{fmt.Sprint(x.GetFittingNodes()), fmt.Sprintf("could take it now; it needs %d", x.GetNeededNodes()), ""})
		p.section("Of "+Count(x.GetNodes(), "node"), nil, rows)
	}
	var free, ahead, reserved string
	if x.GetFreeGpuMilli() > 0 {
		free = cardCount(x.GetFreeGpuMilli()) + " that it could use"
		if x.GetScattered() {
			free += ", which would be enough if they were not scattered"
		}
	}
	if x.GetJobsAhead() > 0 {
		ahead = fmt.Sprintf("%d: job %s", x.GetJobsAhead(), few(strings.Fields(strings.Trim(fmt.Sprint(x.GetFirstAhead()), "[]")), int(x.GetJobsAhead())))
	} else if x.GetNodes() > 0 {
		ahead = "none"
	}
	if x.GetReserved() {
		reserved = "yes: jobs behind it cannot take the room for which it waits"
	}
	start := "cannot tell: " + x.GetOutlook()
	if at := x.GetExpectedStart(); at != nil {
		start = fmt.Sprintf("%s (in %s), %s", Time(at), Duration(at.AsTime().Sub(now).Round(time.Second)), x.GetOutlook())
	}
	p.line("")
	p.facts("free cards", free, "jobs ahead", ahead, "reservation", reserved, "expected start", start)
	return p.String()
}

func cardCount(milli uint64) string { return strconv.FormatFloat(float64(milli)/1000, 'f', -1, 64) }

// Queues lists queues, one on each line.
func Queues(queues []*schedv1.Queue) string {
	limit := func(milli *uint64) string {
		if milli == nil {
			return "-"
		}
		return cardCount(*milli)
	}
	header := []string{"NAME", "PRIORITY", "GPUS", "QUOTA", "LIMIT", "USER-LIMIT", "RUNNING", "WAITING", "MIN-RUN", "RULES"}
	return Table(header, queues, func(q *schedv1.Queue) []string {
		var rules []string
		if q.GetPreempt() {
			rules = append(rules, "preempts")
		}
		if q.GetMaxTime() != nil {
			rules = append(rules, "time up to "+Duration(q.GetMaxTime().AsDuration()))
		}
		if q.MaxPriority != nil {
			rules = append(rules, fmt.Sprint("priority up to ", q.GetMaxPriority()))
		}
		if len(q.GetUsers()) > 0 {
			rules = append(rules, "for "+Few(q.GetUsers()))
		}
		return []string{
			q.GetName(), fmt.Sprint(q.GetPriority()), cardCount(q.GetUsedMilli()), cardCount(q.GetQuotaMilli()), limit(q.LimitMilli), limit(q.UserLimitMilli),
			fmt.Sprint(q.GetRunning()), fmt.Sprint(q.GetWaiting()), Duration(q.GetMinRun().AsDuration()), cmp.Or(strings.Join(rules, "; "), "-"),
		}
	})
}

// Maintenance lists windows, one on each line.
func Maintenance(windows []*schedv1.Maintenance) string {
	return Table([]string{"NAME", "FROM", "UNTIL", "NODES"}, windows, func(m *schedv1.Maintenance) []string {
		return []string{m.GetName(), Time(m.GetFrom()), Time(m.GetUntil()), Few(m.GetNodes())}
	})
}

// Usage lists card time, with its sum if there are several rows.
func Usage(usage []*schedv1.Usage) string {
	total := &schedv1.Usage{User: "(all)", Queue: "(all)"}
	for _, u := range usage {
		total.GpuHours += u.GetGpuHours()
	}
	if len(usage) > 1 {
		usage = append(slices.Clip(usage), total)
	}
	return Table([]string{"USER", "QUEUE", "GPU-HOURS"}, usage, func(u *schedv1.Usage) []string {
		return []string{u.GetUser(), u.GetQueue(), fmt.Sprintf("%.2f", u.GetGpuHours())}
	})
}

// Labels lists a node's labels by key.
func Labels(n *schedv1.Node) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(n.GetLabels())) {
		pairs = append(pairs, key+"="+n.GetLabels()[key])
	}
	return strings.Join(pairs, " ")
}
