package agent

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/agent/internal/proc"
	"github.com/sched/sched/internal/archive"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// rig is an agent and its cluster.
type rig struct {
	*cluster
	config Config
	meet   string // a folder that jobs know as $MEET
	stop   func() // ends the agent
	jobs   uint64
}

// openFolder can be entered by any account.
func openFolder(t *testing.T) string {
	dir := t.TempDir()
	must(0, os.Chmod(filepath.Dir(dir), 0o755))
	must(0, os.Chmod(dir, 0o777))
	return dir
}

func idleRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{cluster: newCluster(t), meet: openFolder(t), stop: func() {}}
	r.config = Config{
		Data: filepath.Join(openFolder(t), "data"), Join: r.token, Name: nodeName, Devices: "toy:3",
		Backends: [][]string{{exe, "backend"}}, Shim: []string{exe, "shim"}, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	return r
}

func newRig(t *testing.T, options ...func(*rig)) *rig {
	r := idleRig(t)
	for _, option := range options {
		option(r)
	}
	t.Cleanup(func() {
		r.change(func() { clear(r.assignments); r.deaf, r.away = false, false })
		r.await("the agent to remove every job's files", func() bool { return len(must(os.ReadDir(r.data("work")))) == 0 })
		r.stop()
	})
	r.start()
	return r
}

func (r *rig) data(name string) string { return filepath.Join(r.config.Data, name) }

func (r *rig) start() {
	r.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	ready, ended := make(chan struct{}), make(chan error, 1)
	config := r.config
	config.Ready = func() { close(ready) }
	go func() { ended <- Run(ctx, config) }()
	select {
	case <-ready:
	case err := <-ended:
		r.t.Fatalf("the agent ended: %v", err)
	}
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			r.t.Errorf("the agent ended with: %v", err)
		}
	})
}

// await calls holds with the cluster locked.
func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Millisecond) {
		c.mu.Lock()
		held := holds()
		c.mu.Unlock()
		if held {
			return
		} else if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// awaitGo is a line of shell that returns once the test has called letGo.
const awaitGo = `while [ ! -e "$MEET/go" ]; do sleep 0.01; done; `

func (r *rig) letGo() { must(0, os.WriteFile(filepath.Join(r.meet, "go"), nil, 0o644)) }

func (r *rig) met(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.meet, name))
	return string(text)
}

// hook writes a script that adds to the files of $MEET.
func (r *rig) hook(script string) string {
	path := filepath.Join(r.t.TempDir(), "hook")
	must(0, os.WriteFile(path, []byte("#!/bin/sh\ncd "+r.meet+"\n"+script+"\n"), 0o755))
	return path
}

type job struct {
	*rig
	id uint64
}

type edit = func(*wire.Assignment, *wire.Order, *schedv1.JobSpec)

// assign gives the node a one-node job that runs script, unless the edits say otherwise.
func (r *rig) assign(script string, edits ...edit) job {
	r.jobs++
	spec := &schedv1.JobSpec{Command: []string{"sh", "-c", script}, Env: map[string]string{"MEET": r.meet}}
	order := &wire.Order{Spec: spec, Owner: account.Current().Name, AllowRoot: true, Addresses: []string{"127.0.0.1"}}
	a := &wire.Assignment{Id: &wire.AttemptID{Job: r.jobs, Number: 1, Epoch: 1}, Phase: wire.Phase_PHASE_START, Order: order}
	for _, e := range edits {
		e(a, order, spec)
	}
	must(0, jobspec.Complete(spec))
	r.change(func() { r.assignments[r.jobs] = a })
	return job{r, r.jobs}
}

func withSpec(f func(*schedv1.JobSpec)) edit {
	return func(_ *wire.Assignment, _ *wire.Order, s *schedv1.JobSpec) { f(s) }
}

func withOrder(f func(*wire.Order)) edit {
	return func(_ *wire.Assignment, o *wire.Order, _ *schedv1.JobSpec) { f(o) }
}

