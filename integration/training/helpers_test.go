package training

import (
	"bytes"
	"context"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func TestMain(m *testing.M) {
	// Most of these tests wait, for a grace period or a time limit. The command line still decides.
	_ = flag.Set("test.parallel", "4")
	os.Exit(rig.Main(m))
}

// How long a node that a test kills stays silent before it is lost. A loaded host must not lose any other.
const nodeGrace = "10s"

// start runs the test in parallel, on a server and agents of its own.
func start(t *testing.T, agents int, agentFlags ...string) *rig.Cluster {
	t.Parallel()
	return rig.Start(t, 1, agents, agentFlags...)
}

// startLosing is start for a test that loses a node.
func startLosing(t *testing.T, agents int, agentFlags ...string) *rig.Cluster {
	c := start(t, 0)
	c.Run("cluster", "settings", "--node-grace", nodeGrace)
	for range agents {
		c.AddAgent(agentFlags...)
	}
	return c
}

// cutPower ends an agent and all that it runs, with no last word.
func cutPower(d *rig.Daemon) {
	d.Kill()
	d.KillTasks()
}

// sh ends a command line with a script. In it, "await FILE" waits for a file in the cluster's
// folder, which is $MEET wherever the job runs.
func sh(c *rig.Cluster, script string, args ...string) []string {
	const await = `await() { until [ -e "$MEET/$1" ]; do sleep 0.05; done; }; `
	return append(args, "--allow-modelled", "--env", "MEET="+c.Dir, "--", "sh", "-c", await+script)
}

func submit(c *rig.Cluster, script string, flags ...string) string {
	c.T.Helper()
	return c.Submit(sh(c, script, flags...)...)
}

// run runs a script as a job, which must end with the code.
func run(c *rig.Cluster, code int, script string, flags ...string) rig.Result {
	c.T.Helper()
	return c.Exits(code, append([]string{"run"}, sh(c, script, flags...)...)...)
}

func touch(c *rig.Cluster, name string) { rig.Write(c.T, filepath.Join(c.Dir, name), "") }

func exists(c *rig.Cluster, name string) bool {
	_, err := os.Lstat(filepath.Join(c.Dir, name))
	return err == nil
}

func read(c *rig.Cluster, name string) string {
	c.T.Helper()
	text, err := os.ReadFile(filepath.Join(c.Dir, name))
	rig.Must(c.T, err)
	return string(text)
}

// job adds to the rig's what these tests read.
type job struct {
	rig.Job
	Attempts []struct {
		Nodes   []string
		Failure struct{ Cause, Message string }
	}
	Checkpoint *struct{ Blob struct{ Digest string } }
}

func status(c *rig.Cluster, id string) job {
	c.T.Helper()
	return rig.JSON[job](c.Shell, "status", id)
}

// causes says what ended each attempt, between spaces.
func (j job) causes() string {
	var causes []string
	for _, a := range j.Attempts {
		causes = append(causes, a.Failure.Cause)
	}
	return strings.TrimSpace(strings.Join(causes, " "))
}

func nodeOf(c *rig.Cluster, id string, rank int) *rig.Daemon {
	c.T.Helper()
	return c.Named(status(c, id).Tasks[rank].Node)
}

// awaitCheckpoint waits until the servers hold the file, with a content that the test accepts.
func awaitCheckpoint(c *rig.Cluster, id, name string, accepts func(content string) bool) {
	c.T.Helper()
	rig.Eventually(c.T, "the servers hold "+name, func() bool {
		name := filepath.Join("saved", name)
		return c.Try("fetch", id, "--checkpoint", "-o", "saved").Code == 0 && exists(c, name) && accepts(read(c, name))
	})
}

var pidWord = regexp.MustCompile(`\bpid (\d+)`)

// pids finds each "pid N" in a log.
func pids(log string) (found []int) {
	for _, match := range pidWord.FindAllStringSubmatch(log, -1) {
		pid, _ := strconv.Atoi(match[1])
		found = append(found, pid)
	}
	return found
}

// background starts sched, and gives a function that waits for its end.
func background(c *rig.Cluster, args ...string) (process *os.Process, wait func() rig.Result) {
	ctx, cancel := context.WithTimeout(c.T.Context(), rig.Patience)
	c.T.Cleanup(cancel)
	var stdout, stderr bytes.Buffer
	cmd := c.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	rig.Must(c.T, cmd.Start())
	return cmd.Process, func() rig.Result {
		_ = cmd.Wait() // the result has the code
		return rig.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}

func copyExample(c *rig.Cluster, name string) {
	rig.Must(c.T, os.CopyFS(c.Dir, os.DirFS(filepath.Join(rig.Root(), "examples", name))))
}

func needRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root, to run jobs as other accounts")
	}
}
