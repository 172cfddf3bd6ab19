package raftstore

import (
	"context"
	"errors"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

// Each test here pins down a way in which hashicorp/raft or bbolt, used plainly, gives a wrong answer or stalls.

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestNewLeaderServesOnlyAfterTheBarrier(t *testing.T) {
	var slow gate
	defer slow.open()
	c := newCluster(t, 1, never)
	a := c.servers[0]
	b := c.join(t.TempDir(), &listMachine{beforeApply: func(string) error { slow.pass(); return nil }})
	seen := make(chan int, 1)
	go b.Lead(t.Context(), func(context.Context) { seen <- len(b.machine.entries()) })

	slow.shut()
	c.apply("x")
	c.apply("y")
	must(t, a.handOver(t.Context(), a.currentReign()))
	eventually(t, "raft claims that b leads and has applied everything", func() bool {
		return b.Leader() == "b" && b.raft.AppliedIndex() == b.raft.LastIndex()
	})
	if err := b.Verify(soon(t)); !errors.Is(err, ErrNotLeader) {
		t.Fatalf("with nothing applied, Verify says %v", err)
	}
	slow.open()
	if n := <-seen; n != 2 {
		t.Fatalf("Lead began with %d of 2 entries applied", n)
	}
	must(t, b.Verify(t.Context()))
}

func TestUnknownOutcomeMayStillBeApplied(t *testing.T) {
	c := newCluster(t, 2, 3*testElection)
	leader := c.leader()
	wire := c.link(leader.name, c.except(leader)[0].name)
	wire.answers.shut()
	if _, err := leader.Apply(t.Context(), []byte("x")); !errors.Is(err, ErrUnknown) {
		t.Fatalf("Apply without a quorum says %v", err)
	}
	wire.answers.open()
	wantEntries(t, c.leader().machine, "x")
}

// Raft's own time-out covers only the queueing.
func TestApplyHonoursItsContext(t *testing.T) {
	c := newCluster(t, 2, never)
	c.link("a", "b").requests.shut()
	ctx := soon(t)
	if _, err := c.servers[0].Apply(ctx, []byte("sent")); !errors.Is(err, ErrUnknown) || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("Apply says %v", err)
	}
	if _, err := c.servers[0].Apply(ctx, []byte("not sent")); !errors.Is(err, ErrNotLeader) {
		t.Fatalf("Apply with an ended context says %v", err)
	}
	c.link("a", "b").requests.open()
	wantEntries(t, c.apply("last").machine, "sent", "last")
}

func TestWritingASnapshotHoldsNothingUp(t *testing.T) {
	var slow gate
	defer slow.open()
	slow.shut()
	c := emptyCluster(t, never)
	a := c.add(t.TempDir(), &listMachine{beforePersist: slow.pass})
	c.apply("before")
	a.fsm.snapshotDue.send()
	eventually(t, "the snapshot is being written", func() bool { return slow.waiting.Load() == 1 })
	c.apply("during")
	slow.open()
	must(t, a.Close())
	c.start(a, new(listMachine))
	wantEntries(t, a.machine, "before", "during")
	if a.machine.restores != 1 {
		t.Fatal("there was no snapshot")
	}
}

// Followers apply later than the leader, so only the leader may say what has happened.
func TestOnlyTheLeaderVouchesForItsState(t *testing.T) {
	var slow gate
	defer slow.open()
	slow.shut()
	c := newCluster(t, 1, never)
	b := c.join(t.TempDir(), &listMachine{beforeApply: func(string) error { slow.pass(); return nil }})
	wantEntries(t, c.apply("x").machine, "x")
	wantEntries(t, b.machine)
	if err := b.Verify(t.Context()); !errors.Is(err, ErrNotLeader) {
		t.Fatalf("a follower that lags says %v", err)
	}
}

// Raft lengthens its back-off with each failure that it is told of, so it must be told of none.
func TestAbsentFollowerBuildsUpNoBackoff(t *testing.T) {
	c := newCluster(t, 2, never)
	a, b := c.servers[0], c.servers[1]
	b.kill()
	req := &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("a"), Addr: []byte("a")},
		Term:      a.raft.CurrentTerm(), PrevLogEntry: 1, PrevLogTerm: 1,
	}
	outcome := make(chan error, 1)
	go func() { outcome <- a.transport.AppendEntries("b", "b", req, new(raft.AppendEntriesResponse)) }()
	before := c.dialsTo("b").Load()
	eventually(t, "many attempts have failed", func() bool { return c.dialsTo("b").Load() > before+12 })
	c.start(b, new(listMachine))
	must(t, <-outcome)
	c.apply("needs b")
}

func TestIsolatedFollowerDoesNotRaiseItsTerm(t *testing.T) {
	c := newCluster(t, 3, testElection)
	leader := c.leader()
	isolated := c.except(leader)[0]
	for _, s := range c.except(isolated) {
		c.link(s.name, isolated.name).requests.shut()
		c.link(isolated.name, s.name).requests.shut()
	}
	eventually(t, "it stands for election", func() bool { return isolated.raft.State() == raft.Candidate })
	eventually(t, "it has asked for votes twice", func() bool { return c.link(isolated.name, leader.name).requests.waiting.Load() >= 2 })
	if mine, theirs := isolated.raft.CurrentTerm(), leader.raft.CurrentTerm(); mine > theirs {
		t.Fatalf("its term rose to %d, past %d: pre-vote is off", mine, theirs)
	}
}

