package shim

import (
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/agent/internal/proc"
)

const (
	firstSample  = 50 * time.Millisecond
	samplePeriod = 2 * time.Second
	// A sample walks the task's page tables, so large tasks are sampled less often: it takes
	// at most one part in this many of the time.
	sampleShare = 200
)

// watchMemory keeps the most that the task's processes were seen to hold together. A cgroup's
// own peak would not do: it counts the page cache, and so the whole of a dataset once read.
func watchMemory() *atomic.Uint64 {
	peak := new(atomic.Uint64)
	go func() {
		var cost time.Duration
		for period := firstSample; ; period = min(2*period, samplePeriod) {
			time.Sleep(max(period, cost*sampleShare))
			began := ownCPUTime()
			var sum uint64
			for _, p := range proc.Descendants(os.Getpid()) {
				sum += p.Memory()
			}
			peak.Store(max(peak.Load(), sum))
			cost = ownCPUTime() - began
		}
	}()
	return peak
}

func ownCPUTime() time.Duration {
	_, cpu := usage(unix.RUSAGE_SELF)
	return cpu
}

// reapedUsage is the exact peak of the largest single process, and the CPU time of all. The
// kernel starts the main process's peak at the shim's own size.
func reapedUsage() (largest uint64, cpu time.Duration) { return usage(unix.RUSAGE_CHILDREN) }

func usage(who int) (peak uint64, cpu time.Duration) {
	var u unix.Rusage
	if unix.Getrusage(who, &u) != nil {
		return 0, 0
	}
	return uint64(u.Maxrss) << 10, time.Duration(u.Utime.Nano() + u.Stime.Nano())
}
