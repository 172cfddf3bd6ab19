package training

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/sched/sched/integration/internal/rig"
)

func TestAnArrayKeepsToItsCap(t *testing.T) {
	c := start(t, 2, "--cpus", "8")
	id := submit(c, `echo + >>events; echo up $SCHED_ARRAY_INDEX; await go; echo - >>events; [ $SCHED_ARRAY_INDEX$SCHED_ATTEMPT != 71 ]`, "--array", "0-11%3", "--retries", "1")
	c.AwaitLog(id, "up ", 3)
	rig.Contains(t, c.Run("status", id), "array of 12: 9 queued, 3 running")
	touch(c, "go")
	c.Run("wait", id)
	running, most := 0, 0
	for _, event := range strings.Fields(read(c, "events")) {
		running += map[string]int{"+": 1, "-": -1}[event]
		most = max(most, running)
	}
	equal(t, "the most at once", most, 3)
	equal(t, "runs, with one retry", strings.Count(read(c, "events"), "+"), 13)
}

func TestJobsWaitForOthersAndForTheirRelease(t *testing.T) {
	c := start(t, 1, "--cpus", "8")
	first := submit(c, `echo first >>order; exit 3`, "--hold")
	onSuccess := submit(c, `echo success >>order`, "--after", first)
	chained := submit(c, `echo chained >>order`, "--after", onSuccess)
	onFailure := submit(c, `echo failure >>order`, "--after", first+":failed")
	last := submit(c, `echo last >>order`, "--after", onFailure, "--after", chained+":ended")
	run(c, 0, `echo later >>order`)
	rig.Contains(t, c.Run("status", onSuccess), "waits for job "+first)
	c.Run("release", first)
	c.Run("wait", last)
	equal(t, "the order", read(c, "order"), "later\nfirst\nfailure\nlast\n")
	rig.Contains(t, c.Exits(125, "wait", onSuccess).Stderr, "job 1 had to succeed first")
}

func TestVariablesAreSeenByTheOwnerAndAdminsAlone(t *testing.T) {
	needRoot(t)
	if _, err := user.Lookup("nobody"); err != nil {
		t.Skip("needs the account nobody")
	}
	c := start(t, 1)
	const secret = "hunter2-of-this-test"
	owner, other := c.Login("nobody"), c.Login("colleague")
	id := owner.Submit("--env", "KEY="+secret, "--", "sh", "-c", `id -un; echo $KEY >$SCHED_CHECKPOINT_DIR/key; echo $KEY; sleep 600; :`)
	equal(t, "the log", owner.AwaitLog(id, secret, 1), "nobody\n"+secret+"\n")
	for _, shell := range []rig.Shell{owner, c.Shell} {
		rig.Contains(t, shell.Run("status", id, "--json"), secret)
	}
	equal(t, "in an exec", owner.Run("exec", id, "--", "sh", "-c", "id -un; echo $KEY"), "nobody\n"+secret)
	onCommandLines := rig.Processes(func(p procfs.Proc) bool {
		words, _ := p.CmdLine()
		return strings.Contains(strings.Join(words, " "), secret)
	})
	equal(t, "command lines that show it", len(onCommandLines), 0)
	other.Exits(125, "exec", id, "--", "env")

	owner.Run("cancel", id)
	owner.Try("wait", id)
	other.Exits(125, "logs", id)
	other.Exits(125, "fetch", id, "--checkpoint")
	seen := []string{other.Run("status", id, "--json"), other.Run("jobs", "--all", "--json"), c.Run("cluster", "audit"), c.Servers[0].Log(), c.Agents[0].Log()}
	if i := slices.IndexFunc(seen, func(text string) bool { return strings.Contains(text, secret) }); i >= 0 {
		t.Errorf("the value shows in:\n%s", seen[i])
	}
}

func TestInterruptingRunCancelsAndLosingItDoesNot(t *testing.T) {
	c := start(t, 2)
	args := append([]string{"run"}, sh(c, `trap 'echo saved; exit 0' TERM; touch up.$SCHED_JOB_ID.$RANK; await go`, "--nodes", "2")...)
	signalRun := func(id string, signal syscall.Signal) rig.Result {
		process, wait := background(c, args...)
		rig.Eventually(t, "both ranks run", func() bool { return exists(c, "up."+id+".0") && exists(c, "up."+id+".1") })
		rig.Must(t, process.Signal(signal))
		return wait()
	}
	r := signalRun("1", syscall.SIGINT)
	rig.Contains(t, r.Stdout, "[0] saved", "[1] saved")
	equal(t, "the exit code", r.Code, 130)
	equal(t, "the state", status(c, "1").State, "cancelled")

	signalRun("2", syscall.SIGKILL)
	equal(t, "an exec still finds it", c.Run("exec", "2", "--", "echo", "there"), "there")
	touch(c, "go")
	c.Run("wait", "2")
}