// deposeQuietly makes b the leader and commits an entry there, while a hears nothing of it.
func deposeQuietly(t *testing.T, c *cluster) {
	b := c.servers[1]
	c.link("b", "a").requests.shut()
	b.transport.deliver(raft.RPC{
		Command:  &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}},
		RespChan: make(chan raft.RPCResponse, 1),
	})
	eventually(t, "b leads", func() bool { return b.readyReign() != nil })
	_, err := b.Apply(t.Context(), []byte("a lacks this"))
	must(t, err)
}

func TestVerifyIgnoresAnswersFromBeforeItBegan(t *testing.T) {
	c := newCluster(t, 3, never)
	a, toB := c.servers[0], c.link("a", "b")
	c.link("a", "c").requests.shut()
	toB.answers.shut()
	a.raft.VerifyLeader()
	eventually(t, "b's answers to a heartbeat and an append are on their way", func() bool { return toB.answers.waiting.Load() == 2 })
	toB.requests.shut()
	deposeQuietly(t, c)

	plain, ours := a.raft.VerifyLeader(), make(chan error, 1)
	go func() { ours <- a.Verify(soon(t)) }()
	time.AfterFunc(30*time.Millisecond, toB.answers.open)
	if err := <-ours; !errors.Is(err, ErrNotLeader) {
		t.Fatalf("a deposed leader's Verify says %v", err)
	}
	t.Logf("raft's VerifyLeader says %v", a.await(soon(t), plain.Error))
}

func TestVerifyIgnoresServersWithoutAVote(t *testing.T) {
	c := newCluster(t, 3, never)
	a := c.servers[0]
	c.link("a", "d").requests.shut()
	c.add(t.TempDir(), new(listMachine))
	must(t, a.AddMember(t.Context(), "d", "d"))
	a.changingMembers <- struct{}{} // keeps d from being promoted
	for _, s := range c.servers[1:3] {
		eventually(t, "the log is complete", func() bool { return s.raft.LastIndex() == a.raft.LastIndex() })
		c.link("a", s.name).requests.shut()
	}
	c.link("b", "d").requests.shut()
	deposeQuietly(t, c)
	c.link("a", "d").requests.open()

	if err := a.raft.VerifyLeader().Error(); err != nil {
		t.Fatalf("raft's VerifyLeader no longer counts them: %v", err)
	}
	if err := a.Verify(soon(t)); !errors.Is(err, ErrNotLeader) {
		t.Fatalf("a deposed leader's Verify says %v", err)
	}
}

// With raft's NotifyCh, a listener that lags would stop raft.
func TestSlowListenerHoldsNothingUpAndNeverOverlaps(t *testing.T) {
	c := newCluster(t, 2, never)
	a := c.servers[0]
	var slow gate
	defer slow.open()
	slow.shut()
	var calls, running atomic.Int32
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		a.Lead(context.Background(), func(ctx context.Context) {
			if calls.Add(1); running.Add(1) > 1 {
				t.Error("two calls at once")
			}
			<-ctx.Done()
			slow.pass()
			running.Add(-1)
		})
	}()
	eventually(t, "the first call", func() bool { return calls.Load() == 1 })
	for range 6 {
		leader := c.apply("x")
		must(t, leader.handOver(t.Context(), leader.currentReign()))
	}
	if c.leader() != a || calls.Load() != 1 || slow.waiting.Load() != 1 {
		t.Fatalf("%d calls, of which %d have seen their context end", calls.Load(), slow.waiting.Load())
	}
	slow.open()
	eventually(t, "the call for the current term", func() bool { return calls.Load() == 2 })
	a.kill()
	<-returned
}

// A stored freelist is rewritten by every commit, and is long once the log has been trimmed.
func TestCommitsStaySmallAfterTrimming(t *testing.T) {
	l, _, err := openLog(filepath.Join(t.TempDir(), logName), true, 0)
	must(t, err)
	defer l.bolt.Close()
	entries := make([]*raft.Log, 5*deleteBatch)
	for i := range entries {
		entries[i] = &raft.Log{Index: uint64(i + 1), Data: make([]byte, 4<<10)}
	}
	last := uint64(len(entries))
	must(t, l.StoreLogs(entries))
	must(t, l.DeleteRange(1, last-1))
	if first, err := l.FirstIndex(); first != last || err != nil {
		t.Fatalf("the log begins at %d (%v), want %d", first, err, last)
	}
	written := func(stats bbolt.Stats) int64 { return stats.TxStats.GetPageAlloc() }
	before := written(l.bolt.Stats())
	must(t, l.StoreLogs([]*raft.Log{{Index: last + 1}}))
	if n := written(l.bolt.Stats()) - before; n > max(32<<10, 4*int64(pageSize)) {
		t.Fatalf("a commit of one empty entry wrote %d bytes", n)
	}
}

func TestLargeEntriesGoInSmallBatches(t *testing.T) {
	large, small := &raft.Log{Data: make([]byte, maxBatchBytes+1)}, &raft.Log{Data: make([]byte, 1)}
	for _, c := range []struct {
		entries []*raft.Log
		want    int
	}{{[]*raft.Log{small, small}, 2}, {[]*raft.Log{small, small, large}, 2}, {[]*raft.Log{large, small}, 1}} {
		if got := len(limitBatch(c.entries)); got != c.want {
			t.Errorf("a batch of %d, want %d", got, c.want)
		}
	}
}
