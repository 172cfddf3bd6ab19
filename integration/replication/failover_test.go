package replication

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/protocol/schedv1"
)

func heldJob(name string) *schedv1.SubmitRequest {
	return &schedv1.SubmitRequest{Spec: &schedv1.JobSpec{Name: name, Command: []string{"true"}, Hold: true, QueueAnyway: true}}
}

// submitters submit without a break, one through each server, so that a submit spans whatever happens.
type submitters struct {
	rig.Shell
	rounds []atomic.Int64
	stop   func()

	mu    sync.Mutex
	names map[uint64]string
	took  []time.Duration
}

func startSubmitters(c *rig.Cluster) *submitters {
	c.Run("cluster", "settings", "--requests-per-second", "1000000")
	s := &submitters{Shell: c.Shell, rounds: make([]atomic.Int64, len(c.Servers)), names: map[uint64]string{}}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for i, server := range c.Servers {
		cluster := c.Via(server).Client()
		running.Go(func() {
			for pace := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-pace {
				name, began := fmt.Sprintf("held-%d-%d", i, s.rounds[i].Add(1)), time.Now()
				made, err := cluster.Submit(context.Background(), heldJob(name))
				if err != nil {
					c.T.Errorf("submitting %s: %v", name, err)
				}
				s.mu.Lock()
				s.names[made.GetId()], s.took = name, append(s.took, time.Since(began))
				s.mu.Unlock()
			}
		})
	}
	s.stop = func() { cancel(); running.Wait() }
	c.T.Cleanup(s.stop)
	s.awaitMore()
	return s
}

// awaitMore returns once each has made a whole submit since the call.
func (s *submitters) awaitMore() {
	s.T.Helper()
	for i := range s.rounds {
		before := s.rounds[i].Load()
		rig.Eventually(s.T, "submits go on", func() bool { return s.rounds[i].Load() > before+1 })
	}
}

// durations gives, in order of length, those of the submits since the last call.
func (s *submitters) durations() (took []time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	took, s.took = s.took, nil
	slices.Sort(took)
	return took
}

// finish checks that each submit made exactly one job.
func (s *submitters) finish() {
	s.T.Helper()
	s.stop()
	submits, jobs := 0, 0
	for i := range s.rounds {
		submits += int(s.rounds[i].Load())
	}
	for _, job := range rig.JSON[[]namedJob](s.Shell, "jobs", "--all") {
		if job.Name != "counter" {
			jobs++
			wantEqual(s.T, fmt.Sprint("the name of job ", job.ID), job.Name, s.names[uint64(job.ID)])
		}
	}
	wantEqual(s.T, "the number of jobs", jobs, submits)
}

func TestKilledLeadersGoUnnoticed(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 1)
	counter, submitters := startCounter(c.Shell), startSubmitters(c)
	for range 3 {
		leader := c.Leader()
		leader.Kill()
		submitters.awaitMore()
		counter.awaitMore()
		leader.Start()
	}
	submitters.finish()
	counter.finish()
}

func TestHungLeaderGoesUnnoticed(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 1) // so the agent is on the leader's NATS
	c.AddServer()
	c.AddServer()
	counter, submitters, leader := startCounter(c.Shell), startSubmitters(c), c.Leader()
	leader.Signal(syscall.SIGSTOP)
	submitters.awaitMore()
	submitters.finish()
	counter.finish()
	leader.Signal(syscall.SIGCONT)
	keepsake(t, c.Via(leader))(c.Shell)
}

// The election time-out is longer than any wait here, so only a hand-over can make a new leader.
func TestRollingRestartNeedsNoElection(t *testing.T) {
	t.Parallel()
	c := rig.New(t)
	for range 3 {
		c.AddServer("--election-timeout", (2 * rig.Patience).String())
	}
	c.Run("cluster", "settings", "--allow-root")
	c.AddAgent()
	counter, submitters := startCounter(c.Shell), startSubmitters(c)
	for _, server := range slices.Concat(c.Servers, c.Servers) {
		server.Stop()
		server.Start()
	}
	submitters.awaitMore()
	submitters.finish()
	counter.finish()
}

func TestJobsFinishWhileAllServersAreDown(t *testing.T) {
	t.Parallel()
	outage, grace := 6*time.Second, "5s"
	if rig.Long() {
		outage, grace = time.Minute, "30s"
	}
	c := rig.Start(t, 3, 1)
	c.Run("cluster", "settings", "--node-grace", grace)
	counter := startCounter(c.Shell)
	for _, server := range c.Servers {
		server.Kill()
	}
	time.Sleep(outage) // the outage is what is tested: it outlasts the grace period
	counter.end()
	for _, server := range c.Servers {
		server.Launch()
	}
	for _, server := range c.Servers {
		server.AwaitReady()
	}
	counter.finish()
}
