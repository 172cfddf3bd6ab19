// Package faults runs three servers and three agents, each on a host of its own network namespace and
// disk, under load, while it kills, pauses, cuts off and fills them. Then it checks what the cluster promises.
package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/integration/internal/rig"
)

// trialVariable holds a trial, for the copy of this program that runs it inside new namespaces.
const trialVariable = "SCHED_FAULTS_TRIAL"

type trial struct {
	Binary string
	Seed   uint64
	Faults int
	Kinds  []string      // all, if empty
	Settle time.Duration // how long jobs get to end, once all is mended
}

func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == taskCommand:
		os.Exit(runTask(os.Args[2:]))
	case os.Getenv(trialVariable) != "":
		os.Exit(m.Run())
	}
	os.Exit(rig.Main(m))
}

// TestFaults meets each kind of fault once, or 224 faults in the long run. SCHED_SEED chooses their order and lengths.
func TestFaults(t *testing.T) {
	if inside, ok := enter(t); ok {
		inside.run(t)
		return
	}
	plan := trial{Binary: rig.Binary, Seed: 1, Faults: len(kinds), Settle: rig.Patience}
	if rig.Long() {
		plan.Faults, plan.Seed = 224, rand.Uint64N(1e6)
	}
	if seed, err := strconv.ParseUint(os.Getenv("SCHED_SEED"), 10, 64); err == nil {
		plan.Seed = seed
	}
	plan.pass(t, "TestFaults")
}

func (plan trial) run(t *testing.T) {
	w := newWorld(t)
	l := startLoad(w, plan.Seed)
	newNemesis(w, l, plan).run()
	l.finish(plan.Settle)
	audit(w, l)
}

// A server that is cut off from the others still takes its nodes' connections, and can do nothing for them.
func TestNodesLeaveAServerThatIsCutOff(t *testing.T) {
	if _, ok := enter(t); !ok {
		trial{Binary: rig.Binary}.pass(t, t.Name())
		return
	}
	w := newWorld(t)
	island, others := w.servers[2], w.servers[:2]
	for _, agent := range w.agents {
		agent.Kill()
		w.cut([]*host{agent}, others)
		agent.Start()
	}
	w.reconnect()
	w.cut([]*host{island}, others)
	w.cut(others, []*host{island})
	w.Run("run", "--nodes", "3", "--cpus", "0.1", "--", "true")
}

func TestFullDisksAreNamedAndOutlasted(t *testing.T) {
	if _, ok := enter(t); !ok {
		trial{Binary: rig.Binary}.pass(t, t.Name())
		return
	}
	w := newWorld(t)
	kept, founder := w.Submit("--hold", "--", "true"), w.servers[0]
	founder.Stop()
	w.fill(founder)
	founder.Launch()
	// What it has missed may or may not fit in the free pages of its log.
	rig.Eventually(t, "it catches up, or names the disk", func() bool { return founder.Said(" is ready") || founder.Said(diskFull) })

	// Now it cannot catch up, so a rolling restart must not go on to the next server.
	founder.Stop()
	for range 10 {
		w.Submit("--hold", "--", "true", strings.Repeat("x", 100<<10))
	}
	founder.Launch()
	rig.Eventually(t, "it names the disk", func() bool { return founder.Said(diskFull) })
	w.Run("run", "--cpus", "0.1", "--", "true")
	if founder.Said(" is ready") {
		t.Fatal("a server that cannot store what it has missed says that it is ready")
	}
	rig.Must(t, founder.resize(diskSize))
	founder.AwaitReady()

	// A leader with room keeps its place, and can commit nothing.
	followers := except(w.servers, w.named(w.Leader().Name))
	for _, full := range [][]*host{followers, w.servers} {
		for _, server := range full {
			w.fill(server)
		}
		api := w.pin(founder)
		rig.Eventually(t, "a client is told of the full disk", func() bool {
			ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
			defer cancel()
			_, err := api.Submit(ctx, ballast())
			return strings.Contains(fmt.Sprint(err), "no space left on device")
		})
		for _, server := range full {
			rig.Must(t, server.resize(diskSize))
		}
		w.Run("run", "--cpus", "0.1", "--", "true")
	}
	w.Run("release", kept)
	w.Run("wait", kept)
}

// enter reports whether this is the copy inside the namespaces.
func enter(t *testing.T) (plan trial, inside bool) {
	text := os.Getenv(trialVariable)
	if text != "" {
		rig.Must(t, json.Unmarshal([]byte(text), &plan))
		rig.Binary = plan.Binary
	}
	return plan, text != ""
}

func (plan trial) pass(t *testing.T, test string) {
	t.Parallel()
	rig.Shell{T: t}.Run("--version") // so that go test sees which sources the copy depends on
	if output, err := plan.inNamespaces(t, test, t.Output()); err != nil {
		t.Fatalf("seed %d: %v\n%s", plan.Seed, err, strings.Join(breachLine.FindAllString(output, 20), "\n"))
	}
}

// inNamespaces runs a test again where it has a network and mounts of its own, and so touches none of the machine's.
func (plan trial) inNamespaces(t *testing.T, test string, progress io.Writer) (string, error) {
	for _, tool := range []string{"ip", "nsenter"} {
		if _, err := exec.LookPath(tool); err != nil {
			rig.Missing(t, tool)
		}
	}
	text, err := json.Marshal(plan)
	rig.Must(t, err)
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+test+"$")
	if deadline, ok := t.Deadline(); ok {
		// A copy that hangs ends first, and shows where.
		cmd.Args = append(cmd.Args, fmt.Sprint("-test.timeout=", time.Until(deadline)*9/10))
	}
	cmd.Env, cmd.Stdout = append(os.Environ(), trialVariable+"="+string(text)), io.MultiWriter(&output, progress)
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN, unix.CAP_SYS_ADMIN}
	}
	err = cmd.Run()
	if cmd.Process == nil || strings.Contains(output.String(), "--- SKIP") {
		rig.Missing(t, fmt.Sprintf("network and mount namespaces, with veth, bridges and tmpfs (%v)", err))
	}
	return output.String(), err
}
