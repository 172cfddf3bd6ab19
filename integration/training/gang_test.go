package training

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
)

func TestGangsThatEachNeedMostOfTheClusterTakeTurns(t *testing.T) {
	c := start(t, 3, "--devices", "sm86:2")
	// A rank ends only once it has met its whole gang, and holds a lock on its node meanwhile.
	const script = `mkdir busy.$SCHED_NODE || exit 9; touch up.$SCHED_JOB_ID.$RANK
		for rank in $(seq 0 $((WORLD_SIZE - 1))); do await up.$SCHED_JOB_ID.$rank; done; rmdir busy.$SCHED_NODE`
	var submits []func() rig.Result
	for i := range 12 {
		_, wait := background(c, append([]string{"run"}, sh(c, script, "--gpus", "2", "--nodes", strconv.Itoa(2+i%2))...)...)
		submits = append(submits, wait)
	}
	for _, wait := range submits {
		if r := wait(); r.Code != 0 {
			t.Error(r)
		}
	}
}

// hook makes a program that logs its call and then runs the script, in the cluster's folder.
func hook(c *rig.Cluster, name, script string) string {
	return rig.Write(c.T, filepath.Join(c.Base, name), fmt.Sprintf(
		"#!/bin/sh\ncd %s\necho %s $SCHED_JOB_ID.$SCHED_ATTEMPT $SCHED_JOB_DEVICES$SECRET >>hooks.$SCHED_NODE\n%s\n", c.Dir, name, script))
}

func TestNoRankStartsWhenAnotherNodesPrepareFails(t *testing.T) {
	c := start(t, 0)
	c.AddAgent("--prolog", hook(c, "quick", ""))
	c.AddAgent("--prolog", hook(c, "quick", ""))
	// Long after the others are ready, this node finds that the job's folder has gone.
	c.AddAgent("--prolog", hook(c, "slow", "until [ -e go ]; do sleep 0.05; done; rmdir folder"))
	folder := filepath.Join(c.Dir, "folder")
	rig.Must(t, os.Mkdir(folder, 0o755))
	id := submit(c, `touch $MEET/started`, "--nodes", "3", "--folder", folder)
	rig.Eventually(t, "two nodes have prepared", func() bool {
		plans, _ := filepath.Glob(filepath.Join(c.Base, "n[12]", "work", "*", "launch"))
		return len(plans) == 2
	})
	equal(t, "the state", status(c, id).State, "starting")
	touch(c, "go")
	rig.Contains(t, c.Exits(125, "wait", id).Stderr, "node n3", folder)
	equal(t, "a rank has started", exists(c, "started"), false)
	equal(t, "the log", c.Run("logs", id), "")
}

func TestAFailedPrologDrainsItsNodeAndTheGangGoesElsewhere(t *testing.T) {
	c := start(t, 0)
	add := func(prolog string) {
		c.AddAgent("--devices", "sm86:1", "--prolog", prolog, "--epilog", hook(c, "epilog", ""))
	}
	add(hook(c, "prolog", ""))
	add(hook(c, "mount", "echo /data is not mounted; exit 1"))
	id := submit(c, `echo task $SCHED_ATTEMPT >>hooks.$SCHED_NODE`, "--nodes", "2", "--gpus", "1", "--env", "SECRET=hidden")
	rig.Eventually(t, "the node is drained", func() bool { return strings.Contains(c.Run("nodes"), "drained") })
	rig.Contains(t, c.Run("node", "show", "n2"), "/data is not mounted")
	add(filepath.Join(c.Base, "prolog"))
	c.Run("wait", id)
	equal(t, "the causes", status(c, id).causes(), "node_unfit")
	equal(t, "on the broken node", read(c, "hooks.n2"), "mount 1.1 sm86-0\nepilog 1.1 sm86-0\n")
	equal(t, "on the new node", read(c, "hooks.n3"), "prolog 1.2 sm86-0\ntask 2\nepilog 1.2 sm86-0\n")
	equal(t, "on the first, tasks of attempt 1", strings.Count(read(c, "hooks.n1"), "task 1"), 0)
}

func variables(c *rig.Cluster, id string, rank int) map[string]string {
	found := map[string]string{}
	for line := range strings.Lines(c.Run("logs", id, "--rank", strconv.Itoa(rank))) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		found[name] = value
	}
	return found
}

