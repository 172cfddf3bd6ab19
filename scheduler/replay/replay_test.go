package replay

import (
	"cmp"
	"encoding/csv"
	"encoding/xml"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "in.csv")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func written(write func(io.Writer) error) string {
	var b strings.Builder
	must(0, write(&b))
	return b.String()
}

type plainJob struct {
	submit, lasts, limit, gpus, start int
	nodes                             []int
}

// textbookEASY shares no code with placement. Nodes have 8 cards.
func textbookEASY(jobs []*plainJob, nodes int) {
	var running, queue []*plainJob
	freeAt := func(then int) []int {
		free := slices.Repeat([]int{8}, nodes)
		for _, j := range running {
			for _, n := range j.nodes {
				if j.start+j.limit > then {
					free[n] -= min(j.gpus, 8)
				}
			}
		}
		return free
	}
	fit := func(j *plainJob, free []int) (chosen []int) {
		for n := range free {
			if free[n] >= min(j.gpus, 8) {
				chosen = append(chosen, n)
			}
		}
		slices.SortStableFunc(chosen, func(a, b int) int { return cmp.Compare(free[a], free[b]) })
		if width := (j.gpus + 7) / 8; len(chosen) >= width {
			return chosen[:width]
		}
		return nil
	}
	for now := 0; len(jobs)+len(queue) > 0; now++ {
		before := len(running) + len(jobs)
		running = slices.DeleteFunc(running, func(j *plainJob) bool { return j.start+j.lasts <= now })
		for ; len(jobs) > 0 && jobs[0].submit == now; jobs = jobs[1:] {
			queue = append(queue, jobs[0])
		}
		if len(running)+len(jobs) == before {
			continue // nothing has happened
		}
		var head *plainJob
		shadow := now
		queue = slices.DeleteFunc(queue, func(j *plainJob) bool {
			if j.start, j.nodes = now, fit(j, freeAt(now)); j.nodes == nil {
				if head == nil {
					for head = j; fit(head, freeAt(shadow)) == nil; shadow++ {
					}
				}
				return false
			}
			if running = append(running, j); head != nil && fit(head, freeAt(shadow)) == nil {
				running = running[:len(running)-1]
				return false
			}
			return true
		})
	}
}

func TestEASYIsTheTextbooks(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		var jobs []*plainJob
		trace, want, now := "submit_s,duration_s,gpus,limit_s\n", "job,start_s,nodes\n", 0
		for range 60 {
			now += random.IntN(6)
			j := &plainJob{submit: now, lasts: 1 + random.IntN(30), gpus: 1 << random.IntN(6)}
			j.limit = j.lasts + random.IntN(30)
			jobs, trace = append(jobs, j), trace+fmt.Sprintf("%d,%d,%d,%d\n", j.submit, j.lasts, j.gpus, j.limit)
		}
		textbookEASY(jobs, 5)
		waited := 0
		for i, j := range jobs {
			want, waited = want+fmt.Sprintf("%d,%d,%s\n", i, j.start, strings.Trim(fmt.Sprint(j.nodes), "[]")), waited+j.start-j.submit
		}
		q := must(must(ReadTrace(file(t, trace), 5, 8)).Queue(t.Context(), "easy"))
		if got := written(q.WriteSchedule); got != want || q.MeanWait != float64(waited)/60 {
			t.Fatalf("%s\nthe mean wait is %v, with\n%s\nand not %v, with\n%s", trace, q.MeanWait, got, float64(waited)/60, want)
		}
	}
}

