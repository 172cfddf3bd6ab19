// Package replication tests clusters of several servers, each in its own process on loopback.
package replication

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantMembers(t testing.TB, s rig.Shell, names ...string) {
	t.Helper()
	var voters []string
	for _, m := range s.Members() {
		wantEqual(t, "the vote of "+m.Name, m.Voter, true)
		voters = append(voters, m.Name)
	}
	wantEqual(t, "the members", fmt.Sprint(voters), fmt.Sprint(names))
}

// keepsake runs a job that has a bundle, a log and an output, and returns a check that a cluster still has all of it.
func keepsake(t testing.TB, s rig.Shell) (check func(rig.Shell)) {
	t.Helper()
	s.Dir = t.TempDir()
	rig.Write(t, filepath.Join(s.Dir, "in.txt"), s.Dir)
	rig.Write(t, filepath.Join(s.Dir, "job.yaml"), "command: tee out.txt < in.txt\nfiles: [in.txt]\noutputs: [out.txt]\n")
	id := s.Submit("job.yaml")
	s.Run("wait", id)
	return func(later rig.Shell) {
		t.Helper()
		later.Dir = t.TempDir()
		wantEqual(t, "the job's state", later.Status(id).State, "succeeded")
		wantEqual(t, "the job's log", later.Run("logs", id), s.Dir)
		later.Run("fetch", id, "-o", later.Dir)
		output, err := os.ReadFile(filepath.Join(later.Dir, "out.txt"))
		rig.Must(t, err)
		wantEqual(t, "the job's output", string(output), s.Dir)
	}
}

// counter is a sched run whose job prints 1, 2, 3… until it is told to end.
type counter struct {
	rig.Shell
	output, progress string // files
	wait             func() error
}

func startCounter(s rig.Shell) *counter {
	s.T.Helper()
	s.Dir = s.T.TempDir()
	c := &counter{Shell: s, output: filepath.Join(s.Dir, "output"), progress: filepath.Join(s.Dir, "progress")}
	ctx, cancel := context.WithTimeout(s.T.Context(), 2*rig.Patience)
	s.T.Cleanup(cancel)
	cmd := s.Command(ctx, "run", "--name", "counter", "--cpus", "0.1", "--", "sh", "-c",
		`until [ -e stop ]; do echo $((i += 1)); sleep 0.02; done; echo $i > last; exit 7`)
	stdout, err := os.Create(c.output)
	rig.Must(s.T, err)
	defer stdout.Close()
	stderr, err := os.Create(c.progress)
	rig.Must(s.T, err)
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	rig.Must(s.T, cmd.Start())
	c.wait = cmd.Wait
	c.awaitMore()
	return c
}

func read(path string) string {
	text, _ := os.ReadFile(path) // empty until it is written
	return string(text)
}

func (c *counter) awaitMore() {
	c.T.Helper()
	before := len(read(c.output))
	rig.Eventually(c.T, "the counter goes on", func() bool { return len(read(c.output)) > before })
}

// end has the job exit, which needs no server, and returns its last number.
func (c *counter) end() (last int) {
	c.T.Helper()
	rig.Write(c.T, filepath.Join(c.Dir, "stop"), "")
	rig.Eventually(c.T, "the counter ends", func() bool {
		_, err := fmt.Sscanln(read(filepath.Join(c.Dir, "last")), &last)
		return err == nil
	})
	return last
}

// finish checks that the job went on undisturbed, and that run and the stored log have each number once.
func (c *counter) finish() {
	c.T.Helper()
	id, want := c.outcome()
	wantEqual(c.T, "what run printed", read(c.output), want)
	wantEqual(c.T, "the stored log", c.Run("logs", id)+"\n", want)
}

// outcome checks that there was one job with one attempt, and that run gave its exit code. It returns what the job printed.
func (c *counter) outcome() (id, printed string) {
	c.T.Helper()
	var want strings.Builder
	for i := range c.end() {
		fmt.Fprintln(&want, i+1)
	}
	if err := c.wait(); fmt.Sprint(err) != "exit status 7" {
		c.T.Fatalf("run ended with %v:\n%s", err, read(c.progress))
	}
	counters := 0
	for _, job := range rig.JSON[[]namedJob](c.Shell, "jobs", "--all") {
		if job.Name == "counter" {
			counters++
			wantEqual(c.T, "the counter's attempt", job.Attempt, 1)
			id = fmt.Sprint(job.ID)
		}
	}
	wantEqual(c.T, "the number of counters", counters, 1)
	return id, want.String()
}

type namedJob struct {
	rig.Job
	Name string
}

// editJSON changes a stored file of a stopped daemon.
func editJSON(t testing.TB, path string, change func(map[string]any)) {
	t.Helper()
	var fields map[string]any
	rig.Must(t, json.Unmarshal([]byte(read(path)), &fields))
	change(fields)
	text, err := json.Marshal(fields)
	rig.Must(t, err)
	rig.Write(t, path, string(text))
}
