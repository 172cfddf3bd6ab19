package training

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

//go:embed testdata/held.py
var heldScript string

type metrics struct {
	ResumedAfter int    `json:"resumed_after"`
	WorldSize    int    `json:"world_size"`
	Weights      string `json:"weights_sha256"`
}

func readMetrics(c *rig.Cluster) (m metrics) {
	rig.Must(c.T, json.Unmarshal([]byte(read(c, "metrics.json")), &m))
	return m
}

func TestDDPEndsWithTheSameWeightsAfterLosingARankAndANode(t *testing.T) {
	rig.NeedPython(t, "torch")
	for file, launcher := range map[string]string{"torchrun.yaml": "torchrun", "per-gpu.yaml": "python"} {
		t.Run(file, func(t *testing.T) {
			c := startLosing(t, 3, "--devices", "sm86:1")
			copyExample(c, "ddp")
			rig.Write(t, filepath.Join(c.Dir, "held.py"), heldScript)
			c.Run("run", "--allow-modelled", "per-gpu.yaml")
			undisturbed := readMetrics(c)

			// One retry: the lost node must not need another.
			id := c.Submit(file, "--allow-modelled", "--retries", "1", "--checkpoint-every", "100ms", "--files", "held.py", "--", launcher, "held.py")
			c.AwaitLog(id, "saved step 5", 1)
			held := regexp.MustCompile(`pid \d+ is held`).FindString(c.AwaitLog(id, " is held", 1))
			rig.Must(t, syscall.Kill(pids(held)[0], syscall.SIGKILL))

			c.AwaitLog(id, " is held", 2)
			c.AwaitLog(id, "saved step 10", 1)
			first := nodeOf(c, id, 0) // which alone has the checkpoint, but for the servers
			onDisk := c.Exits(0, "exec", id, "--", "sh", "-c", "cat $SCHED_CHECKPOINT_DIR/checkpoint.pt").Stdout
			awaitCheckpoint(c, id, "checkpoint.pt", func(saved string) bool { return saved == onDisk })
			cutPower(first)
			c.AddAgent("--devices", "sm86:1")

			c.Run("wait", id)
			c.Run("fetch", id)
			equal(t, "the metrics", readMetrics(c), metrics{ResumedAfter: 10, WorldSize: 3, Weights: undisturbed.Weights})
			job := status(c, id)
			equal(t, "the causes", job.causes(), "exit node_lost")
			rig.Contains(t, job.Attempts[0].Failure.Message, "rank 1 ", "SIGKILL")
			rig.Contains(t, job.Attempts[1].Failure.Message, first.Name)
			equal(t, "ranks that resumed in attempt 2", strings.Count(c.Run("logs", id, "--attempt", "2"), "resumed after step 5"), 3)
		})
	}
}

func TestTorchrunsWorkersSaveWhenWarnedAndWhenStopped(t *testing.T) {
	rig.NeedPython(t, "torch")
	c := start(t, 1, "--devices", "sm86:2")
	copyExample(c, "ddp")
	// The job's own timers would have to guess how long PyTorch takes to start, so these workers do without it.
	rig.Write(t, filepath.Join(c.Dir, "worker.sh"), "#!/bin/sh\n"+`
		trap 'echo worker $RANK is warned' USR1
		trap 'echo worker $RANK saves; echo $RANK >$SCHED_CHECKPOINT_DIR/$RANK; exit 0' TERM
		echo worker $RANK of $WORLD_SIZE sees $CUDA_VISIBLE_DEVICES with pid $$
		while :; do sleep 0.05; done`)
	id := c.Submit("--allow-modelled", "--gpus", "2", "--", "torchrun", "--no-python", "./worker.sh")
	log := c.AwaitLog(id, "with pid", 2)
	rig.Contains(t, log, "worker 0 of 2 sees 0,1", "worker 1 of 2 sees 0,1")
	c.Run("cancel", id)
	c.Try("wait", id)
	equal(t, "the state", status(c, id).State, "cancelled")
	equal(t, "the checkpoint", c.Run("fetch", id, "--checkpoint", "-o", "saved"), "saved/0\nsaved/1")

	if !rig.Long() {
		return
	}
	r := c.Try("run", "--allow-modelled", "--gpus", "2", "--time", "70s", "--warn", "35s", "--", "torchrun", "--no-python", "./worker.sh")
	for rank := range 2 {
		rig.Contains(t, r.Stdout, fmt.Sprintf("worker %d is warned", rank), fmt.Sprintf("worker %d saves", rank))
	}
	rig.Contains(t, r.Stderr, "time limit")
}

func TestStatusNamesTheWorkerThatCrashedAndNotItsPeers(t *testing.T) {
	rig.NeedPython(t, "torch")
	c := start(t, 2, "--devices", "sm86:2")
	rig.Write(t, filepath.Join(c.Dir, "crash.py"), `import torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == dist.get_world_size() - 1:
    raise ValueError("the loss is NaN")
dist.barrier()
`)
	runs := [][]string{{"--gpus", "1", "--", "torchrun", "crash.py"}}
	if rig.Long() {
		runs = append(runs, []string{"--gpus", "2", "--", "torchrun", "crash.py"}, []string{"--gpus", "2", "--per", "gpu", "--", "python", "crash.py"})
	}
	for i, flags := range runs {
		id := c.Submit(append([]string{"--allow-modelled", "--nodes", "2"}, flags...)...)
		c.Try("wait", id)
		lead, _, _ := strings.Cut(c.Run("status", id), "\n\n")
		headline, _, _ := strings.Cut(lead, "\n")
		rig.Contains(t, headline, "failed", []string{"worker of rank 1 ", "worker of rank 3 ", "rank 3 "}[i], nodeOf(c, id, len(status(c, id).Tasks)-1).Name)
		rig.Contains(t, lead, "ValueError: the loss is NaN")
	}
}
