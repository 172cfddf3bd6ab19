package replay

import (
	"math"
	"os"
	"path/filepath"
	"testing"
)

// traces names a folder with alibaba/ and itp/, as docs/replay.md describes them.
func traces(t *testing.T, parts ...string) string {
	folder := os.Getenv("SCHED_TRACES")
	if folder == "" {
		t.Skip("needs the public traces, in the folder that SCHED_TRACES names")
	}
	return filepath.Join(append([]string{folder}, parts...)...)
}

// BestFit and FGD are the figures of Weng et al. The bound is that of a linear program with full foresight.
func TestPackingAgainstThePublishedPolicies(t *testing.T) {
	seeds, closed := []int64{42, 43, 44, 45, 46, 47, 48, 49, 50, 51}, 0.0
	for _, published := range []struct {
		workload            string
		bestFit, fgd, bound float64
	}{
		{"default", 92.86, 95.23, 96.90}, {"multigpu30", 94.57, 96.36, 97.71}, {"multigpu50", 95.62, 97.09, 98.36},
		{"gpushare60", 89.06, 91.25, 93.36}, {"gpushare100", 84.62, 86.64, 89.16}, {"gpuspec10", 93.10, 94.66, 96.90},
		{"gpuspec33", 80.39, 87.84, 96.49}, {"cpu100", 93.26, 95.21, 96.90},
	} {
		w := must(ReadPods(traces(t, "alibaba", "nodes.csv"), traces(t, "alibaba", "pods_"+published.workload+".csv")))
		bestFit, ours := must(w.Pack(t.Context(), "best-fit", seeds)).AllocationAt100, must(w.Pack(t.Context(), "default", seeds)).AllocationAt100
		part := (ours - published.fgd) / (published.bound - published.fgd)
		t.Logf("%s: best-fit %.2f, default %.2f, which closes %.1f%%", published.workload, bestFit, ours, 100*part)
		if closed += part / 8; math.Abs(bestFit-published.bestFit) > 0.2 || part <= 0 {
			t.Errorf("published: %+v", published)
		}
	}
	if t.Logf("on average %.1f%%", 100*closed); closed < 0.4 {
		t.Error("that is less than 40%")
	}
}

// EASY's mean waits come from a simulator that shares no code with this one.
func TestQueueingAgainstEASY(t *testing.T) {
	average := 0.0
	for _, trace := range []struct {
		name     string
		nodes    int
		easyWait float64
	}{{"cluster02", 16, 25412}, {"cluster03", 24, 114373}, {"cluster04", 80, 3580}} {
		w := must(ReadTrace(traces(t, "itp", trace.name+".csv"), trace.nodes, 8))
		easy, ours := must(w.Queue(t.Context(), "easy")), must(w.Queue(t.Context(), "default"))
		mean, p99, multinode := ours.MeanWait/easy.MeanWait, ours.P99Wait/easy.P99Wait, ours.MultinodeMeanWait/easy.MultinodeMeanWait
		t.Logf("%s: mean %.0f s (%.2f), p99 %.0f s (%.2f), multi-node %.0f s (%.2f), longest %.0f s (%.2f)",
			trace.name, ours.MeanWait, mean, ours.P99Wait, p99, ours.MultinodeMeanWait, multinode, ours.MaxWait, ours.MaxWait/easy.MaxWait)
		if average += mean / 3; math.Round(easy.MeanWait) != trace.easyWait || mean > 0.7 || p99 > 1.15 || multinode > 1.05 {
			t.Errorf("under EASY: %+v", easy.Waits)
		}
	}
	if average > 0.5 {
		t.Errorf("the mean wait is %.2f of EASY's on average", average)
	}
}