func TestExecHasTheRanksPlaceAndATerminalAndEndsWithTheJob(t *testing.T) {
	c := start(t, 2, "--devices", "sm86:2")
	touch(c, "shipped")
	id := submit(c, `echo up; await never`, "--nodes", "2", "--gpus", "2", "--per", "gpu", "--files", "shipped")
	c.AwaitLog(id, "up", 4)
	got := c.Run("exec", id, "--rank", "3", "-t", "--", "sh", "-c", `test -t 0 </dev/tty && echo $SCHED_NODE $LOCAL_RANK $CUDA_VISIBLE_DEVICES *`)
	equal(t, "the terminal shows", got, nodeOf(c, id, 3).Name+" 1 0,1 shipped\r")

	_, wait := background(c, "exec", id, "--", "sh", "-c", `trap '' HUP TERM; echo pid $$ >$MEET/new; mv $MEET/new $MEET/entered; sleep 600`)
	rig.Eventually(t, "the exec runs", func() bool { return exists(c, "entered") })
	c.Run("cancel", id)
	c.Try("wait", id)
	equal(t, "the exec lives", rig.Alive(pids(read(c, "entered"))[0]), false)
	equal(t, "it seemed to succeed", wait().Code == 0, false)
}

func TestAShellThatIsLostFreesItsCards(t *testing.T) {
	c := start(t, 1, "--devices", "sm86:1")
	process, wait := background(c, "shell", "--allow-modelled", "--gpus", "1", "--", "sh", "-c", "touch entered; sleep 600")
	rig.Eventually(t, "the shell runs", func() bool { return exists(c, "entered") })
	next := submit(c, `true`, "--gpus", "1")
	equal(t, "the next job", status(c, next).State, "queued")
	rig.Must(t, process.Kill())
	wait()
	c.Run("wait", next)
}

func TestEvidenceIsMeasuredForEachRank(t *testing.T) {
	c := start(t, 2)
	// Rank 1 holds 64 MiB in a variable.
	run(c, 0, `[ $RANK = 0 ] || held=$(head -c 67108864 /dev/zero | tr '\0' x)`, "--nodes", "2")
	amounts := map[string]uint64{}
	for _, e := range status(c, "1").Evidence {
		rank, _, _ := strings.Cut(e.Source, ":")
		amounts[rank+" "+e.Name+" "+e.Kind] = e.Amount
	}
	if amounts["rank 1 peak-memory-bytes measured"] < 64<<20 || amounts["rank 0 peak-memory-bytes measured"] == 0 || amounts["rank 1 cpu-time-ns measured"] == 0 {
		t.Errorf("got %v", amounts)
	}
}

func TestWhatNCCLNeedsIsASupplyThatTasksGet(t *testing.T) {
	c := start(t, 1, "--interface", "lo")
	supplies := map[string]string{}
	node := rig.JSON[struct {
		Supplies []struct {
			Name   string
			Amount uint64
		}
	}](c.Shell, "node", "show", "n1")
	for _, supply := range node.Supplies {
		supplies[supply.Name] = fmt.Sprint(supply.Amount)
	}
	r := run(c, 0, `echo $NCCL_SOCKET_IFNAME $(ulimit -n)`, "--demand", "memlock-bytes >= "+supplies["memlock-bytes"], "--demand", "shm-bytes >= 1")
	equal(t, "the task has", r.Stdout, "lo "+supplies["open-files"]+"\n")
	rig.Contains(t, run(c, 125, `true`, "--demand", "rdma-ports >= 1000").Stderr, "refused: rdma-ports", "/sys/class/infiniband")
}

func TestAGangRunsInAnImage(t *testing.T) {
	busybox, err := exec.LookPath("busybox")
	if _, missing := exec.LookPath("apptainer"); err != nil || missing != nil || exec.Command("ldd", busybox).Run() == nil {
		rig.Missing(t, "apptainer and a static busybox")
	}
	c := start(t, 2, "--devices", "sm86:1")
	build := exec.Command("sh", "-ec", `mkdir -p root/bin root/etc root/proc root/sys root/dev root/tmp root/var/tmp
		cp "$0" root/bin/busybox; for name in sh cat sleep; do ln -s busybox root/bin/$name; done
		touch root/etc/passwd root/etc/group root/etc/hosts root/etc/resolv.conf root/etc/localtime
		echo in the image >root/etc/motd; mksquashfs root tiny.sqfs`, busybox)
	build.Dir, build.Stderr = c.Dir, os.Stderr
	rig.Must(t, build.Run())
	rig.Write(t, filepath.Join(c.Dir, "task.sh"), `trap 'echo saved >$SCHED_CHECKPOINT_DIR/state; echo $RANK >out.$RANK; exit 0' TERM
		echo $(cat /etc/motd) $RANK/$WORLD_SIZE, card $CUDA_VISIBLE_DEVICES; while :; do sleep 0.05; done`)
	id := c.Submit("--allow-modelled", "--nodes", "2", "--gpus", "1", "--image", "tiny.sqfs", "--files", "tiny.sqfs", "--files", "task.sh", "--outputs", "out.*", "--", "sh", "task.sh")
	rig.Contains(t, c.AwaitLog(id, "card 0\n", 2), "[0] in the image 0/2", "[1] in the image 1/2")
	equal(t, "an exec sees", c.Run("exec", id, "--", "cat", "/etc/motd"), "in the image")
	c.Run("cancel", id)
	c.Try("wait", id)
	equal(t, "the outputs", c.Run("fetch", id), "out.0\nout.1")
	equal(t, "the checkpoint", c.Run("fetch", id, "--checkpoint"), "state")

	r := c.Exits(125, "run", "--retries", "3", "--image", "absent.sif", "--", "true")
	rig.Contains(t, r.Stderr, `"absent.sif"`, "on node n")
}
