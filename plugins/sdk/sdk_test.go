package sdk_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sched/sched/plugins/sdk"
	"github.com/sched/sched/protocol/backendv1"
	"github.com/sched/sched/protocol/schedv1"
)

// TestMain lets the test binary stand in for backends, and for a launcher.
func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "as-idle":
		sdk.Serve(idle{})
	case "as-full":
		sdk.Serve(full{})
	case "as-launcher":
		p, err := sdk.Launch(context.Background(), command("full"), io.Discard)
		if err != nil {
			panic(err)
		}
		fmt.Println(pidOf(p))
		_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed
		p.Close()
	default:
		m.Run()
	}
}

func command(role string) []string { return []string{os.Args[0], "as-" + role} }

// idle claims a role that it does not fill.
type idle struct{}

func (idle) Describe() *backendv1.DescribeResponse {
	return &backendv1.DescribeResponse{Name: "idle", Runs: true}
}

type full struct{}

func (full) Describe() *backendv1.DescribeResponse {
	return &backendv1.DescribeResponse{Name: "full", Profiles: []string{"toy"}}
}

func (full) Discover(_ context.Context, req *backendv1.DiscoverRequest, send func(*backendv1.Inventory) error) error {
	return send(&backendv1.Inventory{VisibilityVariables: []string{req.GetNode()}})
}

// Inspect does what the request's source says.
func (full) Inspect(ctx context.Context, req *backendv1.InspectRequest) (*backendv1.InspectResponse, error) {
	switch req.GetSource() {
	case "refuse":
		return nil, errors.New("job.yaml:3: no such kernel")
	case "panic":
		panic("out of order")
	case "hang":
		fmt.Println("hanging")
		<-ctx.Done()
	}
	return &backendv1.InspectResponse{Plan: strconv.Itoa(os.Getpid())}, nil
}

func (full) Prepare(_ context.Context, req *backendv1.PrepareRequest) (*backendv1.PrepareResponse, error) {
	return sdk.StartWorker(req)
}

func (full) Collect(_ context.Context, req *backendv1.CollectRequest) (*backendv1.CollectResponse, error) {
	return sdk.CollectWorker(req)
}

func (full) Work(ctx context.Context, req *backendv1.PrepareRequest) (*backendv1.CollectResponse, error) {
	fmt.Println("working")
	report := &backendv1.CollectResponse{Evidence: []*schedv1.Supply{{Name: "job", Amount: req.GetJob()}}}
	if req.GetSpec().GetStopSignal() == "" {
		return report, nil
	}
	<-ctx.Done()
	return report, errors.New("stopped early")
}

