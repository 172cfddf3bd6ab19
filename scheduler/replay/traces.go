package replay

import (
	"fmt"
	"strings"
	"time"

	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/scheduler/internal/place"
)

const (
	maxPods         = 100_000
	maxCardsPerNode = 64
	maxCPUMilli     = 1 << 32
	maxMemoryMiB    = 1 << 32
	maxDuration     = 366 * 24 * time.Hour
	// Submissions may be Unix times.
	maxSubmitSeconds = 4e9
)

// ReadPods reads a list of nodes and one of pods, in the form of Alibaba's cluster-trace-gpu-v2023.
func ReadPods(nodesPath, podsPath string) (*Workload, error) {
	w, classes, names := &Workload{}, place.Classes{}, map[string]bool{}
	err := readTable(nodesPath, []string{"sn", "cpu_milli", "memory_mib", "gpu", "model"}, maxNodes, func(r *row) {
		name := r.name("sn")
		if names[name] {
			r.failf("there are two nodes called %.40q", name)
		}
		names[name] = true
		w.nodes = append(w.nodes, plainNode(classes, name, strings.ToUpper(r.text("model")), int(r.whole("gpu", maxCardsPerNode)),
			r.whole("cpu_milli", maxCPUMilli), r.whole("memory_mib", maxMemoryMiB)<<20))
	})
	if err != nil {
		return nil, err
	}
	shapes := map[[5]string]*place.Shape{}
	return w, readTable(podsPath, []string{"name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"}, maxPods, func(r *row) {
		key := [...]string{r.text("cpu_milli"), r.text("memory_mib"), r.text("num_gpu"), r.text("gpu_milli"), r.text("gpu_spec")}
		if shapes[key] == nil {
			shapes[key] = podShape(r)
		}
		w.jobs = append(w.jobs, job{name: r.name("name"), Job: place.Job{Shape: shapes[key]}})
	})
}

func podShape(r *row) *place.Shape {
	s := &place.Shape{
		MinNodes: 1, MaxNodes: 1, Mixed: true, Cards: int(r.whole("num_gpu", maxCardsPerNode)), CardMilli: r.whole("gpu_milli", place.WholeCard),
		CPUMilli: r.whole("cpu_milli", maxCPUMilli), Memory: r.whole("memory_mib", maxMemoryMiB) << 20,
	}
	if (s.Cards == 0) != (s.CardMilli == 0) || s.Cards > 1 && s.CardMilli < place.WholeCard {
		r.failf("num_gpu is %d and gpu_milli %d, but a pod takes no card, a share of one, or whole cards", s.Cards, s.CardMilli)
	}
	if models := r.text("gpu_spec"); models != "" && s.Cards > 0 {
		var err error
		if s.Selection, err = jobspec.ParseSelection([]string{"model=" + strings.ReplaceAll(models, "|", ",")}, nil); err != nil {
			r.failf("gpu_spec is %.40q, and must be models between bars, such as T4|V100", models)
		}
	}
	return s
}

// ReadTrace reads a list of jobs, for so many like nodes with so many cards each.
func ReadTrace(path string, nodes, cards int) (*Workload, error) {
	if err := checkNodeCount(nodes); err != nil {
		return nil, err
	} else if cards < 1 || cards > maxCardsPerNode {
		return nil, fmt.Errorf("a node has 1 to %d cards, not %d", maxCardsPerNode, cards)
	}
	w, like := &Workload{}, plainNode(place.Classes{}, "", "card", cards, 0, 0)
	for i := range nodes {
		like.Name = numbered(i)
		w.nodes = append(w.nodes, like)
	}
	type shapeKey struct {
		user string
		gpus int
	}
	shapes := map[shapeKey]*place.Shape{}
	return w, readTable(path, []string{"submit_s", "duration_s", "gpus"}, maxJobs, func(r *row) {
		key := shapeKey{r.text("user"), int(r.whole("gpus", maxNodes*maxCardsPerNode))}
		if shapes[key] == nil {
			width := max((key.gpus+cards-1)/cards, 1)
			shapes[key] = &place.Shape{Owner: key.user, MinNodes: width, MaxNodes: width, Cards: min(key.gpus, cards), CardMilli: place.WholeCard}
		}
		j := job{name: fmt.Sprint(len(w.jobs)), lasts: r.seconds("duration_s", maxDuration.Seconds())}
		j.Shape, j.Submitted, j.Limit = shapes[key], time.Unix(0, int64(r.seconds("submit_s", maxSubmitSeconds))), roundedLimit(j.lasts)
		if r.text("limit_s") != "" {
			if j.Limit = r.seconds("limit_s", maxDuration.Seconds()); j.Limit > 0 {
				j.lasts = min(j.lasts, j.Limit)
			}
		}
		w.jobs = append(w.jobs, j)
	})
}

func (r *row) seconds(column string, most float64) time.Duration {
	return time.Duration(r.number(column, most)*1000+0.5) * time.Millisecond
}

// roundedLimit is the time limit that a user would give for such a run.
func roundedLimit(lasts time.Duration) time.Duration {
	for _, hours := range []time.Duration{1, 4, 12, 24, 72, 168, 504} {
		if lasts <= hours*time.Hour {
			return hours * time.Hour
		}
	}
	const week = 168 * time.Hour
	return (lasts + week - 1) / week * week
}
