package raftstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
)

// ErrNoMember says that the cluster has no server of the given name.
var ErrNoMember = errors.New("no such server")

// Member is one server of the cluster.
type Member struct {
	Name, Address string
	Voter, Leader bool
}

// Members lists the servers by name, as this one last heard of them.
func (s *Store) Members() []Member {
	leader := s.Leader()
	var members []Member
	for _, server := range servers(s.raft) {
		m := Member{Name: string(server.ID), Address: string(server.Address), Voter: server.Suffrage == raft.Voter}
		m.Leader = m.Name == leader
		if m.Name == s.config.Name {
			m.Address = s.config.Advertise
		}
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	return members
}

// Unreachable reports whether this server leads, and its last heartbeat did not reach the named one.
func (s *Store) Unreachable(name string) bool {
	r := s.currentReign()
	return r != nil && s.transport.followers.get(name, r.term).away
}

func servers(r *raft.Raft) []raft.Server { return r.GetConfiguration().Configuration().Servers }

func findServer(r *raft.Raft, name string) (raft.Server, bool) {
	for _, server := range servers(r) {
		if string(server.ID) == name {
			return server, true
		}
	}
	return raft.Server{}, false
}

func (s *Store) voters() []string {
	var names []string
	for _, server := range servers(s.raft) {
		if server.Suffrage == raft.Voter {
			names = append(names, string(server.ID))
		}
	}
	return names
}

func alone(name, address string) raft.Configuration {
	return raft.Configuration{Servers: []raft.Server{{Suffrage: raft.Voter, ID: raft.ServerID(name), Address: raft.ServerAddress(address)}}}
}

// AddMember adds a server, or changes its address. A new server gets its vote once it has caught up.
// One that lost its folder has forgotten its votes, and must be removed before it is added again.
func (s *Store) AddMember(ctx context.Context, name, address string) error {
	if name == "" || address == "" {
		return fmt.Errorf("a server needs a name and an address, but has %q and %q", name, address)
	}
	return s.changeMembers(ctx, func(*reign) error {
		if name == s.config.Name && address != s.config.Advertise {
			return fmt.Errorf("%s is the name of the leader, at %s; give the server at %s another", name, s.config.Advertise, address)
		}
		for _, server := range servers(s.raft) {
			if string(server.Address) != address {
				continue
			}
			if string(server.ID) != name {
				return fmt.Errorf("%s is the address of the server %s; remove that one first", address, server.ID)
			}
			// The entry that added it may not be committed yet.
			return s.outcome(s.raft.Barrier(0).Error())
		}
		s.transport.followers.forget(name) // what was known of an earlier server of that name
		return s.outcome(s.raft.AddNonvoter(raft.ServerID(name), raft.ServerAddress(address), 0, 0).Error())
	})
}

// RemoveMember removes a server, unless the others would be left without a live quorum.
// Asked to remove itself, the leader hands over and returns ErrNotLeader: ask the new leader.
func (s *Store) RemoveMember(ctx context.Context, name string) error {
	return s.changeMembers(ctx, func(r *reign) error {
		if _, ok := findServer(s.raft, name); !ok {
			return fmt.Errorf("%w: %q", ErrNoMember, name)
		}
		if err := s.checkQuorumWithout(ctx, r, name); err != nil {
			return err
		}
		if name != s.config.Name {
			return s.outcome(s.raft.RemoveServer(raft.ServerID(name), 0, 0).Error())
		}
		if err := s.handOver(ctx, r); err != nil && s.holds(r) {
			return fmt.Errorf("cannot remove the leader %s: %w", name, err)
		}
		return fmt.Errorf("%w: %s has handed over, so that the new leader can remove it", ErrNotLeader, name)
	})
}

func (s *Store) checkQuorumWithout(ctx context.Context, r *reign, name string) error {
	rest := slices.DeleteFunc(s.voters(), func(voter string) bool { return voter == name })
	if len(rest) == 0 {
		return fmt.Errorf("cannot remove %s: it is the only voter; add another server first", name)
	}
	patience, cancel := context.WithTimeout(ctx, s.config.ElectionTimeout)
	defer cancel()
	var silent []string
	live := s.callRoll(patience, r, func(answered func(string) bool) bool {
		silent = slices.DeleteFunc(slices.Clone(rest), answered)
		return majority(rest, answered)
	})
	switch {
	case live:
		return nil
	case ctx.Err() != nil || !s.holds(r):
		return s.notLeader(ctx)
	}
	return fmt.Errorf("cannot remove %s: the other %d voters would have no quorum, with no answer from %s; bring back or remove those first",
		name, len(rest), strings.Join(silent, ", "))
}

// changeMembers runs one change at a time, each to its end even if its caller leaves,
// so that none acts on a membership that another is about to alter.
func (s *Store) changeMembers(ctx context.Context, change func(*reign) error) error {
	r, err := s.awaitReign(ctx)
	if err != nil {
		return err
	}
	select {
	case s.changingMembers <- struct{}{}:
	case <-r.ctx.Done():
		return s.notLeader(ctx)
	case <-ctx.Done():
		return s.notLeader(ctx)
	}
	return s.await(ctx, func() error {
		defer func() { <-s.changingMembers }()
		if !s.holds(r) {
			return s.notLeader(ctx)
		}
		return change(r)
	})
}

// tendMembers gives a vote to each server that has caught up, and records the leader's own address if it has moved.
func (s *Store) tendMembers(r *reign) {
	due := func() (raft.Server, bool) {
		for _, server := range servers(s.raft) {
			name := string(server.ID)
			if name == s.config.Name && string(server.Address) != s.config.Advertise {
				server.Address = raft.ServerAddress(s.config.Advertise)
				return server, true
			}
			if server.Suffrage != raft.Voter && s.transport.followers.get(name, r.term).caughtUp {
				return server, true
			}
		}
		return raft.Server{}, false
	}
	for s.transport.followers.changed.until(r.ctx, func() bool { _, ok := due(); return ok }) {
		err := s.changeMembers(r.ctx, func(*reign) error {
			server, ok := due()
			if !ok {
				return nil
			}
			s.config.Logger.Info("recording a voter", "server", server.ID, "address", server.Address)
			return s.raft.AddVoter(server.ID, server.Address, 0, 0).Error()
		})
		if err != nil {
			if !pause(r.ctx, s.config.ElectionTimeout) {
				return
			}
			s.config.Logger.Warn("cannot record a voter", "error", err)
		}
	}
}
