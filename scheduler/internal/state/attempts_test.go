package state

import (
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

func TestAGangStartsOnceAllArePrepared(t *testing.T) {
	c := newCluster(t, 2)
	gang := c.parts(c.submit(&schedv1.JobSpec{Nodes: 2}), 0)
	gang[0].report(&wire.Report{Prepared: true, Port: 20001})
	if a := gang[0].assignment(); a.GetPhase() != wire.Phase_PHASE_PREPARE {
		t.Fatalf("with one node prepared: %v", a)
	}
	gang[1].report(&wire.Report{Prepared: true})
	if a := gang[1].assignment(); a.GetPhase() != wire.Phase_PHASE_START || a.GetPort() != 20001 {
		t.Fatalf("with both prepared: %v", a)
	}
	if a := c.parts(c.submit(&schedv1.JobSpec{}), 0)[0].assignment(); a.GetPhase() != wire.Phase_PHASE_START {
		t.Fatalf("a job of one node takes two steps: %v", a)
	}
}

func TestAFailedPrepareStopsTheGangForGood(t *testing.T) {
	c := newCluster(t, 2)
	id := c.submit(&schedv1.JobSpec{Nodes: 2, Retries: 3})
	gang := c.parts(id, 0)
	gang[1].report(&wire.Report{Released: true, Failure: &schedv1.Failure{Cause: schedv1.Cause_CAUSE_SETUP}})
	if gang[0].report(&wire.Report{Prepared: true}); gang[0].assignment().GetPhase() != wire.Phase_PHASE_STOP {
		t.Fatalf("got %v", gang[0].assignment())
	}
	gang[0].report(&wire.Report{Released: true})
	if job := c.expect(id, failed, 1); job.GetExitCode() != 125 || job.GetFailure().GetNode() != gang[1].node {
		t.Errorf("got %v", job)
	}
}

func TestWhatFailedFirst(t *testing.T) {
	type ending struct {
		at    int64
		cause schedv1.Cause
		code  int32
	}
	const exit = schedv1.Cause_CAUSE_EXIT
	for name, test := range map[string]struct {
		ranks [2]ending
		blame uint32
		code  int32
	}{
		"the earlier exit":              {[2]ending{{9, exit, 1}, {5, exit, 7}}, 1, 7},
		"not a rank that was stopped":   {[2]ending{{5, 0, 143}, {9, exit, 7}}, 1, 7},
		"memory, before its peers' end": {[2]ending{{5, exit, 1}, {9, schedv1.Cause_CAUSE_OUT_OF_MEMORY, 137}}, 1, 137},
		"a time limit met with exit 0":  {[2]ending{{5, schedv1.Cause_CAUSE_TIME_LIMIT, 0}, {9, 0, 0}}, 0, 124},
	} {
		for _, order := range [][]int{{0, 1}, {1, 0}} {
			c := newCluster(t, 2)
			id := c.submit(&schedv1.JobSpec{Nodes: 2})
			gang := c.start(id)
			for _, rank := range order {
				gang[rank].end(test.ranks[rank].at, test.ranks[rank].cause, test.ranks[rank].code)
			}
			if job := c.expect(id, failed, 1); job.GetFailure().GetRank() != test.blame || job.GetExitCode() != test.code {
				t.Errorf("%s, reported in the order %v: %v", name, order, job)
			}
		}
	}
}

func TestRetriesBackOff(t *testing.T) {
	c := newCluster(t, 1)
	id := c.submit(&schedv1.JobSpec{Retries: 3})
	for i, pause := range []time.Duration{0, 2 * time.Second, 4 * time.Second} {
		attempt := uint32(i + 1)
		if c.start(id)[0].fail(); pause > 0 {
			c.pass(pause - 1)
			c.expect(id, queued, attempt)
			c.pass(1)
		}
		c.expect(id, starting, attempt+1)
	}
	c.start(id)[0].fail()
	if job := c.expect(id, failed, 4); job.GetExitCode() != 7 {
		t.Errorf("got %v", job)
	}
}

func TestALostNodeCostsNoRetryThoughItsPeersFailFirst(t *testing.T) {
	c := newCluster(t, 3)
	id := c.submit(&schedv1.JobSpec{Nodes: 2})
	gang := c.start(id)
	gang[0].fail()
	c.lose(gang[1].node)
	if job := c.expect(id, starting, 2); job.GetAttempts()[0].GetFailure().GetCause() != schedv1.Cause_CAUSE_NODE_LOST {
		t.Errorf("got %v", job)
	}
	// Its late word on the old attempt counts for nothing.
	gang[1].succeed()
	c.expect(id, starting, 2)
}

func TestFreeRestartsEnd(t *testing.T) {
	for _, test := range []struct {
		spec     *schedv1.JobSpec
		attempts uint32
	}{{&schedv1.JobSpec{NoRestart: true}, 1}, {&schedv1.JobSpec{}, maxFreeRestarts + 1}} {
		c := newCluster(t, 1)
		id := c.submit(test.spec)
		for attempt := range test.attempts {
			c.expect(id, starting, attempt+1)
			c.lose("n0")
			c.regain("n0")
		}
		c.expect(id, failed, test.attempts)
	}
}

func TestARestartKeepsItsPlaceAndItsCheckpoint(t *testing.T) {
	c := newCluster(t, 1)
	first := c.submit(&schedv1.JobSpec{GpuMilli: 2000, Retries: 1})
	second := c.submit(&schedv1.JobSpec{GpuMilli: 2000})
	p := c.start(first)[0]
	p.report(&wire.Report{Checkpoint: &schedv1.Blob{Digest: "newer"}, CheckpointNs: 2})
	p.report(&wire.Report{Checkpoint: &schedv1.Blob{Digest: "older"}, CheckpointNs: 1})
	p.fail()
	c.expect(second, queued, 0)
	if order := c.view.Order("n0", c.parts(first, 0)[0].id.Key()); order.GetCheckpoint().GetDigest() != "newer" {
		t.Errorf("got %v", order)
	}
}

func TestAnElasticJobRestartsSmaller(t *testing.T) {
	c := newCluster(t, 3)
	id := c.submit(&schedv1.JobSpec{MinNodes: 2, Nodes: 8})
	gang := c.start(id)
	c.lose(gang[2].node)
	gang[0].end(2, 0, 143)
	gang[1].end(2, 0, 143)
	if job := c.expect(id, starting, 2); len(gang) != 3 || len(job.GetTasks()) != 2 {
		t.Errorf("%d nodes, and then %v", len(gang), job)
	}
}

func TestCardsStayBookedUntilReleased(t *testing.T) {
	c := newCluster(t, 1)
	first, second := c.submit(&schedv1.JobSpec{GpuMilli: 2000}), c.submit(&schedv1.JobSpec{GpuMilli: 1000})
	p := c.start(first)[0]
	c.cancel(&schedv1.JobRef{Id: first})
	p.report(&wire.Report{Tasks: []*wire.TaskReport{{StartedNs: 1, EndedNs: 2}}})
	c.expect(second, queued, 0)
	p.succeed()
	c.expect(second, starting, 1)
	if job := c.expect(first, cancelled, 1); job.GetExitCode() != 130 {
		t.Errorf("a cancelled job whose task exited with 0: %v", job)
	}
}

func TestAHungGangNamesTheRankThatFellSilentFirst(t *testing.T) {
	c := newCluster(t, 2)
	id := c.submit(&schedv1.JobSpec{Nodes: 2, NoOutput: durationpb.New(time.Minute)})
	gang := c.start(id)
	gang[1].report(&wire.Report{Silence: &wire.Silence{Rank: 1, SinceNs: 5}})
	if job := c.job(id); job.GetFailure() != nil {
		t.Fatalf("while rank 0 writes: %v", job)
	}
	gang[0].report(&wire.Report{Silence: &wire.Silence{Rank: 0, SinceNs: 9}})
	gang[0].end(20, schedv1.Cause_CAUSE_EXIT, 1)
	gang[1].end(21, 0, 143)
	if f := c.expect(id, failed, 1).GetFailure(); f.GetCause() != schedv1.Cause_CAUSE_NO_OUTPUT || f.GetRank() != 1 {
		t.Errorf("got %v", f)
	}
}

func TestANodeSpeaksForItsOwnRanks(t *testing.T) {
	c := newCluster(t, 3)
	id := c.submit(&schedv1.JobSpec{Nodes: 2})
	gang := c.start(id)
	for _, node := range []string{"n0", "n1", "n2"} {
		if node != gang[1].node {
			failure := &wire.TaskReport{Rank: 1, EndedNs: 2, Failure: &schedv1.Failure{Cause: schedv1.Cause_CAUSE_EXIT}}
			part{c, node, gang[1].id, 1}.report(&wire.Report{Tasks: []*wire.TaskReport{failure}})
		}
	}
	if job := c.expect(id, running, 1); job.GetFailure() != nil {
		t.Errorf("got %v", job)
	}
}

func TestAStalePlacementIsRefused(t *testing.T) {
	c := newCluster(t, 2)
	c.submit(&schedv1.JobSpec{Nodes: 2, GpuMilli: 1000})
	id := c.submit(&schedv1.JobSpec{Nodes: 2, GpuMilli: 2000})
	both := []string{"0", "1"}
	for name, shares := range map[string][]*statepb.Share{
		"booked cards":   {{Node: "n0", Devices: both}, {Node: "n1", Devices: both}},
		"no such node":   {{Node: "x", Devices: both}, {Node: "y", Devices: both}},
		"part of a gang": nil,
	} {
		if c.try(&statepb.Command{Command: &statepb.Command_Place{Place: &statepb.Placement{Job: id, Shares: shares}}}).Err == nil {
			t.Errorf("%s: it was placed", name)
		}
	}
}
