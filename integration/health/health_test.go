package health

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

type node struct {
	Name, State, Reason, Qualifying string
	Supplies                        []supply
	Devices                         []device
}

type device struct {
	ID, Fault, Avoided, Qualifying string
	Supplies                       []supply
}

type supply struct{ Name, Kind, Source string }

func has(supplies []supply, name string) bool {
	return slices.ContainsFunc(supplies, func(s supply) bool { return s.Name == name })
}

// settled waits until no check is due anywhere.
func settled(c *rig.Cluster) (nodes []node) {
	c.T.Helper()
	rig.Eventually(c.T, "the checks have ended", func() bool {
		nodes = rig.JSON[[]node](c.Shell, "nodes")
		return !slices.ContainsFunc(nodes, func(n node) bool {
			return n.Qualifying != "" || slices.ContainsFunc(n.Devices, func(d device) bool { return d.Qualifying != "" })
		})
	})
	return nodes
}

// The plan adds 1 to a word, 5 times over.
const countingJob = `backend: nvidia
allow_modelled: true
plan:
  instruction_set: 86
  steps: 5
  buffers: {count: {dtype: uint32, shape: [1], persistent: true, save: count.npy}}
  launches: [{sass: k.sass, grid: [1], block: [1], args: [count]}]
`

const countingKernel = `
	LDC.64 R2, c[0x0][0x160] &write=0
	LDG.E R4, [R2.64] &wait=0 &write=1
	IADD3 R4, R4, 0x1, RZ &wait=1
	STG.E [R2.64], R4
	EXIT`

func writePlan(c *rig.Cluster, kernel string) {
	rig.Write(c.T, filepath.Join(c.Dir, "job.yaml"), countingJob)
	rig.Write(c.T, filepath.Join(c.Dir, "k.sass"), kernel)
}

func TestAWrongCardIsWithdrawnAndASlowOneAvoided(t *testing.T) {
	t.Parallel()
	c := rig.Dev(t, "--nodes", "5", "--devices", "sm86:1")
	for _, n := range settled(c) {
		if !has(n.Devices[0].Supplies, "memory-bytes-per-second") {
			t.Fatalf("%s joined without being qualified: %+v", n.Name, n)
		}
	}
	writePlan(c, countingKernel)
	// Placement is deterministic, so the same job goes to the same card again.
	wrong := rig.JSON[rig.Job](c.Shell, "run", "job.yaml").Tasks[0].Node
	rig.Must(t, os.Remove(filepath.Join(c.Dir, "count.npy")))
	c.Run("node", "ail", wrong, "sm86-0", "wrong")
	job := rig.JSON[rig.Job](c.Shell, "run", "job.yaml")
	result, err := os.ReadFile(filepath.Join(c.Dir, "count.npy"))
	rig.Must(t, err)
	if job.Attempt != 2 || job.Tasks[0].Node == wrong || !bytes.HasSuffix(result, binary.LittleEndian.AppendUint32([]byte("\n"), 5)) {
		t.Fatalf("with no retries, the job ran as %+v, and gave %q", job, result)
	}
	rig.Contains(t, c.Run("node", "show", wrong), "it failed the check kernels", "but the CPU's reference has", "(record ")
	rig.Contains(t, c.Run("evidence", "node", wrong), "job 2 failed in a way that a device can cause", "kernels  failed", "Job 2, attempt 1")
	rig.Contains(t, c.Run("evidence", "job", "2"), "Job 2, attempt 1, on "+wrong, "Job 2, attempt 2, on "+job.Tasks[0].Node, "modelled")

	gang := func(nodes int) (names []string) {
		for _, task := range rig.JSON[rig.Job](c.Shell, "run", "--nodes", fmt.Sprint(nodes), "--gpus", "1", "--", "true").Tasks {
			names = append(names, task.Node)
		}
		return names
	}
	slow := gang(3)[0]
	c.Run("node", "ail", slow, "sm86-0", "slow")
	c.Run("node", "qualify", slow, "--device", "sm86-0")
	if got := gang(3); slices.Contains(got, slow) || slices.Contains(got, wrong) {
		t.Errorf("%s is slow and %s wrong, and the gang ran on %v", slow, wrong, got)
	}
	rig.Contains(t, c.Run("node", "show", slow), "avoided", "13% of the median of 4 like devices", "1.86 GiB/s")
	rig.Contains(t, c.Run("evidence", "node", slow, "--supply", "copy-bytes-per-second"), "qualification of sm86-0", "1.86 GiB/s", "modelled")
	rig.Contains(t, c.Run("nodes"), "1 faulty", "1 avoided")

	for range 2 {
		if on := rig.JSON[rig.Job](c.Shell, "run", "--gpus", "1", "--demand", "copy-bytes-per-second >= 10GiB", "--", "true").Tasks[0].Node; on == slow {
			t.Errorf("a job that demands bandwidth ran on %s", on)
		}
	}
	rig.Contains(t, c.Exits(125, "submit", "--gpus", "1", "--demand", "copy-bytes-per-second >= 1GiB measured", "--", "true").Stderr,
		"refused: copy-bytes-per-second", "at least 1 GiB measured", "(modelled: CPU model of sm_86, record")

	rig.Contains(t, c.Exits(125, "node", "qualify", wrong, "--device", "sm86-0").Stderr, "not qualified")
	for _, name := range []string{wrong, slow} {
		c.Run("node", "ail", name, "sm86-0", "well")
		c.Run("node", "qualify", name, "--device", "sm86-0")
	}
	if got := gang(5); len(got) != 5 {
		t.Errorf("once all were well, the gang ran on %v", got)
	}
}

