package raftstore

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	pooledConns = 3
	// maxBatchBytes keeps a batch of large entries from outlasting the time-out on every attempt.
	maxBatchBytes = 8 << 20
)

// transport is raft's network transport, with its delays removed and its answers noted.
type transport struct {
	*raft.NetworkTransport
	store     *Store
	raft      atomic.Pointer[raft.Raft] // nil for the first moments
	inbox     chan raft.RPC
	followers followers
}

// Without this method, raft would silently do without pre-vote.
var _ raft.WithPreVote = (*transport)(nil)

func newTransport(s *Store, logger hclog.Logger) *transport {
	t := &transport{store: s, inbox: make(chan raft.RPC), followers: followers{byName: map[string]follower{}}}
	t.NetworkTransport = raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:  newStream(s.config),
		Logger:  logger,
		MaxPool: pooledConns,
		Timeout: max(5*time.Second, 10*s.config.ElectionTimeout),
		// No pipeline: its calls would bypass AppendEntries below.
		MaxRPCsInFlight:         1,
		MsgpackUseNewTimeFormat: true,
	})
	s.background.Go(func() {
		for {
			select {
			case rpc := <-t.NetworkTransport.Consumer():
				t.deliver(rpc)
			case <-s.alive.Done():
				return
			}
		}
	})
	return t
}

func (t *transport) Consumer() <-chan raft.RPC { return t.inbox }

// deliver hands rpc to raft's main loop.
func (t *transport) deliver(rpc raft.RPC) {
	select {
	case t.inbox <- rpc:
	case <-t.store.alive.Done():
	}
}

// SetHeartbeatHandler lets a heartbeat bypass the main loop only if it changes nothing. Raft would
// also store a new term from there, racing with the main loop for as long as the disk takes.
func (t *transport) SetHeartbeatHandler(handle func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(rpc raft.RPC) {
		heartbeat, ok := rpc.Command.(*raft.AppendEntriesRequest)
		if r := t.raft.Load(); ok && r != nil && r.State() == raft.Follower && r.CurrentTerm() == heartbeat.Term {
			handle(rpc)
		} else {
			t.deliver(rpc)
		}
	})
}

// AppendEntries keeps failures from raft, which would back off for up to ten seconds:
// a follower that has returned, or has room again, would be sent nothing for that long.
func (t *transport) AppendEntries(id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	if req.PrevLogEntry == 0 && len(req.Entries) == 0 && req.LeaderCommitIndex == 0 {
		return t.heartbeat(id, target, req, resp)
	}
	req.Entries = limitBatch(req.Entries)
	for {
		err := t.replicate(id, target, req, resp)
		if err == nil {
			if lacksRoom(req, resp) {
				pause(t.store.alive, retryPause)
				resp.NoRetryBackoff = true
			}
			return nil
		}
		if !pause(t.store.alive, retryPause) || !t.leads(id, target, req.Term) {
			return err
		}
	}
}

// lacksRoom recognises entries that matched the follower's log, and were not stored. Any cause but a full disk stops that server.
func lacksRoom(req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) bool {
	return !resp.Success && !resp.NoRetryBackoff && resp.Term <= req.Term
}

func limitBatch(entries []*raft.Log) []*raft.Log {
	size := 0
	for i, entry := range entries {
		if size += len(entry.Data); size > maxBatchBytes && i > 0 {
			return entries[:i]
		}
	}
	return entries
}

func (t *transport) replicate(id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	committed := req.LeaderCommitIndex
	if r := t.raft.Load(); r != nil {
		committed = r.CommitIndex() // req may be old by now
	}
	err := t.NetworkTransport.AppendEntries(id, target, req, resp)
	t.followers.update(string(id), req.Term, func(f *follower) {
		f.caughtUp = err == nil && resp.Success && req.PrevLogEntry+uint64(len(req.Entries)) >= committed
		f.full = err == nil && lacksRoom(req, resp)
	})
	return err
}

func (t *transport) heartbeat(id raft.ServerID, target raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	sent := time.Now()
	err := pastStaleConns(func() error { return t.NetworkTransport.AppendEntries(id, target, req, resp) })
	wasAway := false
	t.followers.update(string(id), req.Term, func(f *follower) {
		wasAway, f.away = f.away, err != nil
		if err == nil && resp.Success {
			f.confirmed = sent
		}
	})
	switch {
	case err != nil && !wasAway && t.store.alive.Err() == nil:
		t.store.config.Logger.Warn("cannot reach a server", "server", id, "address", target, "error", err)
	case err == nil && wasAway:
		t.store.config.Logger.Info("a server is back", "server", id)
	}
	return err
}

// leads reports whether this server still leads in term, with id as a member at target.
func (t *transport) leads(id raft.ServerID, target raft.ServerAddress, term uint64) bool {
	r := t.raft.Load()
	if r == nil || leadingTerm(r) != term {
		return false
	}
	server, _ := findServer(r, string(id))
	return server.Address == target
}

// InstallSnapshot reports a failure only once the follower is back, so that an absence counts as one.
func (t *transport) InstallSnapshot(id raft.ServerID, target raft.ServerAddress, req *raft.InstallSnapshotRequest, resp *raft.InstallSnapshotResponse, data io.Reader) error {
	err := t.NetworkTransport.InstallSnapshot(id, target, req, resp, data)
	if err != nil {
		failed := time.Now()
		for pause(t.store.alive, retryPause) && t.leads(id, target, req.Term) {
			if t.followers.get(string(id), req.Term).confirmed.After(failed) {
				break
			}
		}
	}
	return err
}

// RequestPreVote stands aside while the disk is full, so that a server with room wins.
func (t *transport) RequestPreVote(id raft.ServerID, target raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	if err := t.store.Obstacle(); err != nil {
		return err
	}
	return pastStaleConns(func() error { return t.NetworkTransport.RequestPreVote(id, target, req, resp) })
}

func (t *transport) RequestVote(id raft.ServerID, target raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.RequestVote(id, target, req, resp) })
}

func (t *transport) TimeoutNow(id raft.ServerID, target raft.ServerAddress, req *raft.TimeoutNowRequest, resp *raft.TimeoutNowResponse) error {
	return pastStaleConns(func() error { return t.NetworkTransport.TimeoutNow(id, target, req, resp) })
}

// pastStaleConns repeats call until it has had a fresh connection. Those pooled before a peer
// restarted each fail once, which would cost a round of the election.
func pastStaleConns(call func() error) (err error) {
	for range pooledConns + 1 {
		var network net.Error
		err = call()
		if err == nil || errors.As(err, new(dialError)) || errors.As(err, &network) && network.Timeout() {
			break
		}
	}
	return err
}