func onCards(ids ...string) edit {
	return func(_ *wire.Assignment, o *wire.Order, s *schedv1.JobSpec) {
		o.Devices, s.GpuMilli, s.PerGpu = ids, uint32(len(ids))*1000, true
	}
}

func inGang(nodeRank uint32) edit {
	return func(a *wire.Assignment, o *wire.Order, s *schedv1.JobSpec) {
		a.Phase, o.NodeRank, o.Addresses, s.Nodes = wire.Phase_PHASE_PREPARE, nodeRank, []string{"first", "second"}, 2
	}
}

func (j job) enter(phase wire.Phase) { j.change(func() { j.assignments[j.id].Phase = phase }) }

// report waits for the first report that has some property.
func (j job) report(what string, has func(*wire.Report) bool) (found *wire.Report) {
	j.t.Helper()
	j.await(what, func() bool {
		if i := slices.IndexFunc(j.reports[j.id], has); i >= 0 {
			found = j.reports[j.id][i]
		}
		return found != nil
	})
	return found
}

func (j job) released() *wire.Report {
	j.t.Helper()
	return j.report("the release", (*wire.Report).GetReleased)
}

func (j job) started() {
	j.t.Helper()
	j.report("the start", func(r *wire.Report) bool { return len(r.GetTasks()) > 0 })
}

func (j job) log(rank uint32) string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return string(j.logs[logID{j.id, rank}])
}

func (j job) awaitLog(rank uint32, text string) {
	j.t.Helper()
	j.await("the log to say "+text, func() bool { return bytes.Contains(j.logs[logID{j.id, rank}], []byte(text)) })
}

// succeeds waits for the release, and checks each rank's log.
func (j job) succeeds(logs ...string) *wire.Report {
	j.t.Helper()
	r := j.released()
	if f := firstFailure(r); f != nil || len(r.GetTasks()) == 0 {
		j.t.Fatalf("the job did not succeed: %v", r)
	}
	for i, want := range logs {
		if got := j.log(r.GetTasks()[i].GetRank()); got != want {
			j.t.Errorf("task %d logged %q, want %q", i, got, want)
		}
	}
	return r
}

func (j job) fails(cause schedv1.Cause, words ...string) *wire.Report {
	j.t.Helper()
	r := j.released()
	f := firstFailure(r)
	if f.GetCause() != cause || f.GetNode() != nodeName {
		j.t.Fatalf("want %v on %s, got %v", cause, nodeName, r)
	}
	expectWords(j.t, f.GetMessage(), append(words, nodeName)...)
	return r
}

func firstFailure(r *wire.Report) *schedv1.Failure {
	for _, task := range r.GetTasks() {
		if task.GetFailure() != nil {
			return task.GetFailure()
		}
	}
	return r.GetFailure()
}

func expectWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q does not say %q", text, word)
		}
	}
}

// processes counts those of the rig's jobs.
func (r *rig) processes() (count int) {
	for _, pid := range proc.All() {
		if p, ok := proc.Find(pid); ok && !p.Ended && p.HasVariable("MEET="+r.meet) {
			count++
		}
	}
	return count
}

// store makes a blob that holds one file.
func (r *rig) store(name, content string) *schedv1.Blob {
	source := filepath.Join(r.t.TempDir(), "file")
	must(0, os.WriteFile(source, []byte(content), 0o644))
	var packed bytes.Buffer
	blob := must(link.Measure(func(w io.Writer) error {
		return archive.Pack(io.MultiWriter(w, &packed), []archive.Entry{must(archive.File(source, name))})
	}))
	r.change(func() { r.blobs[blob.GetDigest()] = packed.Bytes() })
	return blob
}

// fileIn reads one file of a blob; "" if it has none.
func (r *rig) fileIn(blob *schedv1.Blob, name string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	folder := r.t.TempDir()
	must(0, archive.Unpack(bytes.NewReader(r.blobs[blob.GetDigest()]), folder))
	content, _ := os.ReadFile(filepath.Join(folder, name))
	return string(content)
}
