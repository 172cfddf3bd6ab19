package replication

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/sched/sched/integration/internal/rig"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
)

func TestAnyServerAnswers(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 1)
	wantMembers(t, c.Shell, "s1", "s2", "s3")

	var servers []*client.Client
	for _, server := range c.Servers {
		servers = append(servers, c.Via(server).Client())
	}
	for round := range 90 {
		writer, reader := servers[round%3], servers[round/3%3]
		made, err := writer.Submit(t.Context(), heldJob(fmt.Sprint("job-", round)))
		rig.Must(t, err)
		got, err := reader.GetJob(t.Context(), &schedv1.GetJobRequest{Job: &schedv1.JobRef{Id: made.GetId()}})
		rig.Must(t, err)
		wantEqual(t, "the job just written", got.GetJob().GetName(), fmt.Sprint("job-", round))
	}

	followers := c.Followers()
	first, second := c.Via(followers[0]), c.Via(followers[1])
	keepsake(t, first)(second)
	id := first.Submit("--", "sh", "-c", "echo up; sleep 600")
	second.AwaitLog(id, "up", 1)
	wantEqual(t, "exec through a follower", second.Run("exec", id, "--", "printenv", "SCHED_JOB_ID"), id)
	rig.Contains(t, c.Login("ada").Via(followers[0]).Exits(125, "logs", id).Stderr, "belongs to")
	rig.Contains(t, c.Run("cluster", "verify", "--data", followers[0].Data), "s1", "s2", "s3")
}

func TestFiveServersOutliveTwo(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 1)
	early := c.Via(c.Servers[0]) // like the agent, it has to learn of the others
	for range 4 {
		c.AddServer()
	}
	kept := keepsake(t, early)
	c.Servers[0].Kill()
	c.Leader().Kill()
	kept(early)
	keepsake(t, early)(early)
}

func TestEveryServerIsReplaced(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 1)
	kept, counter := keepsake(t, c.Shell), startCounter(c.Shell)
	for range 2 {
		old, fresh := c.Leader(), c.AddServer()
		c.Shell = c.Via(fresh)
		counter.Config = c.Config
		counter.awaitMore()
		c.Run("cluster", "remove", old.Name)
		rig.Contains(t, old.AwaitExit(), old.Name+" has been removed from the cluster")
		wantMembers(t, c.Shell, fresh.Name)
		kept(c.Shell)
		counter.awaitMore()
	}
	counter.finish()
	rig.Contains(t, c.Exits(125, "cluster", "remove", "s3").Stderr, "the only voter")
	rig.Contains(t, c.Exits(125, "cluster", "remove", "s1").Stderr, `no server "s1"`)
}

func TestFilesFromBeforeTheOthersJoinedOutliveTheFounder(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 1)
	kept := keepsake(t, c.Shell)
	c.AddServer()
	c.Shell = c.Via(c.AddServer())
	c.Members() // the client learns of the others
	c.Servers[0].Kill()
	kept(c.Shell)
}

func TestFilesOutliveTheRemovalOfBothTheirHolders(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 1)
	absent := c.Followers()[0]
	absent.Kill()
	kept := keepsake(t, c.Shell)
	c.Shell = c.Via(absent.Start())
	for _, server := range c.Servers {
		if server != absent {
			c.Run("cluster", "remove", server.Name)
			server.Kill()
		}
	}
	kept(c.Shell)
}

func TestMembersShowsWhichServerIsDown(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 0)
	down := c.Leader()
	unreachable := func() (names []string) {
		for _, m := range c.Members() {
			if m.Unreachable {
				names = append(names, m.Name)
			}
		}
		return names
	}
	down.Kill()
	rig.Eventually(t, "the dead server alone is unreachable", func() bool { return slices.Equal(unreachable(), []string{down.Name}) })
	rig.Contains(t, c.Exits(0, "cluster", "members").Stdout, "unreachable")
	down.Start()
	rig.Eventually(t, "every server is reached", func() bool { return len(unreachable()) == 0 })
}

func TestDeadServerIsReplacedUnderItsName(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 1)
	dead, other := c.Servers[1], c.Servers[2]
	dead.Kill()
	kept := keepsake(t, c.Shell)
	rig.Contains(t, c.Exits(125, "cluster", "remove", other.Name).Stderr, "no quorum", dead.Name)

	// It has forgotten its votes, so it may not simply take its place again.
	rig.Must(t, os.RemoveAll(dead.Data))
	dead.Launch()
	rig.Contains(t, dead.AwaitExit(), "sched cluster remove s2")
	c.Run("cluster", "remove", dead.Name)
	dead.Start()
	wantMembers(t, c.Shell, "s1", "s2", "s3")
	c.Servers[0].Kill()
	kept(c.Shell)
}

func TestServerRemovedWhileDownStaysOut(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 0)
	gone := c.Followers()[1]
	gone.Stop()
	c.Run("cluster", "remove", gone.Name)
	gone.Launch()
	rig.Contains(t, gone.AwaitExit(), "has been removed from the cluster")
	wantEqual(t, "the number of members", len(c.Members()), 2)
}

func TestServersMoveOneByOne(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 3, 1)
	counter := startCounter(c.Shell)
	for _, server := range c.Servers {
		server.Stop()
		server.Args[slices.Index(server.Args, "--listen")+1] = "127.0.0.2:0"
		server.Start()
		counter.awaitMore()
	}
	for _, m := range c.Members() {
		rig.Contains(t, m.Address, "127.0.0.2:")
	}
	counter.finish()
}

func TestOnlyAServersTokenJoinsAServer(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, 1, 0)
	revoked := c.Run("token", "create", "--role", "server")
	tokens := rig.JSON[[]struct{ ID string }](c.Shell, "token", "list")
	c.Run("token", "revoke", tokens[len(tokens)-1].ID)
	for token, refusal := range map[string]string{revoked: "revoked", c.Run("token", "create", "--role", "agent"): "role server"} {
		refused := c.Exits(125, "server", "--data", t.TempDir(), "--name", "stranger", "--listen", "127.0.0.1:0", "--join", token)
		rig.Contains(t, refused.Stderr, "cannot join", refusal)
	}
	wantMembers(t, c.Shell, "s1")
}
