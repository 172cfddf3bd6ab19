package state

import (
	"errors"
	"fmt"
	"testing"

	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

func (c *cluster) expectNode(name string, state schedv1.NodeState) *schedv1.Node {
	c.t.Helper()
	n, err := c.view.DescribeNode(name)
	if err != nil || n.GetState() != state {
		c.t.Fatalf("wanted %v, got %v, %v", state, n, err)
	}
	return n
}

func TestDraining(t *testing.T) {
	c := newCluster(t, 1)
	drain := func(on bool) {
		c.do(&statepb.Command{Command: &statepb.Command_Drain{Drain: &schedv1.DrainNodeRequest{Name: "n0", Drain: on}}})
	}
	p := c.start(c.submit(&schedv1.JobSpec{}))[0]
	drain(true)
	c.expectNode("n0", schedv1.NodeState_NODE_STATE_DRAINING)
	next := c.submit(&schedv1.JobSpec{})
	p.succeed()
	c.expectNode("n0", schedv1.NodeState_NODE_STATE_DRAINED)
	if refusal := c.view.Refuse("owner", c.expect(next, queued, 0).GetSpec()); refusal != nil {
		t.Errorf("a drained node does not count as known: %v", refusal)
	}
	drain(false)
	c.expect(next, starting, 1)
}

func TestANameIsBoundToItsKey(t *testing.T) {
	c := newCluster(t, 2)
	id := c.submit(&schedv1.JobSpec{})
	name := c.start(id)[0].node
	join := func(key string) error {
		return c.try(&statepb.Command{Command: &statepb.Command_JoinNode{JoinNode: &statepb.Node{Name: name, Key: []byte(key)}}}).Err
	}
	if same, other := join(name), join("other"); same != nil || !errors.Is(other, ErrConflict) {
		t.Fatalf("with its own key: %v; with another: %v", same, other)
	}
	// A removed node's tasks may run until it is lost.
	c.do(&statepb.Command{Command: &statepb.Command_RemoveNode{RemoveNode: name}})
	if c.expect(id, running, 1); join("other") == nil {
		t.Error("the name is free while its work may run")
	}
	c.lose(name)
	c.expect(id, starting, 2)
	c.must(join("other"))
}

func TestTheLastAdminStays(t *testing.T) {
	c := newCluster(t, 0)
	revoke := &statepb.Command{Command: &statepb.Command_RevokeToken{RevokeToken: "first"}}
	if err := c.try(revoke).Err; !errors.Is(err, ErrConflict) {
		t.Fatalf("got %v", err)
	}
	c.do(&statepb.Command{Command: &statepb.Command_AddToken{AddToken: adminToken("second")}})
	c.do(revoke)
	if entries := c.view.Audit(0, 100); entries[len(entries)-1].GetAction() != "token first: revoked" || entries[len(entries)-1].GetActor() != "tester" {
		t.Errorf("the audit log has %v", entries)
	}
}

func TestAFloodOfJobsHidesNoAdminsAction(t *testing.T) {
	c := newCluster(t, 0)
	flood := &transition{View: c.view, actor: "user"}
	for i := range auditEntries + 10 {
		flood.record("job %d: submitted", i)
	}
	entries := c.view.Audit(0, 2*auditEntries)
	if len(entries) != auditEntries+2 || entries[0].GetAction() != "cluster: founded" || entries[2].GetAction() != fmt.Sprintf("job %d: submitted", 10) {
		t.Errorf("%d entries, beginning with %v", len(entries), entries[:3])
	}
}
