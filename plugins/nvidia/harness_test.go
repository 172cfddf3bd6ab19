package nvidia_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sched/sched/plugins/nvidia"
	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// The tests speak to the backend as the agent does: it is a child process, and so is each task.
func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "backend":
		sdk.Serve(nvidia.New())
	case "check":
		if err := nvidia.ServeCheck(context.Background(), os.Stdin, os.Stdout); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	default:
		m.Run()
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("\n got %v\nwant %s", err, want)
	}
}

func read(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	check(t, err)
	return data
}

func write(t testing.TB, path string, data []byte) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, data, 0o644))
}

type backend struct {
	*sdk.Process
	t testing.TB
}

func launch(t testing.TB) backend {
	p, err := sdk.Launch(t.Context(), []string{os.Args[0], "backend"}, os.Stderr)
	check(t, err)
	t.Cleanup(p.Close)
	return backend{p, t}
}

func (b backend) discover(req *backendv1.DiscoverRequest) func() *backendv1.Inventory {
	stream, err := b.Discover(b.t.Context(), req)
	check(b.t, err)
	return func() *backendv1.Inventory {
		inventory, err := stream.Recv()
		check(b.t, err)
		return inventory
	}
}

func (b backend) modelled(profile string) *backendv1.Found {
	return b.discover(&backendv1.DiscoverRequest{Node: "n1", Modelled: []*backendv1.Modelled{{Profile: profile, Count: 1}}})().Devices[0]
}

// job is a job file that has been submitted.
type job struct {
	backend
	*backendv1.InspectResponse
	folder, checkpoints string
	spec                *schedv1.JobSpec
	attempts            uint32
}

func (b backend) submit(folder, text string) (*job, error) {
	file, err := jobspec.Parse("job.yaml", []byte(text))
	check(b.t, err)
	response, err := b.Inspect(b.t.Context(), &backendv1.InspectRequest{Spec: file.Spec, Folder: folder, Source: "job.yaml"})
	if err != nil {
		return nil, err
	}
	file.Spec.Plan = response.Plan
	return &job{backend: b, InspectResponse: response, folder: folder, checkpoints: b.t.TempDir(), spec: file.Spec}, nil
}

func (b backend) mustSubmit(folder, text string) *job {
	b.t.Helper()
	j, err := b.submit(folder, text)
	check(b.t, err)
	return j
}

// task is an attempt at one rank, ready to start.
type task struct {
	*job
	*exec.Cmd
	request *backendv1.PrepareRequest
	log     bytes.Buffer
}

func (j *job) prepare(card *backendv1.Found, rank uint32) (*task, error) {
	j.attempts++
	req := &backendv1.PrepareRequest{
		Job: 7, Attempt: j.attempts, Spec: j.spec, Gang: &backendv1.Gang{Rank: rank}, Devices: []*backendv1.Found{card},
		Folder: j.t.TempDir(), Scratch: j.t.TempDir(), Checkpoints: j.checkpoints,
	}
	for _, s := range j.Send {
		write(j.t, filepath.Join(req.Folder, s.Name), read(j.t, s.Source))
	}
	_, err := j.Inspect(j.t.Context(), &backendv1.InspectRequest{Spec: j.spec, Folder: req.Folder, OnNode: true})
	check(j.t, err)
	prepared, err := j.Prepare(j.t.Context(), req)
	if err != nil {
		return nil, err
	}
	k := &task{job: j, request: req, Cmd: exec.CommandContext(j.t.Context(), prepared.Command[0], prepared.Command[1:]...)}
	k.Dir, k.Env, k.Stdout, k.Stderr = req.Folder, os.Environ(), &k.log, &k.log
	for name, value := range prepared.Env {
		k.Env = append(k.Env, name+"="+value)
	}
	return k, nil
}

func (j *job) mustPrepare(card *backendv1.Found, rank uint32) *task {
	j.t.Helper()
	k, err := j.prepare(card, rank)
	check(j.t, err)
	return k
}

// collect takes the report of a task that has ended, and fetches whatever outputs it left.
func (k *task) collect() *backendv1.CollectResponse {
	report, err := k.Collect(k.t.Context(), &backendv1.CollectRequest{Scratch: k.request.Scratch, ExitCode: int32(k.ProcessState.ExitCode())})
	check(k.t, err)
	for _, o := range k.Fetch {
		if data, err := os.ReadFile(filepath.Join(k.Dir, o.Name)); err == nil {
			write(k.t, filepath.Join(k.folder, o.Target), data)
		}
	}
	return report
}

func (k *task) succeed() *backendv1.CollectResponse {
	k.t.Helper()
	if err := k.Run(); err != nil {
		k.t.Fatalf("%v\n%s", err, &k.log)
	}
	return k.collect()
}

func (k *task) fail(want string) {
	k.t.Helper()
	err := k.Run()
	if report := k.collect(); err == nil || !strings.Contains(report.Failure, want) {
		k.t.Errorf("%v\n got %s\nwant %s", err, report.Failure, want)
	}
}

func (k *task) peakBytes() int64 { return k.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10 }

func amount(supplies []*schedv1.Supply, name string) uint64 {
	for _, s := range supplies {
		if s.Name == name {
			return s.Amount
		}
	}
	return 0
}
