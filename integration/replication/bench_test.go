package replication

import (
	"slices"
	"testing"
	"time"

	"github.com/sched/sched/integration/internal/rig"
)

// benchmarkStalls reports the longest submit during each disturbance, beside those of a second without one.
func benchmarkStalls(b *testing.B, disturb func(*rig.Cluster, *submitters)) {
	c := rig.Start(b, 3, 1)
	counter, submitters := startCounter(c.Shell), startSubmitters(c)
	var calm, stalls []time.Duration
	for b.Loop() {
		submitters.durations()
		time.Sleep(time.Second)
		submitters.awaitMore()
		calm = append(calm, submitters.durations()...)
		disturb(c, submitters)
		submitters.awaitMore()
		stalls = append(stalls, slices.Max(submitters.durations()))
	}
	submitters.finish()
	counter.finish()
	b.ReportMetric(0, "ns/op")
	for name, times := range map[string][]time.Duration{"calm": calm, "stall": stalls} {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-median-ms")
		b.ReportMetric(times[len(times)-1].Seconds()*1000, name+"-max-ms")
	}
}

func BenchmarkKilledLeader(b *testing.B) {
	benchmarkStalls(b, func(c *rig.Cluster, s *submitters) {
		leader := c.Leader()
		leader.Kill()
		s.awaitMore()
		leader.Start()
	})
}

func BenchmarkRollingRestart(b *testing.B) {
	benchmarkStalls(b, func(c *rig.Cluster, _ *submitters) {
		for _, server := range c.Servers {
			server.Stop()
			server.Start()
		}
	})
}
