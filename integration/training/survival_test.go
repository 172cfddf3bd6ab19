package training

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/sched/sched/integration/internal/rig"
)

// counter prints numbers without a pause until it is told to stop, and keeps a copy of them.
const counter = `echo pid $$; i=0; until [ -e stop ]; do i=$((i+1)); echo $i; echo $i >>copy.$RANK; sleep 0.01; done; `

// awaitCounting waits for a rank's counter to go on, which shows that it runs whatever else is away.
func awaitCounting(c *rig.Cluster, rank int) {
	c.T.Helper()
	name := fmt.Sprint("copy.", rank)
	rig.Eventually(c.T, "it has begun", func() bool { return exists(c, name) })
	before := len(read(c, name))
	rig.Eventually(c.T, "it has counted on", func() bool { return len(read(c, name)) > before+40 })
}

func expectWholeLogs(c *rig.Cluster, id string, ranks int) {
	c.T.Helper()
	for rank := range ranks {
		_, log, _ := strings.Cut(c.Exits(0, "logs", id, "--rank", fmt.Sprint(rank)).Stdout, "\n")
		equal(c.T, fmt.Sprint("the log of rank ", rank), log, read(c, fmt.Sprint("copy.", rank)))
	}
	equal(c.T, "the attempt", status(c, id).Attempt, 1)
}

func backendsOf(agent *rig.Daemon) []int {
	return rig.Processes(func(p procfs.Proc) bool {
		stat, _ := p.Stat()
		words, _ := p.CmdLine()
		return stat.PPID == agent.Pid() && len(words) > 1 && words[1] != "shim"
	})
}

func TestAJobOutlivesItsAgent(t *testing.T) {
	c := start(t, 2)
	id := submit(c, counter+`exit $((RANK * 7))`, "--nodes", "2")
	tasks := pids(c.AwaitLog(id, "pid ", 2))
	agent := nodeOf(c, id, 1)
	for _, end := range []func(){agent.Kill, agent.Stop, agent.Kill} {
		end()
		awaitCounting(c, 1)
		agent.Start()
	}
	rig.Contains(t, c.Run("exec", id, "--rank", "1", "--", "printenv", "SCHED_NODE"), agent.Name)

	// The task ends while nobody is there to see it.
	agent.Kill()
	touch(c, "stop")
	rig.Eventually(t, "the tasks have ended", func() bool { return !slices.ContainsFunc(tasks, rig.Alive) })
	agent.Start()
	c.Exits(7, "wait", id)
	expectWholeLogs(c, id, 2)
}

func TestAJobOutlivesItsPlugins(t *testing.T) {
	c := start(t, 1, "--devices", "sm86:1")
	id := submit(c, counter+`exit 5`, "--gpus", "1")
	c.AwaitLog(id, "pid ", 1)
	for range 2 {
		var backends []int
		rig.Eventually(t, "a backend runs", func() bool { backends = backendsOf(c.Agents[0]); return len(backends) > 0 })
		for _, pid := range backends {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may be dying already
		}
		awaitCounting(c, 0)
	}
	touch(c, "stop")
	c.Exits(5, "wait", id)
	expectWholeLogs(c, id, 1)
	equal(t, "the next job's cards", run(c, 0, `echo $CUDA_VISIBLE_DEVICES`, "--gpus", "1").Stdout, "0\n")
}

func TestRunFollowsItsJobThroughTheServersDeath(t *testing.T) {
	c := start(t, 1)
	_, wait := background(c, append([]string{"run"}, sh(c, counter+`exit 6`)...)...)
	awaitCounting(c, 0)
	c.AwaitLog("1", "pid ", 1)
	server := c.Servers[0]
	server.Args = []string{"server", "--data", server.Data} // on the ports that it had
	server.Kill()
	awaitCounting(c, 0)
	server.Start()
	touch(c, "stop")
	r := wait()
	_, shown, _ := strings.Cut(r.Stdout, "\n")
	equal(t, "the exit code", r.Code, 6)
	equal(t, "the output", shown, read(c, "copy.0"))
	expectWholeLogs(c, "1", 1)
}

func TestAfterALostNode(t *testing.T) {
	c := startLosing(t, 3, "--cpus", "4")
	const script = `echo attempt $SCHED_ATTEMPT, rank $RANK of $WORLD_SIZE on $SCHED_NODE; [ $SCHED_ATTEMPT = 2 ] || sleep 600`
	elastic, rigid, once := submit(c, script, "--nodes", "2-8"), submit(c, script, "--nodes", "3"), submit(c, script, "--nodes", "3", "--restart=false")
	for _, id := range []string{elastic, rigid, once} {
		c.AwaitLog(id, " of 3 ", 3)
	}
	_, follow := background(c, "logs", "-f", elastic)
	lost := c.Agents[1]
	cutPower(lost)

	// An elastic job goes on with what is left, and its log is followed into the new attempt.
	c.Run("wait", elastic)
	log := follow().Stdout
	rig.Contains(t, log, "of 3 on "+lost.Name, "[0] attempt 2, rank 0 of 2 ", "[1] attempt 2, rank 1 of 2 ")
	equal(t, "its lines", strings.Count(log, "\n"), 5)

	rig.Contains(t, c.Exits(125, "wait", once).Stderr, lost.Name, "fell silent")
	rig.Contains(t, c.Run("logs", once), "of 3 on "+lost.Name)

	// A job of a fixed size waits for the node, though it has no retries.
	rig.Eventually(t, "the job is queued again", func() bool { return status(c, rigid).State == "queued" })
	rig.Contains(t, c.Run("node", "show", lost.Name), "is down")
	lost.Start()
	c.Run("wait", rigid)
	equal(t, "the causes", status(c, rigid).causes(), "node_lost")
}

func TestANodeThatOnlyHungKillsWhatHasMovedOn(t *testing.T) {
	c := startLosing(t, 1, "--cpus", "2")
	const script = `echo pid $$ on $SCHED_NODE; sleep 600`
	plain, fenced := submit(c, script), submit(c, script, "--fence")
	plainTask, fencedTask := pids(c.AwaitLog(plain, "n1", 1))[0], pids(c.AwaitLog(fenced, "n1", 1))[0]
	c.Agents[0].Signal(syscall.SIGSTOP)
	c.AddAgent("--cpus", "2")
	c.AwaitLog(fenced, "n2", 1)
	c.AwaitLog(plain, "n2", 1)
	equal(t, "the fenced task lives", rig.Alive(fencedTask), false)
	equal(t, "the other task lives", rig.Alive(plainTask), true)
	c.Agents[0].Signal(syscall.SIGCONT)
	rig.Eventually(t, "the old task is killed", func() bool { return !rig.Alive(plainTask) })
	equal(t, "the attempt", status(c, plain).Attempt, 2)
}
