package process

import (
	"bufio"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// torchGang is two nodes on loopback that run the DDP example with nothing
// but the backend's variables.
type torchGang struct {
	t     *testing.T
	tasks []*exec.Cmd
	lines *bufio.Scanner // of all tasks
	log   []string
}

func startTorch(t *testing.T, folder, program string, args ...string) *torchGang {
	torchrun, err := exec.LookPath("torchrun")
	if err != nil && os.Getenv("SCHED_REQUIRE_TOOLS") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("needs PyTorch's torchrun on PATH")
	}
	script, err := filepath.Abs("../../examples/ddp/train.py")
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	port := number(listener.Addr().(*net.TCPAddr).Port)
	listener.Close()
	output, input, err := os.Pipe()
	must(t, err)
	defer input.Close()
	must(t, output.SetReadDeadline(time.Now().Add(3*time.Minute)))
	ctx, stop := context.WithCancel(t.Context())
	g := &torchGang{t: t, lines: bufio.NewScanner(output)}
	t.Cleanup(func() {
		stop()
		g.wait()
		output.Close()
	})
	for rank := range uint32(2) {
		req := secondNode(0, append([]string{filepath.Join(filepath.Dir(torchrun), program), script}, args...)...)
		req.Gang.Rank, req.Gang.NodeRank, req.Gang.Port, req.Gang.Addresses = rank, rank, port, []string{"127.0.0.1", "127.0.0.1"}
		req.Threads = 1
		prepared := prepare(t, req)
		task := exec.CommandContext(ctx, prepared.Command[0], prepared.Command[1:]...)
		task.Cancel = func() error { return task.Process.Signal(syscall.SIGINT) } // which torchrun passes on
		task.WaitDelay = time.Minute
		task.Dir, task.Stdout, task.Stderr = folder, input, input
		task.Env = []string{"HOME=" + folder, "USER=test", "SCHED_CHECKPOINT_DIR=" + folder, "CUDA_VISIBLE_DEVICES="}
		for name, value := range prepared.Env {
			task.Env = append(task.Env, name+"="+value)
		}
		must(t, task.Start())
		g.tasks = append(g.tasks, task)
	}
	return g
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await reads on to a line with the prefix, and returns the rest of it.
func (g *torchGang) await(prefix string) string {
	g.t.Helper()
	for g.lines.Scan() {
		g.log = append(g.log, g.lines.Text())
		if rest, found := strings.CutPrefix(g.lines.Text(), prefix); found {
			return rest
		}
	}
	g.t.Fatalf("no line starts with %q (%v):\n%s", prefix, g.lines.Err(), strings.Join(g.log, "\n"))
	return ""
}

func (g *torchGang) wait() (codes []int) {
	for _, task := range g.tasks {
		_ = task.Wait() // the exit code says it all
		codes = append(codes, task.ProcessState.ExitCode())
	}
	return codes
}

func TestTorchrunPassesSignalsOnAndPlainPythonResumes(t *testing.T) {
	folder := t.TempDir()
	g := startTorch(t, folder, "torchrun", "--steps=100000", "--save-every=100000", "--pause=0.05")
	g.await("step 1 ")
	// Only the second node is signalled, and the first must hear of it.
	must(t, g.tasks[1].Process.Signal(syscall.SIGUSR1))
	g.await("saved step ")
	must(t, g.tasks[0].Process.Signal(syscall.SIGTERM))
	step := g.await("stopped after step ")
	g.wait()

	g = startTorch(t, folder, "python", "--steps="+step+"0")
	if resumed := g.await("resumed after step "); resumed != step {
		t.Errorf("stopped after step %s, but resumed after %s", step, resumed)
	}
	if first, second := g.await("weights sha256 "), g.await("weights sha256 "); first != second {
		t.Errorf("the ranks ended with the weights %s and %s", first, second)
	}
	if codes := g.wait(); !slices.Equal(codes, []int{0, 0}) {
		t.Errorf("the exit codes are %v", codes)
	}
}