func TestABrokenOrVanishedCardLosesItsGang(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 3, "--devices", "sm86:1")
	c.Run("cluster", "settings", "--auto-drain-percent", "100")
	id := c.Submit("--nodes", "2", "--gpus", "1", "--allow-modelled", "--", "sh", "-c", `echo attempt $SCHED_ATTEMPT; [ $SCHED_ATTEMPT = 3 ] || exec sleep 600`)
	c.AwaitLog(id, "attempt 1", 2)
	broken := c.Status(id).Tasks[1].Node
	c.Run("node", "ail", broken, "sm86-0", "broken")
	c.AwaitLog(id, "attempt 2", 2)
	rig.Contains(t, c.Run("status", id), "device sm86-0 of node "+broken+": Xid 48")

	// A reset card and a new agent report no fault, and yet nothing has shown the card to be sound.
	c.Run("node", "ail", broken, "sm86-0", "well")
	c.Named(broken).Kill()
	c.Named(broken).Start()
	absent := c.Status(id).Tasks[0].Node
	c.Run("node", "ail", absent, "sm86-0", "absent")
	rig.Eventually(t, "the job waits for a second card", func() bool { return c.Status(id).State == "queued" })
	rig.Contains(t, c.Run("node", "show", broken), "Xid 48 (double-bit ECC error) (record")
	c.Named(absent).Kill()
	c.Named(absent).Start()
	rig.Contains(t, c.Run("node", "show", absent), "Missing devices", "it has vanished")

	c.Run("node", "qualify", broken, "--device", "sm86-0")
	if job := rig.JSON[[]rig.Job](c.Shell, "wait", id)[0]; job.Attempt != 3 {
		t.Errorf("it ended as %+v", job)
	}
	c.Run("node", "ail", absent, "sm86-0", "well")
	c.Run("run", "--nodes", "3", "--gpus", "1", "--allow-modelled", "--", "true")
}

func TestAUsersOwnFaultDrainsNothing(t *testing.T) {
	t.Parallel()
	c := rig.Dev(t, "--devices", "sm86:1")
	settled(c)
	writePlan(c, "MOV R2, 0x10\nMOV R3, 0x0\nSTG.E [R2.64], R2\nEXIT")
	rig.Contains(t, c.Exits(1, "run", "job.yaml").Stdout, "Xid 31")
	c.Exits(9, "run", "--gpus", "1", "--", "sh", "-c", "echo CUDA error: uncorrectable ECC error encountered; exit 9")
	n := settled(c)[0]
	if n.State != "ready" || n.Devices[0].Fault+n.Devices[0].Avoided != "" || c.Status("1").Attempt+c.Status("2").Attempt != 2 {
		t.Errorf("got %+v\n%s", n, c.Run("jobs", "--all"))
	}
	rig.Contains(t, c.Run("evidence", "node", n.Name, "--device", "sm86-0"), "confirmed  2 times")
}

func TestTheOperatorsScriptsAndTheNetwork(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 0)
	flag := filepath.Join(c.Base, "unmounted")
	script := rig.Write(t, filepath.Join(c.Base, "scratch"), "#!/bin/sh\n[ ! -e "+flag+" ] || { echo not mounted; exit 1; }\necho supply scratch-bytes 3TiB\n")
	c.AddAgent("--check", script, "--advertise", "127.0.0.1", "--serve-user", "*")
	settled(c)
	c.AddAgent("--advertise", "127.0.0.2")
	rig.Eventually(t, "both nodes have measured the network", func() bool {
		return !slices.ContainsFunc(settled(c), func(n node) bool { return !has(n.Supplies, "network-bytes-per-second") })
	})
	rig.Contains(t, c.Run("evidence", "node", "n1", "--supply", "network-bytes-per-second"), "measured", "one TCP stream from n2 to 127.0.0.1")
	rig.Contains(t, c.Run("evidence", "node", "n1", "--supply", "cpu-architecture"), "discovery of the host")
	onScratch := []string{"--demand", "scratch-bytes >= 1TiB measured", "--", "sh", "-c"}
	run := func(s rig.Shell, code int, line string) rig.Result {
		return s.Exits(code, slices.Concat([]string{"run"}, onScratch, []string{line})...)
	}
	rig.Contains(t, run(c.Shell, 0, "echo on $SCHED_NODE").Stdout, "on n1")

	rig.Write(t, flag, "")
	run(c.Shell, 3, "exit 3")
	// Under a root agent this one fails for want of an account, which counts as well.
	if other := c.Login("somebody-else").Try(slices.Concat([]string{"run"}, onScratch, []string{"exit 3"})...); !strings.Contains(other.Stderr, "n1") {
		t.Fatalf("the second job did not fail on n1: %v", other)
	}
	if n := settled(c)[0]; n.State != "drained" || !strings.Contains(n.Reason, "it failed the check scratch: exit status 1: not mounted") || has(n.Supplies, "scratch-bytes") {
		t.Fatalf("got %+v", n)
	}
	rig.Contains(t, c.Run("evidence", "node", "n1"), "the jobs of two users failed here in a row")
	rig.Must(t, os.Remove(flag))
	c.Run("node", "qualify", "n1")
	run(c.Shell, 0, "true")
}
