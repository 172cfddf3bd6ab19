package shim

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sched/sched/agent/internal/account"
	"github.com/sched/sched/agent/internal/proc"
)

const patience = time.Minute

var exe, _ = os.Executable()
var self = []string{exe, "shim"}

// The test binary also plays the shim, an agent and the programs of tasks.
func TestMain(m *testing.M) {
	switch append(os.Args, "")[1] {
	case "shim":
		os.Exit(Main(os.Args[2:]))
	case "agent":
		playAgent(os.Args[2], os.Args[3])
	case "trainer":
		playTrainer()
	case "hold":
		playHold(os.Args[2])
	default:
		m.Run()
	}
}

// playAgent starts a task from as untidy a process as can be, and is killed.
func playAgent(folder, script string) {
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGTSTP, syscall.SIGTTOU)
	_, _ = syscall.Dup(1)
	_ = syscall.Dup3(1, 99, 0)
	if _, err := Start(self, folder+"/task", shell(folder, script), nil); err != nil {
		panic(err)
	}
	_ = syscall.Kill(0, syscall.SIGKILL)
}

// playTrainer has a worker that must still be there some time into the checkpoint.
func playTrainer() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1)
	pid, _ := syscall.ForkExec("/bin/sh", []string{"sh", "-c", "exec sleep 600"}, &syscall.ProcAttr{Env: os.Environ()})
	worker, _ := proc.Find(pid)
	fmt.Println("ready")
	sig := <-signals
	time.Sleep(4 * settle)
	fmt.Printf("saved on %v, worker alive: %t, more signals: %d\n", sig, worker.Alive(), len(signals))
}

// playHold keeps some MiB until it is killed.
func playHold(mib string) {
	n, _ := strconv.Atoi(mib)
	memory := make([]byte, n<<20)
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	fmt.Println("holding")
	time.Sleep(time.Hour)
	runtime.KeepAlive(memory)
}

func shell(folder, script string) Spec {
	return Spec{
		Command: []string{"sh", "-c", script},
		Env:     []string{"PATH=" + os.Getenv("PATH"), "EXE=" + exe},
		Folder:  folder,
		Account: account.Current(),
		Grace:   time.Hour,
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs a script, with its spec changed by the edits.
func start(t *testing.T, script string, edits ...func(*Spec)) *Task {
	t.Helper()
	folder := t.TempDir()
	spec := shell(folder, script)
	for _, edit := range edits {
		edit(&spec)
	}
	task, err := Start(self, filepath.Join(folder, "task"), spec, nil)
	check(t, err)
	t.Cleanup(func() {
		task.Kill()
		finish(t, task)
	})
	return task
}

// finish waits for the end, and checks that no process has outlived it.
func finish(t *testing.T, task *Task) Exit {
	t.Helper()
	select {
	case <-task.Done():
	case <-time.After(patience):
		t.Fatalf("the task did not end; its log: %s", logOf(task))
	}
	for _, pid := range proc.All() {
		if p, ok := proc.Find(pid); ok && p.HasVariable(task.claim.variable()) {
			t.Errorf("%s is left", p.Program())
			p.Signal(syscall.SIGKILL)
		}
	}
	return task.Exit()
}

// expect compares all of an exit but its measurements.
func expect(t *testing.T, task *Task, want Exit) {
	t.Helper()
	got := finish(t, task)
	if got.At.Before(task.StartedAt()) {
		t.Errorf("it ended at %v, before its start at %v", got.At, task.StartedAt())
	}
	if got.At, got.PeakMemory, got.CPUTime = (time.Time{}), 0, 0; got != want {
		t.Errorf("got %+v\nwant %+v\nlog: %s", got, want, logOf(task))
	}
}

func logOf(task *Task) string {
	text, _ := os.ReadFile(LogPath(task.dir))
	return string(text)
}

func expectLog(t *testing.T, task *Task, want string) {
	t.Helper()
	if got := logOf(task); got != want {
		t.Errorf("the log is %q, want %q", got, want)
	}
}

func await(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func awaitLog(t *testing.T, task *Task, text string) {
	t.Helper()
	await(t, text, func() bool { return strings.Contains(logOf(task), text) })
}

func shimOf(task *Task) proc.ID {
	main, _ := proc.Find(must(loadMain(task.dir)).PID)
	shim, _ := proc.Find(main.Parent)
	return shim.ID
}

func grace(d time.Duration) func(*Spec) { return func(s *Spec) { s.Grace = d } }

var (
	killed     = Exit{Code: 137, Signal: "SIGKILL", Stopped: true}
	terminated = Exit{Code: 143, Signal: "SIGTERM", Stopped: true}
	lost       = Exit{Code: 137, Lost: true}
)
