package training

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/protocol/schedv1"
)

func TestFilesGoToEveryNodeOnceAndOutputsComeBack(t *testing.T) {
	c := start(t, 2)
	for name, text := range map[string]string{
		".gitignore": "*.log\nresults/\n", "old.log": "ignored", "src/a b.txt": "abc", ".git/HEAD": "ignored",
		"results/0": "older", "task": "#!/bin/sh\nfind . ! -type d | sort; mkdir results; tr a-z A-Z <link >results/$RANK; echo spoilt >'src/a b.txt'",
	} {
		rig.Write(t, filepath.Join(c.Dir, name), text)
	}
	rig.Must(t, os.Symlink("src/a b.txt", filepath.Join(c.Dir, "link")))
	for _, id := range []string{"1", "2"} {
		c.Run("run", "--nodes", "2", "--files", ".", "--outputs", "results", "--", "./task")
		equal(t, "what a node got", c.Run("logs", id, "--rank", "1"), "./.gitignore\n./link\n./src/a b.txt\n./task")
		equal(t, "the outputs", read(c, "results/0")+read(c, "results/1"), "ABCABC")
	}
	for _, agent := range c.Agents {
		cached, err := os.ReadDir(filepath.Join(agent.Data, "cache"))
		rig.Must(t, err)
		equal(t, "archives in a node's cache", len(cached), 1)
		rig.Eventually(t, "the jobs' folders are removed", func() bool {
			left, _ := os.ReadDir(filepath.Join(agent.Data, "work"))
			return len(left) == 0
		})
		cutPower(agent)
	}
	equal(t, "fetched without the nodes", c.Run("fetch", "1", "-o", "again"), "again/results/0\nagain/results/1")
}

func TestOutputsOfAFailedJobComeBackAndLinksStayLinks(t *testing.T) {
	c := start(t, 1)
	outside := rig.Write(t, filepath.Join(c.Base, "outside", "file"), "untouched")
	touch(c, "input")
	// An older run left a link where this one has a folder.
	rig.Must(t, os.Symlink(filepath.Dir(outside), filepath.Join(c.Dir, "out")))
	run(c, 3, `mkdir out; echo new >out/file; exit 3`, "--files", "input", "--outputs", "out")
	equal(t, "the file outside", read(c, "../outside/file"), "untouched")
	c.Run("fetch", "1", "-o", "elsewhere")
	equal(t, "the output", read(c, "elsewhere/out/file"), "new\n")
}

func TestFilesBeyondTheLimitAreRefusedUnread(t *testing.T) {
	c := start(t, 1)
	rig.Must(t, os.Truncate(rig.Write(t, filepath.Join(c.Dir, "huge"), ""), 1<<40))
	rig.Contains(t, run(c, 125, `true`, "--files", ".").Stderr, "8 GiB")
	r := run(c, 125, `truncate -s 1T made`, "--outputs", "made")
	rig.Contains(t, r.Stderr, "outputs", "1 TiB", "8 GiB")
}

func TestWithoutSharedStorageTheFirstNodesCheckpointReachesEveryNode(t *testing.T) {
	c := start(t, 2)
	// The first node has ended well by the time that the second fails.
	id := submit(c, `cd $SCHED_CHECKPOINT_DIR; [ $SCHED_ATTEMPT = 2 ] && exec cat */*
		mkdir deep; echo from rank $RANK >deep/$RANK; [ $RANK = 0 ] || { await go; exit 1; }`, "--nodes", "2", "--retries", "1")
	awaitCheckpoint(c, id, "deep/0", func(saved string) bool { return saved == "from rank 0\n" })
	rig.Contains(t, c.Run("status", id), "checkpoint ", "saved ")
	touch(c, "go")
	c.Run("wait", id)
	equal(t, "attempt 2", c.Run("logs", id, "--attempt", "2"), "[0] from rank 0\n[1] from rank 0")
	rig.Contains(t, c.Run("logs", id, "--attempt", "1", "--rank", "1"), "only the first node's SCHED_CHECKPOINT_DIR")
	rig.Contains(t, c.Exits(125, "fetch", id, "--checkpoint").Stderr, "no checkpoint")
}

func TestWithSharedStorageEveryRanksCheckpointStays(t *testing.T) {
	c := start(t, 2)
	shared := filepath.Join(c.Dir, "shared")
	c.Run("cluster", "settings", "--checkpoint-dir", shared)
	rig.Contains(t, run(c, 125, `true`).Stderr, shared, "must exist on every node")

	rig.Must(t, os.Mkdir(shared, 0o777))
	r := run(c, 0, `cd $SCHED_CHECKPOINT_DIR; [ $SCHED_ATTEMPT = 2 ] && exec echo *
		touch $RANK; await shared/job-2/0; await shared/job-2/1; exit 1`, "--nodes", "2", "--retries", "1")
	equal(t, "ranks that saw both shards", strings.Count(r.Stdout, "] 0 1\n"), 2)
	run(c, 0, `echo $SCHED_ARRAY_INDEX >$SCHED_CHECKPOINT_DIR/own`, "--array", "4,5")
	equal(t, "the elements' own", read(c, "shared/job-3_4/own")+read(c, "shared/job-3_5/own"), "4\n5\n")
}

func TestRetentionForgetsAnEndedJobAndNoOther(t *testing.T) {
	c := start(t, 1, "--cpus", "2")
	c.Run("cluster", "settings", "--retention", "1s")
	running := submit(c, `echo still here; await never`)
	ended := submit(c, `echo gone`)
	api := c.Client()
	rig.Eventually(t, "the job is forgotten", func() bool {
		_, err := api.GetJob(t.Context(), &schedv1.GetJobRequest{Job: &schedv1.JobRef{Id: 2}})
		return connect.CodeOf(err) == connect.CodeNotFound
	})
	c.Exits(125, "logs", ended)
	equal(t, "the running job's log", c.Run("logs", running), "still here")
}