func TestVariables(t *testing.T) {
	c := start(t, 0)
	// The agents, like the submitter below, were themselves started by Slurm and a launcher.
	inherited := []string{"SLURM_NTASKS=9", "SLURM_JOB_ID=9", "RANK=9", "LOCAL_RANK=9", "PET_RDZV_BACKEND=c10d", "OMPI_COMM_WORLD_SIZE=9", "CUDA_VISIBLE_DEVICES=9", "https_proxy=proxy.invalid"}
	for range 2 {
		agent := c.AddAgent("--devices", "sm86:2", "--cpus", "8")
		agent.Stop()
		agent.Wrap = append([]string{"env"}, inherited...)
		agent.Start()
	}
	const unset = "(unset)"
	for name, job := range map[string]struct {
		flags []string
		rank  int
		want  map[string]string
	}{
		"per node": {[]string{"--gpus", "2", "--cpus", "8"}, 1, map[string]string{
			"RANK": "1", "WORLD_SIZE": "2", "NODE_RANK": "1", "LOCAL_RANK": unset, "CUDA_VISIBLE_DEVICES": "0,1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
			"PET_NNODES": "2", "PET_NODE_RANK": "1", "PET_NPROC_PER_NODE": "2", "OMP_NUM_THREADS": "4", "PLACES": "1/2,0,1/2,4",
		}},
		"per gpu": {[]string{"--gpus", "2", "--per", "gpu", "--env", "OMP_NUM_THREADS=3"}, 3, map[string]string{
			"RANK": "3", "WORLD_SIZE": "4", "NODE_RANK": "1", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2", "CUDA_VISIBLE_DEVICES": "0,1",
			"JAX_LOCAL_DEVICE_IDS": "1", "OMP_NUM_THREADS": "3", "PLACES": "3/4,1,1/2,4",
		}},
		"no cards": {nil, 1, map[string]string{"CUDA_VISIBLE_DEVICES": "", "LOCAL_RANK": "0", "GLOO_SOCKET_IFNAME": "lo"}},
	} {
		cmd := c.Command(t.Context(), slices.Concat([]string{"submit", "--allow-modelled", "--nodes", "2"}, job.flags,
			[]string{"--", "env", "PLACES={rank}/{world_size},{local_rank},{node_rank}/{nodes},{total_gpus}", "MEET={master_addr}:{master_port}"})...)
		cmd.Env = append(cmd.Env, inherited...)
		output, err := cmd.Output()
		rig.Must(t, err)
		id := strings.TrimSpace(string(output))
		c.Run("wait", id)
		first, got := variables(c, id, 0), variables(c, id, job.rank)
		meet := first["MASTER_ADDR"] + ":" + first["MASTER_PORT"]
		job.want["MEET"], job.want["JAX_COORDINATOR_ADDRESS"], job.want["PET_MASTER_PORT"] = meet, meet, first["MASTER_PORT"]
		for _, name := range []string{"SLURM_NTASKS", "SLURM_JOB_ID", "PET_RDZV_BACKEND", "OMPI_COMM_WORLD_SIZE", "https_proxy", "TORCHELASTIC_USE_AGENT_STORE"} {
			job.want[name] = unset
		}
		for variable, want := range job.want {
			value, set := got[variable]
			if set == (want == unset) || set && value != want {
				t.Errorf("%s: %s is %q (set: %v), want %q", name, variable, value, set, want)
			}
		}
	}
	hosts := run(c, 0, `[ $RANK = 0 ] || cat {host_file}`, "--nodes", "2", "--gpus", "2").Stdout
	equal(t, "the host file", hosts, strings.Repeat("[1] 127.0.0.1 slots=2\n", 2))
}

func TestJobsOnOneHostShareNoPortAndNoCard(t *testing.T) {
	c := start(t, 2, "--devices", "sm86:4", "--cpus", "4")
	var ids []string
	for range 8 {
		ids = append(ids, submit(c, `echo $MASTER_PORT $CUDA_VISIBLE_DEVICES; await never`, "--gpus", "1", "--cards-by", "uuid"))
	}
	seen := map[string]bool{}
	for _, id := range ids {
		port, card, _ := strings.Cut(strings.TrimSpace(c.AwaitLog(id, "\n", 1)), " ")
		if number, _ := strconv.Atoi(port); number < 20000 || number > 29999 || !strings.HasPrefix(card, "GPU-") || seen[port] || seen[card] {
			t.Errorf("job %s has port %s and card %s, after %v", id, port, card, seen)
		}
		seen[port], seen[card] = true, true
	}
}

func TestAnElasticJobStartsOnWhatIsFree(t *testing.T) {
	c := start(t, 3, "--devices", "sm86:1")
	c.AwaitLog(submit(c, `echo up; await never`, "--gpus", "1"), "up", 1)
	rig.Contains(t, run(c, 0, `echo $WORLD_SIZE $PET_NNODES {nodes}`, "--nodes", "2-8", "--gpus", "1").Stdout, "[0] 2 2 2\n", "[1] 2 2 2\n")
	rig.Contains(t, run(c, 125, `true`, "--nodes", "4-8", "--gpus", "1").Stderr, "refused")
}
