package training

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

// daemonise leaves behind a process that has forked twice, has a session and an environment of its
// own, and ignores every polite signal. The script itself ignores them too.
const daemonise = `trap '' TERM INT HUP
	(setsid env -i sh -c 'sh -c "echo \$\$ >daemon.new; mv daemon.new daemon; exec sleep 600" &' </dev/null >/dev/null 2>&1 &)
	await daemon; echo pid $$ pid $(cat daemon); rm daemon; `

func TestNoProcessIsLeft(t *testing.T) {
	for name, ending := range map[string]struct {
		script, cause string
		flags         []string
	}{
		"cancel":   {script: "sleep 600", cause: "cancelled"},
		"time-out": {script: "sleep 600", cause: "time_limit", flags: []string{"--time", "5s"}},
		"silence":  {script: "sleep 600", cause: "no_output", flags: []string{"--no-output", "5s"}},
		"failure":  {script: "await go; exit 3", cause: "exit"},
		"success":  {script: "await go"},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, 1, "--devices", "sm86:1")
			id := submit(c, daemonise+ending.script, append(ending.flags, "--gpus", "1", "--grace", "200ms")...)
			left := pids(c.AwaitLog(id, "pid ", 2))
			// The next job on the card looks for them as it starts.
			next := submit(c, fmt.Sprintf(`[ ! -e /proc/%d ] && [ ! -e /proc/%d ]`, left[0], left[1]), "--gpus", "1")
			if touch(c, "go"); name == "cancel" {
				c.Run("cancel", id)
			}
			c.Try("wait", id)
			equal(t, "a process is left", slices.ContainsFunc(left, rig.Alive), false)
			equal(t, "the cause", status(c, id).causes(), ending.cause)
			c.Run("wait", next)
		})
	}
}

func TestWhatIsMissingFailsAtOnceByName(t *testing.T) {
	c := start(t, 1)
	rig.Write(t, filepath.Join(c.Dir, "script"), "#!/no/such/python\n")
	expect := func(t *testing.T, user rig.Shell, name string, args ...string) {
		user.T = t
		r := user.Exits(125, append([]string{"run", "--retries", "3"}, args...)...)
		rig.Contains(t, r.Stderr, name, "node n1")
		if strings.Contains(r.Stderr, "attempt 2") {
			t.Errorf("it was tried again: %v", r)
		}
	}
	t.Run("program", func(t *testing.T) { expect(t, c.Shell, `"no-such-program"`, "--", "no-such-program") })
	t.Run("interpreter", func(t *testing.T) { expect(t, c.Shell, "#! line", "--", "./script") })
	t.Run("folder", func(t *testing.T) {
		expect(t, c.Shell, `"/no/such/folder"`, "--folder", "/no/such/folder", "--", "true")
	})
	t.Run("account", func(t *testing.T) {
		needRoot(t)
		expect(t, c.Login("no-such-account"), `"no-such-account"`, "--", "true")
	})
}

func TestStatusLeadsWithTheRankThatFailedFirst(t *testing.T) {
	c := start(t, 2, "--devices", "sm86:2")
	// The others fail too, and more loudly, once they are told to stop.
	id := submit(c, `trap 'seq 100; echo connection closed; exit 1' TERM; touch up.$RANK
		[ $RANK = 2 ] || await never
		await up.0; await up.1; await up.3; echo last words; kill -SEGV $$`, "--nodes", "2", "--gpus", "2", "--per", "gpu")
	c.Exits(139, "wait", id)
	lead, _, _ := strings.Cut(c.Run("status", id), "\n\n")
	equal(t, "the lead", lead, fmt.Sprintf("job %s failed: rank 2 on node %s died of SIGSEGV\n  | last words", id, nodeOf(c, id, 2).Name))
	equal(t, "ranks that were stopped", strings.Count(c.Run("logs", id), "connection closed"), 3)
}

func TestRetriesRestartTheWholeGangAheadOfLaterJobs(t *testing.T) {
	c := start(t, 2, "--devices", "sm86:1")
	const script = `echo $SCHED_JOB_ID.$SCHED_ATTEMPT >>order; touch up.$SCHED_ATTEMPT.$RANK; `
	gang := []string{"--nodes", "2", "--gpus", "1"}
	flaky := submit(c, script+`[ $SCHED_ATTEMPT = 2 ] && exit; [ $RANK = 0 ] && await never; await up.1.0; await go; exit 4`, append(gang, "--retries", "1")...)
	later := submit(c, script, gang...)
	touch(c, "go")
	c.Run("wait", flaky, later)
	equal(t, "the order", read(c, "order"), "1.1\n1.1\n1.2\n1.2\n2.1\n2.1\n")

	r := run(c, 4, `echo try $SCHED_ATTEMPT; exit 4`, "--retries", "2")
	equal(t, "the tries", r.Stdout, "try 1\ntry 2\ntry 3\n")
}

func TestATimeLimitWarnsThenStopsAndARetryGoesOn(t *testing.T) {
	c := start(t, 2)
	r := run(c, 0, `[ $SCHED_ATTEMPT = 2 ] && exec cat $SCHED_CHECKPOINT_DIR/state
		trap 'echo warned' USR2
		trap 'echo stopped; [ $RANK = 1 ] || echo resumed >$SCHED_CHECKPOINT_DIR/state; exit 0' TERM
		await never`, "--nodes", "2", "--time", "8s", "--warn", "4s", "--warn-signal", "usr2", "--retries", "1")
	for rank := range 2 {
		equal(t, "the log", c.Run("logs", "1", "--rank", fmt.Sprint(rank)), "warned\nstopped\nresumed")
	}
	equal(t, "the causes", status(c, "1").causes(), "time_limit")
	rig.Contains(t, r.Stderr, "attempt 2")
}

func TestNoOutputNamesAFrozenRank(t *testing.T) {
	c := start(t, 3)
	// Rank 1 freezes, and the others go on until they would need it.
	r := run(c, 124, `echo step 1; if [ $RANK = 1 ]; then touch frozen; kill -STOP $$; fi
		await frozen; sleep 0.1; echo step 2; await never`, "--nodes", "3", "--no-output", "5s")
	rig.Contains(t, r.Stderr, "rank 1 on "+nodeOf(c, "1", 1).Name, "fell silent first")
}