func TestMeasures(t *testing.T) {
	trace := "submit_s,duration_s,gpus,user\n0,1200,8,ada\n0,600,16,bob\n0,60,64,bob\n2400,600,8,ada\n"
	q := must(must(ReadTrace(file(t, trace), 2, 8)).Queue(t.Context(), "fifo"))
	// Bob waits for twice as long as he runs, and Ada not at all.
	got := []float64{q.MeanWait, q.P99Wait, q.MultinodeMeanWait, q.MeanCompletion, q.Utilisation, q.Makespan, q.Fairness, float64(q.Refused)}
	if want := []float64{400, 1200, 1200, 1200, 50, 3000, 0.8, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	wellFormed(t, written(func(w io.Writer) error { return PlotQueueings(w, []*Queueing{q}) }), 2)
}

func wellFormed(t *testing.T, svg string, lines int) {
	var picture struct {
		Lines []struct{} `xml:"g>polyline"`
	}
	if err := xml.Unmarshal([]byte(svg), &picture); err != nil || len(picture.Lines) != lines || strings.Contains(svg, "NaN") {
		t.Errorf("%v, in %s", err, svg)
	}
}

// The placements are held to the two files alone.
func TestPackingOverbooksNothingAndDropsOnlyWhatFitsNowhere(t *testing.T) {
	type node struct {
		cpu, memory int
		model       string
		cards       []int
	}
	type pod struct {
		cpu, memory, cards, milli int
		models                    string
	}
	for seed, policy := range []string{"default", "default", "default", "best-fit", "first-fit"} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		nodes, pods, capacity := map[string]*node{}, map[string]pod{}, 0
		nodeList, podList := "sn,cpu_milli,memory_mib,gpu,model\n", "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n"
		for i := range 40 {
			n := &node{16000 << random.IntN(3), 64 << random.IntN(3), string("ABC"[random.IntN(3)]), slices.Repeat([]int{1000}, 1<<random.IntN(4))}
			nodes[fmt.Sprint("n", i)], capacity = n, capacity+1000*len(n.cards)
			nodeList += fmt.Sprintf("n%d,%d,%d,%d,%s\n", i, n.cpu, n.memory, len(n.cards), n.model)
		}
		for i := range 50 + 100*seed {
			p := pod{1000 * random.IntN(9), random.IntN(40), random.IntN(3), 1000, []string{"", "", "A", "B|C"}[random.IntN(4)]}
			switch p.cards {
			case 0:
				p.milli, p.models = 0, ""
			case 1:
				p.milli = 100 * (1 + random.IntN(10))
			}
			pods[fmt.Sprint("p", i)], podList = p, podList+fmt.Sprintf("p%d,%d,%d,%d,%d,%s\n", i, p.cpu, p.memory, p.cards, p.milli, p.models)
		}
		fits := func(p pod, n *node) bool {
			roomy := slices.DeleteFunc(slices.Clone(n.cards), func(free int) bool { return free < p.milli })
			return n.cpu >= p.cpu && n.memory >= p.memory && len(roomy) >= p.cards && (p.models == "" || strings.Contains(p.models, n.model))
		}
		result := must(must(ReadPods(file(t, nodeList), file(t, podList))).Pack(t.Context(), policy, []int64{7}))
		arrived, allocated, at100 := 0, 0, []float64{}
		for _, row := range must(csv.NewReader(strings.NewReader(written(result.WritePlacements))).ReadAll())[1:] {
			p, n := pods[row[0]], nodes[row[1]]
			for name, other := range nodes {
				if n == nil && fits(p, other) {
					t.Fatalf("%s drops %+v, which fits on %s", policy, p, name)
				}
			}
			if arrived += p.cards * p.milli; n != nil {
				if !fits(p, n) || len(strings.Fields(row[2])) != p.cards {
					t.Fatalf("%s puts %+v on %+v as %v", policy, p, n, row)
				}
				for card := range strings.FieldsSeq(row[2]) {
					n.cards[must(strconv.Atoi(card))] -= p.milli
				}
				if n.cpu, n.memory, allocated = n.cpu-p.cpu, n.memory-p.memory, allocated+p.cards*p.milli; slices.Min(n.cards) < 0 {
					t.Fatalf("%s overbooks %+v with %v", policy, n, row)
				}
			}
			if math.RoundToEven(100*float64(arrived)/float64(capacity)) == 100 {
				at100 = append(at100, 100*float64(allocated)/float64(capacity))
			}
		}
		if math.Abs(float64(arrived)/float64(capacity)-1.3) > 0.02 || len(at100) > 0 && (result.AllocationAt100 < at100[0]-1e-9 || result.AllocationAt100 > slices.Max(at100)+1e-9) {
			t.Errorf("%s: %d of %d arrived, and the figure is %v for %v", policy, arrived, capacity, result.AllocationAt100, at100)
		}
		wellFormed(t, written(func(w io.Writer) error { return PlotPackings(w, []*Packing{result}) }), 1)
	}
}

func TestTracesAsPeopleSaveThem(t *testing.T) {
	for _, trace := range []string{
		"submit_s,duration_s,gpus\n0,1500,8\n1.5,10,1\n",
		"\ufeffSubmit_S;Duration_S;GPUs\r\n0;1500;8\r\n;;\r\n1.5;10;1",
		"Jobs of \"March, 2021\n\ngpus\tnote\t submit s \tduration_s\t\n8.0\t\t0\t1.5e3\t\n1\tx\t1.5\t10\t\n",
		"\"submit_s\", \"duration_s\", \"gpus\"\r\"0\", \"1500\", \"8\"\r1.5, 10, 1\r",
	} {
		w, err := ReadTrace(file(t, trace), 1, 8)
		if err != nil {
			t.Errorf("%q: %v", trace, err)
		} else if got := written(must(w.Queue(t.Context(), "default")).WriteSchedule); got != "job,start_s,nodes\n0,0,0\n1,1500,0\n" {
			t.Errorf("%q gives %q", trace, got)
		}
	}
}

func TestBadTracesAreNamed(t *testing.T) {
	const header = "submit_s,duration_s,gpus\n"
	for trace, words := range map[string]string{
		"":                                    "no header has the columns submit_s, duration_s, gpus",
		"submit_s,seconds,gpus\n0,1,1":        "no header has the columns duration_s;",
		"gpus," + header + "1,0,1,1":          `two columns called "gpus"`,
		header:                                "has no rows",
		"title\n" + header + "\n0,-1,1":       `in.csv:4: duration_s is "-1"`,
		header + "0,NaN,1":                    `duration_s is "NaN"`,
		header + "0,1":                        `gpus is ""`,
		header + "0,1,0.5":                    "must be a whole number",
		header + "0,1,500,1":                  "4 cells",
		header + "0,\"1,1\n":                  "in.csv:2: extraneous or missing",
		"submit_s;duration_s;gpus\n0;1.500;1": "may part thousands",
	} {
		if _, err := ReadTrace(file(t, trace), 1, 8); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v, want %q", trace, err, words)
		}
	}
}

func TestNamesStayTextInASpreadsheet(t *testing.T) {
	w := must(ReadPods(file(t, "sn,cpu_milli,memory_mib,gpu,model\n@n,1,1,1,A\n"), file(t, "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n=1+1,0,0,1,1000\n")))
	if got := written(must(w.Pack(t.Context(), "default", []int64{1})).WritePlacements); got != "pod,node,cards\n'=1+1,'@n,0\n" {
		t.Error(got)
	}
}
