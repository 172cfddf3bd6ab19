package scheduler

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/raftstore"
	"github.com/sched/sched/scheduler/internal/depot"
	"github.com/sched/sched/scheduler/internal/state"
)

const (
	startPoll       = 5 * time.Millisecond
	memberPoll      = 250 * time.Millisecond
	announceEvery   = time.Second
	announceTimeout = 5 * time.Second
	complainEvery   = 10 * time.Second
)

func (s *server) isRecorded(v *state.View) bool {
	return proto.Equal(v.Member(s.self.GetName()).GetServer(), s.self)
}

// standing reports whether the cluster has a leader, and this server a vote and the right addresses.
func (s *server) standing() (servers []*wire.Server, good bool) {
	s.state.Read(func(v *state.View) { servers, good = v.Servers(), s.isRecorded(v) })
	return servers, good && s.store.Leader() != "" &&
		slices.ContainsFunc(s.store.Members(), func(m raftstore.Member) bool { return m.Name == s.self.GetName() && m.Voter })
}

// keepMembership joins, tells the cluster of new addresses, and learns of the
// others'. It fails when the cluster will not have this server.
func (s *server) keepMembership(ctx context.Context) error {
	var announced time.Time
	var written []string
	complained := time.Now()
	for poll := startPoll; pause(ctx, poll); {
		servers, good := s.standing()
		if !good {
			if time.Since(announced) < announceEvery || s.store.Leader() == s.self.GetName() {
				continue
			}
			announced = time.Now()
			// One that has joined since the last poll may be the only one left to ask.
			s.cluster.Include(wire.APIs(servers))
			switch err := s.announce(ctx); {
			case connect.IsWireError(err) && (connect.CodeOf(err) == connect.CodePermissionDenied || connect.CodeOf(err) == connect.CodeFailedPrecondition):
				return err
			case err != nil && ctx.Err() == nil && time.Since(complained) > complainEvery:
				complained = time.Now()
				s.Log.Warn("waiting for the cluster", "cause", err)
			}
			continue
		}
		complained = time.Now()
		addresses, wasMember := wire.APIs(servers), s.remembered().Member
		s.cluster.Learn(addresses)
		err := s.remember(func(stored *stored) { stored.Member, stored.Peers = true, peersAmong(servers, stored.Name) })
		if err == nil && !slices.Equal(addresses, written) {
			err = s.writeAdminFile(addresses)
		}
		if err == nil {
			written = addresses
		} else if !wasMember || !errors.Is(err, syscall.ENOSPC) { // the older files will do until there is room
			return err
		}
		if poll == startPoll && s.Ready != nil {
			// A rolling restart goes on to the next server now, so this one must be able to commit.
			if len(servers) > 1 && s.catchUp(ctx) != nil {
				continue
			}
			s.Ready(s.self.GetApi())
		}
		poll = memberPoll
	}
	return nil
}

func (s *server) announce(ctx context.Context) error {
	stored := s.remembered()
	// A majority of the voters must hold each file, also with this one among them.
	if !stored.Member {
		if err := s.depot.Repair(ctx, everything); err != nil {
			return fmt.Errorf("copying the cluster's logs and files: %w", err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, announceTimeout)
	defer cancel()
	_, err := wireconnect.NewFleetClient(s.cluster, link.BaseURL).Announce(ctx,
		&wire.AnnounceRequest{Server: s.self, Instance: stored.Instance, Joining: !stored.Member})
	return err
}

func (s *server) writeAdminFile(addresses []string) error {
	stored := s.remembered()
	if stored.AdminSecret == nil {
		return nil
	}
	token, err := identity.FormatToken(&wire.Invitation{Servers: addresses, Pin: identity.Digest(stored.CACertificate), Secret: stored.AdminSecret})
	if err != nil {
		return fmt.Errorf("cannot make the admin's token: %w", err)
	}
	return (&client.Config{Token: token}).Save(filepath.Join(s.Data, AdminFile))
}

func (s *server) depotPeers() (peers []depot.Peer) {
	members := s.store.Members()
	if stored := s.remembered(); !stored.Member {
		for _, address := range stored.peerAddresses() {
			peers = append(peers, depot.Peer{URL: "https://" + address, Voter: true})
		}
		return peers
	}
	s.state.Read(func(v *state.View) {
		for _, m := range members {
			if m.Name != s.self.GetName() {
				peers = append(peers, depot.Peer{URL: "https://" + v.Member(m.Name).GetServer().GetApi(), Voter: m.Voter})
			}
		}
	})
	return peers
}
