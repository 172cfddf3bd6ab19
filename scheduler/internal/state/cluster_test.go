package state

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	queued    = schedv1.JobState_JOB_STATE_QUEUED
	starting  = schedv1.JobState_JOB_STATE_STARTING
	running   = schedv1.JobState_JOB_STATE_RUNNING
	succeeded = schedv1.JobState_JOB_STATE_SUCCEEDED
	failed    = schedv1.JobState_JOB_STATE_FAILED
	cancelled = schedv1.JobState_JOB_STATE_CANCELLED
)

// cluster applies each command to two replicas, one of which goes through a snapshot every time.
type cluster struct {
	*State
	t     *testing.T
	twin  *State
	index uint64
	now   time.Time
}

// newCluster has nodes n0, n1… with two cards each.
func newCluster(t *testing.T, nodes int) *cluster {
	c := &cluster{State: New(), t: t, twin: New(), now: time.Unix(1_700_000_000, 0)}
	c.do(&statepb.Command{Command: &statepb.Command_Found{Found: &statepb.Found{Admin: adminToken("first"), Settings: DefaultSettings()}}})
	for i := range nodes {
		name := fmt.Sprint("n", i)
		c.do(&statepb.Command{Command: &statepb.Command_JoinNode{JoinNode: &statepb.Node{Name: name, Key: []byte(name)}}})
		c.advertise(name, &schedv1.Device{Id: "0"}, &schedv1.Device{Id: "1"})
	}
	return c
}

func adminToken(id string) *statepb.Token {
	return &statepb.Token{Details: &schedv1.Token{Id: id, Role: schedv1.Role_ROLE_ADMIN}}
}

func (c *cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) bytesOf(s *State) []byte {
	var snapshot bytes.Buffer
	c.must(s.Snapshot()(&snapshot))
	return snapshot.Bytes()
}

func (c *cluster) try(command *statepb.Command) Result {
	c.t.Helper()
	command.Actor = "tester"
	entry, err := Encode(c.now, []*statepb.Command{command})
	c.must(err)
	c.index++
	c.must(c.twin.Restore(bytes.NewReader(c.bytesOf(c.twin))))
	_, err = c.twin.Apply(c.index, entry)
	c.must(err)
	applied, err := c.Apply(c.index, entry)
	c.must(err)
	c.must(c.view.Check())
	if !bytes.Equal(c.bytesOf(c.State), c.bytesOf(c.twin)) {
		c.t.Fatalf("a replica that came from a snapshot differs after %v", command)
	}
	return applied.(*Applied).Results[0]
}

// do applies a command, and the placements that follow from it.
func (c *cluster) do(command *statepb.Command) Result {
	c.t.Helper()
	result := c.try(command)
	c.must(result.Err)
	c.pass(0)
	return result
}

func (c *cluster) pass(d time.Duration) {
	c.t.Helper()
	c.now = c.now.Add(d)
	for _, command := range c.view.Plan(c.now, nil, nil).Commands {
		c.must(c.try(command).Err)
	}
}

func (c *cluster) advertise(node string, devices ...*schedv1.Device) {
	c.t.Helper()
	c.do(&statepb.Command{Command: &statepb.Command_Inventory{Inventory: &statepb.NodeInventory{Node: node, Inventory: &wire.Inventory{
		Address: node, CpuMilli: 8000, Supplies: []*schedv1.Supply{{Name: "backend-process", Amount: 1}}, Devices: devices,
	}}}})
}

func (c *cluster) submission(key string, spec *schedv1.JobSpec) *statepb.Command {
	spec.Command = []string{"work"}
	c.must(jobspec.Complete(spec))
	return &statepb.Command{Command: &statepb.Command_Submit{Submit: &statepb.Submit{Owner: "owner", IdempotencyKey: key, Spec: spec}}}
}

func (c *cluster) submit(spec *schedv1.JobSpec) uint64 {
	c.t.Helper()
	return c.do(c.submission("", spec)).Job
}

func (c *cluster) cancel(ref *schedv1.JobRef) {
	c.t.Helper()
	c.do(&statepb.Command{Command: &statepb.Command_Cancel{Cancel: ref}})
}

func (c *cluster) configure(change *schedv1.Settings) {
	c.do(&statepb.Command{Command: &statepb.Command_Configure{Configure: change}})
}

func (c *cluster) lose(node string) {
	c.t.Helper()
	c.do(&statepb.Command{Command: &statepb.Command_NodeDown{NodeDown: node}})
}

func (c *cluster) regain(node string) {
	c.t.Helper()
	c.do(&statepb.Command{Command: &statepb.Command_NodeUp{NodeUp: node}})
}

func (c *cluster) job(id uint64) *schedv1.Job {
	c.t.Helper()
	job, err := c.view.Describe(&schedv1.JobRef{Id: id})
	c.must(err)
	return job
}

func (c *cluster) expect(id uint64, state schedv1.JobState, attempt uint32) *schedv1.Job {
	c.t.Helper()
	job := c.job(id)
	if job.GetState() != state || job.GetAttempt() != attempt {
		c.t.Fatalf("wanted %v in attempt %d, got %v", state, attempt, job)
	}
	return job
}

// part is one node's share of an attempt, with one rank.
type part struct {
	*cluster
	node string
	id   *wire.AttemptID
	rank uint32
}

func (c *cluster) parts(job uint64, position uint32) (parts []part) {
	e := c.view.elements.get(elementKey{job, position})
	for rank, share := range active(e).GetShares() {
		parts = append(parts, part{c, share.GetNode(), attemptKey(e, active(e)).ID(), uint32(rank)})
	}
	return parts
}

// start prepares and starts a job's placed attempt.
func (c *cluster) start(job uint64) []part {
	c.t.Helper()
	parts := c.parts(job, 0)
	for _, p := range parts {
		p.report(&wire.Report{Prepared: true})
	}
	for _, p := range parts {
		p.report(&wire.Report{Tasks: []*wire.TaskReport{{Rank: p.rank, StartedNs: 1}}})
	}
	return parts
}

func (p part) report(r *wire.Report) {
	p.t.Helper()
	r.Id = p.id
	p.do(&statepb.Command{Command: &statepb.Command_Report{Report: &statepb.NodeReport{Node: p.node, Report: r}}})
}

// end reports a task that ended at a time on its node's clock. Cause 0 is a success, or an obeyed stop.
func (p part) end(at int64, cause schedv1.Cause, code int32) {
	p.t.Helper()
	task := &wire.TaskReport{Rank: p.rank, StartedNs: 1, EndedNs: at, ExitCode: code}
	if cause != 0 {
		task.Failure = &schedv1.Failure{Cause: cause, ExitCode: code, Rank: &p.rank}
	}
	p.report(&wire.Report{Prepared: true, Released: true, Tasks: []*wire.TaskReport{task}})
}

func (p part) succeed() { p.end(2, 0, 0) }
func (p part) fail()    { p.end(2, schedv1.Cause_CAUSE_EXIT, 7) }

func (p part) assignment() *wire.Assignment {
	for _, a := range p.view.Assignments(p.node) {
		if a.GetId().Key() == p.id.Key() {
			return a
		}
	}
	return nil
}
