package raftstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
)

func TestNewServerVotesOnlyOnceCaughtUp(t *testing.T) {
	c := newCluster(t, 1, never)
	a := c.apply("x")
	a.compact(t)
	for range 2 {
		must(t, a.AddMember(t.Context(), "b", "wrong"))
	}
	c.apply("an absent newcomer holds nothing up")
	if got, want := a.Members(), []Member{{"a", "a", true, true}, {"b", "wrong", false, false}}; !slices.Equal(got, want) {
		t.Fatalf("members are %v, want %v", got, want)
	}
	wantError(t, a.AddMember(t.Context(), "c", "wrong"), "address of the server b")
	wantError(t, a.AddMember(t.Context(), "a", "elsewhere"), "name of the leader")

	b := c.join(t.TempDir(), new(listMachine))
	if got, want := a.Members()[1], (Member{"b", "b", true, false}); got != want {
		t.Fatalf("b is %v, want %v", got, want)
	}
	eventually(t, "b has everything", func() bool { return slices.Equal(a.machine.entries(), b.machine.entries()) })
}

func TestVoterMovesWhileItsVoteIsNeeded(t *testing.T) {
	c := newCluster(t, 2, never)
	a, b := c.servers[0], c.servers[1]
	b.kill()
	var err error
	b.Store, err = Open(c.config("b", "moved", b.dir), new(listMachine))
	must(t, err)
	must(t, a.AddMember(t.Context(), "b", "moved"))
	c.apply("x")
	if got, want := a.Members()[1], (Member{"b", "moved", true, false}); got != want {
		t.Fatalf("b is %v, want %v", got, want)
	}
}

func TestRemoveKeepsALiveQuorum(t *testing.T) {
	c := newCluster(t, 3, testElection)
	c.servers[2].kill()
	for _, name := range []string{"a", "b"} {
		c.onLeader(func(ctx context.Context, leader *server) error {
			err := leader.RemoveMember(ctx, name)
			if errors.Is(err, ErrNotLeader) {
				return err
			}
			wantError(t, err, "cannot remove "+name, "no answer from", "c; bring back")
			return nil
		})
	}
}

func TestRemoveDownToOne(t *testing.T) {
	c := newCluster(t, 3, never)
	a, b := c.servers[0], c.servers[1]
	c.servers[2].kill()
	if err := a.RemoveMember(t.Context(), "z"); !errors.Is(err, ErrNoMember) {
		t.Fatalf("removing a stranger: %v", err)
	}
	must(t, a.RemoveMember(t.Context(), "c"))

	if err := a.RemoveMember(t.Context(), "a"); !errors.Is(err, ErrNotLeader) || a.Leader() != "b" {
		t.Fatalf("removing the leader: %v, and %q leads", err, a.Leader())
	}
	c.onLeader(func(ctx context.Context, s *server) error { return s.RemoveMember(ctx, "a") })
	a.kill()
	c.apply("alone")
	wantError(t, b.RemoveMember(t.Context(), "b"), "the only voter")
}

func TestKilledLeaderIsReplacedAndNothingIsLost(t *testing.T) {
	c := newCluster(t, 3, 0) // the default time-out
	c.apply("acknowledged").kill()
	if !c.leader().machine.has("acknowledged") {
		t.Fatal("the new leader serves without the entry")
	}
}

// With no election timer, only a handover can bring a new leader.
func TestRollingRestartNeedsNoElectionTimer(t *testing.T) {
	c := newCluster(t, 3, never)
	var want []string
	for i := range 6 {
		old := c.leader()
		changed := c.except(old)[0].LeaderChanged()
		must(t, old.Close())
		<-changed
		want = append(want, fmt.Sprint(i))
		c.apply(want[i])
		c.start(old, new(listMachine))
		eventually(t, "it is back", func() bool { return old.machine.has(want[i]) })
		wantEntries(t, old.machine, want...)
	}
}

func TestHandoverPassesOverADeadFollower(t *testing.T) {
	c := newCluster(t, 5, never)
	leader := c.apply("x")
	dead := c.except(leader)[0]
	eventually(t, "its log is complete", func() bool { return dead.machine.has("x") })
	dead.kill()
	must(t, leader.Close())
	wantEntries(t, c.apply("y").machine, "x", "y")
}
