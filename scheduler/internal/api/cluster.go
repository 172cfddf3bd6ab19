package api

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/raftstore"
	"github.com/sched/sched/scheduler/internal/place"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	minGrace, maxGrace = time.Second, 24 * time.Hour
	maxPathBytes       = 4096
	auditPage          = 5000
)

// ListMembers lists the servers.
func (s *Server) ListMembers(context.Context, *schedv1.ListMembersRequest) (*schedv1.ListMembersResponse, error) {
	members := s.Store.Members()
	return read(s, func(v *state.View) (*schedv1.ListMembersResponse, error) {
		resp := &schedv1.ListMembersResponse{}
		for _, m := range members {
			resp.Members = append(resp.Members, &schedv1.Member{
				Name: m.Name, Leader: m.Leader, Voter: m.Voter,
				Address: v.Member(m.Name).GetServer().GetApi(), Unreachable: s.Store.Unreachable(m.Name),
			})
		}
		return resp, nil
	})
}

func (s *Server) member(name string) (m *statepb.Member) {
	s.State.Read(func(v *state.View) { m = v.Member(name) })
	return m
}

// RemoveMember takes a server out, unless the rest would have no live majority.
func (s *Server) RemoveMember(ctx context.Context, req *schedv1.RemoveMemberRequest) (*schedv1.RemoveMemberResponse, error) {
	if err := s.Evacuate(ctx, req.GetName()); err != nil {
		return nil, conflict("%w", err)
	}
	switch err := s.Store.RemoveMember(ctx, req.GetName()); {
	case errors.Is(err, raftstore.ErrNoMember) && s.member(req.GetName()) == nil:
		return nil, notFound("there is no server %q; sched cluster members lists them", req.GetName())
	case errors.Is(err, raftstore.ErrNotLeader) || errors.Is(err, raftstore.ErrUnknown):
		return nil, err
	case err != nil && !errors.Is(err, raftstore.ErrNoMember):
		return nil, conflict("%w", err)
	}
	_, err := propose(ctx, &statepb.Command{Command: &statepb.Command_RemoveMember{RemoveMember: req.GetName()}})
	return &schedv1.RemoveMemberResponse{}, err
}

func nameTaken(name string) error {
	return conflict("the name %s belongs to another server; choose one with --name, or free it with sched cluster remove %s", name, name)
}

// Enrol gives a new server the CA's key.
func (s *Server) Enrol(ctx context.Context, req *wire.EnrolRequest) (*wire.Credentials, error) {
	if err := identity.CheckName(req.GetName()); err != nil {
		return nil, invalid("%w", err)
	}
	if s.member(req.GetName()) != nil {
		return nil, nameTaken(req.GetName())
	}
	s.Log.Info("a new server was given the CA's key", "server", req.GetName(), "by", callerOf(ctx).name)
	return &wire.Credentials{CaCertificate: s.Authority.Certificate.Raw, CaKey: s.CAKey, Servers: s.servers()}, nil
}

// Announce adds the calling server, or updates its addresses.
func (s *Server) Announce(ctx context.Context, req *wire.AnnounceRequest) (*wire.AnnounceResponse, error) {
	name := callerOf(ctx).name
	known, announced := s.member(name), &statepb.Member{Server: req.GetServer(), Instance: req.GetInstance()}
	switch {
	case req.GetServer().GetName() != name:
		return nil, denied("server %s may announce itself only", name)
	case known == nil && !req.GetJoining():
		return nil, denied("server %s has been removed from the cluster; to join again, give it an empty data folder and a token", name)
	case known != nil && known.GetInstance() != req.GetInstance():
		return nil, nameTaken(name)
	case !proto.Equal(known, announced):
		if _, err := propose(ctx, &statepb.Command{Command: &statepb.Command_PutMember{PutMember: announced}}); err != nil {
			return nil, err
		}
	case !req.GetJoining() && s.Store.Leader() != name && !s.moved(name, req.GetServer().GetRaft()):
		// One that is halfway through its removal must not add itself back.
		return &wire.AnnounceResponse{}, nil
	}
	return &wire.AnnounceResponse{}, s.Store.AddMember(ctx, name, req.GetServer().GetRaft())
}

func (s *Server) moved(name, address string) bool {
	for _, m := range s.Store.Members() {
		if m.Name == name {
			return m.Address != address
		}
	}
	return false
}

// Configure changes the settings that are given.
func (s *Server) Configure(ctx context.Context, req *schedv1.ConfigureRequest) (*schedv1.ConfigureResponse, error) {
	if change := req.GetChange(); proto.Size(change) > 0 {
		if err := checkSettings(state.Overlay(state.DefaultSettings(), change)); err != nil {
			return nil, err
		}
		if _, err := propose(ctx, &statepb.Command{Command: &statepb.Command_Configure{Configure: change}}); err != nil {
			return nil, err
		}
	}
	return read(s, func(v *state.View) (*schedv1.ConfigureResponse, error) {
		return &schedv1.ConfigureResponse{Settings: v.Settings()}, nil
	})
}

func checkSettings(s *schedv1.Settings) error {
	if _, err := place.PolicyNamed(s.GetPolicy()); err != nil {
		return invalid("%w", err)
	}
	switch grace, dir := s.GetNodeGrace().AsDuration(), s.GetCheckpointDir(); {
	case grace < minGrace || grace > maxGrace:
		return invalid("node_grace is %v; it must lie between %v and %v", grace, minGrace, maxGrace)
	case dir != "" && (!filepath.IsAbs(dir) || len(dir) > maxPathBytes || strings.ContainsRune(dir, 0)):
		return invalid("checkpoint_dir must be an absolute path, or empty")
	case s.GetRetention().AsDuration() <= 0:
		return invalid("retention must be more than 0")
	case s.GetAutoDrainPercent() > 100:
		return invalid("auto_drain_percent is %d; it must lie between 0 and 100", s.GetAutoDrainPercent())
	case s.GetJobsPerUser() == 0 || s.GetRequestsPerSecond() == 0:
		return invalid("jobs_per_user and requests_per_second must be at least 1")
	}
	return nil
}

// ListAudit gives a page of who changed what.
func (s *Server) ListAudit(_ context.Context, req *schedv1.ListAuditRequest) (*schedv1.ListAuditResponse, error) {
	return read(s, func(v *state.View) (*schedv1.ListAuditResponse, error) {
		return &schedv1.ListAuditResponse{Entries: v.Audit(req.GetAfter(), auditPage)}, nil
	})
}