func pidOf(p *sdk.Process) int {
	resp, err := p.Inspect(context.Background(), &backendv1.InspectRequest{})
	if err != nil {
		panic(err)
	}
	pid, _ := strconv.Atoi(resp.GetPlan())
	return pid
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !met(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func ended(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err != nil || strings.Contains(string(stat), ") Z ")
}

// launch also returns a function that waits for text in the backend's log.
func launch(t *testing.T, role string) (*sdk.Process, func(text string)) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	t.Cleanup(func() { log.Close() })
	p, err := sdk.Launch(t.Context(), command(role), log)
	must(t, err)
	t.Cleanup(p.Close)
	return p, func(text string) {
		eventually(t, "the log has "+text, func() bool {
			logged, _ := os.ReadFile(log.Name())
			return strings.Contains(string(logged), text)
		})
	}
}

func TestMissingRolesAreNamed(t *testing.T) {
	p, _ := launch(t, "idle")
	if d := p.Description; d.GetName() != "idle" || d.GetDiscovers() || d.GetInspects() || d.GetRuns() {
		t.Fatalf("described as %v", d)
	}
	stream, err := p.Discover(t.Context(), &backendv1.DiscoverRequest{})
	must(t, err)
	_, discovered := stream.Recv()
	_, inspected := p.Inspect(t.Context(), &backendv1.InspectRequest{})
	_, prepared := p.Prepare(t.Context(), &backendv1.PrepareRequest{})
	_, collected := p.Collect(t.Context(), &backendv1.CollectRequest{})
	for err, role := range map[error]string{discovered: "discover devices", inspected: "inspect plans", prepared: "run jobs", collected: "run jobs"} {
		if fmt.Sprint(err) != "backend idle does not "+role {
			t.Errorf("asked to %s: %v", role, err)
		}
	}
}

func TestCallsFailWithTheirOwnCause(t *testing.T) {
	p, logged := launch(t, "full")
	if d := p.Description; !d.GetDiscovers() || !d.GetInspects() || !d.GetRuns() || len(d.GetProfiles()) != 1 {
		t.Fatalf("described as %v", d)
	}
	inspect := func(ctx context.Context, source string) error {
		_, err := p.Inspect(ctx, &backendv1.InspectRequest{Source: source})
		return err
	}
	if err := inspect(t.Context(), "refuse"); fmt.Sprint(err) != "job.yaml:3: no such kernel" {
		t.Errorf("a refusal: %v", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	hung := make(chan error)
	go func() { hung <- inspect(ctx, "hang") }()
	logged("hanging")
	cancel()
	if err := <-hung; !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled call: %v", err)
	}

	for _, source := range []string{"panic", "afterwards"} {
		if err := inspect(t.Context(), source); !errors.Is(err, sdk.ErrGone) {
			t.Errorf("%s: %v", source, err)
		}
	}
	logged("panic: out of order")
}

func TestDiscoveryEndsWhenTheBackendDies(t *testing.T) {
	p, _ := launch(t, "full")
	stream, err := p.Discover(t.Context(), &backendv1.DiscoverRequest{Node: "n1"})
	must(t, err)
	if inventory, err := stream.Recv(); err != nil || inventory.GetVisibilityVariables()[0] != "n1" {
		t.Fatalf("got %v (%v)", inventory, err)
	}
	must(t, syscall.Kill(pidOf(p), syscall.SIGKILL))
	if _, err := stream.Recv(); !errors.Is(err, sdk.ErrGone) {
		t.Fatalf("the stream ended with %v", err)
	}
}

// ownTemp moves the temporary folder to a new one, whose path is short enough for sockets.
func ownTemp(t *testing.T) string {
	dir, err := os.MkdirTemp("", "sdk")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	t.Setenv("TMPDIR", dir)
	return dir
}

func TestSocketIsPrivateAndCloseLeavesNothing(t *testing.T) {
	dir := ownTemp(t)
	p, err := sdk.Launch(t.Context(), command("full"), io.Discard)
	must(t, err)
	defer p.Close()
	pid := pidOf(p)
	sockets, _ := filepath.Glob(dir + "/*/*")
	if len(sockets) != 1 {
		t.Fatalf("the sockets are %v", sockets)
	}
	if info, err := os.Stat(filepath.Dir(sockets[0])); err != nil || info.Mode().Perm() != 0o700 {
		t.Fatalf("the socket's folder is %v (%v)", info, err)
	}
	p.Close()
	eventually(t, "the backend has ended", func() bool { return ended(pid) })
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Fatalf("%v is left", left)
	}
}

func TestBackendDiesWithItsLauncher(t *testing.T) {
	ownTemp(t)
	launcher := exec.CommandContext(t.Context(), os.Args[0], "as-launcher")
	stdin, err := launcher.StdinPipe()
	must(t, err)
	defer stdin.Close()
	pid, err := strconv.Atoi(firstLine(t, launcher))
	must(t, err)
	must(t, launcher.Process.Kill())
	_ = launcher.Wait() // killed
	eventually(t, "the backend has ended", func() bool { return ended(pid) })
}

func firstLine(t *testing.T, cmd *exec.Cmd) string {
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	line, err := bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	return strings.TrimSpace(line)
}

func TestLaunchNamesWhatIsWrong(t *testing.T) {
	dir := ownTemp(t)
	script := func(text string) []string { return []string{"sh", "-c", text} }
	for want, command := range map[string][]string{
		"Plugin version: 2": script("echo '1|2|unix|" + dir + "/unused|grpc'; exec cat <&3"),
		"Unrecognized":      script("echo hello; exec cat <&3"),
		"no such file":      {dir + "/missing"},
		"exit code 3":       script("exit 3"),
		"command is empty":  nil,
	} {
		p, err := sdk.Launch(t.Context(), command, io.Discard)
		if p != nil || !strings.Contains(fmt.Sprint(err), want) || !strings.HasPrefix(fmt.Sprint(err), "start backend") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Fatalf("%v is left", left)
	}
}

func TestLaunchHonoursItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	mute, log := io.Pipe()
	go func() {
		_, _ = mute.Read(make([]byte, 1))
		cancel()
		_, _ = io.Copy(io.Discard, mute)
	}()
	defer log.Close()
	if _, err := sdk.Launch(ctx, []string{"sh", "-c", "echo loading >&2; exec sleep 600"}, log); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestWorkerOutlivesItsBackend(t *testing.T) {
	for _, c := range []struct {
		stopSignal string
		send       syscall.Signal
		exit       int
		want       string
	}{{"", 0, 0, "job=7 "}, {"SIGUSR1", syscall.SIGUSR1, 1, "job=7 stopped early"}, {"SIGUSR1", syscall.SIGKILL, -1, ""}} {
		first, _ := launch(t, "full")
		scratch := t.TempDir()
		prepared, err := first.Prepare(t.Context(), &backendv1.PrepareRequest{Job: 7, Scratch: scratch, Spec: &schedv1.JobSpec{StopSignal: c.stopSignal}})
		must(t, err)
		first.Close()

		task := exec.CommandContext(t.Context(), prepared.GetCommand()[0], prepared.GetCommand()[1:]...)
		for name, value := range prepared.GetEnv() {
			task.Env = append(task.Env, name+"="+value)
		}
		if line := firstLine(t, task); line != "working" {
			t.Fatalf("the task's log begins %q", line)
		}
		must(t, task.Process.Signal(c.send))
		_ = task.Wait() // its exit code is checked below

		second, _ := launch(t, "full")
		report, err := second.Collect(t.Context(), &backendv1.CollectRequest{Scratch: scratch})
		must(t, err)
		got := report.GetFailure()
		for _, e := range report.GetEvidence() {
			got = fmt.Sprintf("%s=%d %s", e.GetName(), e.GetAmount(), got)
		}
		if exit := task.ProcessState.ExitCode(); got != c.want || exit != c.exit {
			t.Errorf("after signal %d: exit code %d and %q, want %d and %q", c.send, exit, got, c.exit, c.want)
		}
	}
}

// The scratch folder is the job user's, and the backend may be root.
func TestScratchLinksAreNotFollowed(t *testing.T) {
	scratch, outside := t.TempDir(), filepath.Join(t.TempDir(), "outside")
	must(t, os.WriteFile(outside, nil, 0o600))
	for _, name := range []string{"request.pb", "report.pb"} {
		must(t, os.Symlink(outside, filepath.Join(scratch, name)))
	}
	if _, err := sdk.StartWorker(&backendv1.PrepareRequest{Scratch: scratch}); err == nil {
		t.Error("the request was written through a link")
	}
	if _, err := sdk.CollectWorker(&backendv1.CollectRequest{Scratch: scratch}); err == nil {
		t.Error("the report was read through a link")
	}
}
