package api

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	maxNamedDevices  = 1024
	maxEvidenceBytes = 8 * pageBytes
)

// QualifyNode has a node check itself, each device once it is free.
func (s *Server) QualifyNode(ctx context.Context, req *schedv1.QualifyNodeRequest) (*schedv1.QualifyNodeResponse, error) {
	if len(req.GetDevices()) > maxNamedDevices {
		return nil, invalid("at most %d devices can be named", maxNamedDevices)
	}
	_, err := propose(ctx, &statepb.Command{Command: &statepb.Command_Qualify{Qualify: req}})
	return &schedv1.QualifyNodeResponse{}, err
}

// AfflictDevice makes a modelled device ill, or well.
func (s *Server) AfflictDevice(ctx context.Context, req *schedv1.AfflictDeviceRequest) (*schedv1.AfflictDeviceResponse, error) {
	if schedv1.Ailment_name[int32(req.GetAilment())] == "" {
		return nil, invalid("there is no ailment %d", req.GetAilment())
	}
	_, err := propose(ctx, &statepb.Command{Command: &statepb.Command_Afflict{Afflict: req}})
	return &schedv1.AfflictDeviceResponse{}, err
}

// ListEvidence gives the records of a job or of a node.
func (s *Server) ListEvidence(ctx context.Context, req *schedv1.ListEvidenceRequest) (*schedv1.ListEvidenceResponse, error) {
	if req.GetJob() != nil {
		if !proto.Equal(req, &schedv1.ListEvidenceRequest{Job: req.GetJob()}) {
			return nil, invalid("give a job alone, or a node")
		} else if err := s.owns(ctx, req.GetJob()); err != nil {
			return nil, err
		}
	}
	records, err := read(s, func(v *state.View) ([]*schedv1.EvidenceRecord, error) {
		if req.GetJob() != nil {
			return v.JobEvidence(req.GetJob())
		}
		return v.NodeEvidence(req, callerOf(ctx).speaksFor)
	})
	first := len(records)
	for size := 0; first > 0 && size < maxEvidenceBytes; size += proto.Size(records[first]) {
		first--
	}
	return &schedv1.ListEvidenceResponse{Records: records[first:], Omitted: uint32(first)}, err
}

// ReportChecks takes what the calling node's checks found.
func (s *Server) ReportChecks(ctx context.Context, req *wire.ReportChecksRequest) (*wire.ReportChecksResponse, error) {
	for _, f := range req.GetFindings() {
		if proto.Size(f) > wire.MaxFindingBytes {
			return nil, invalid("the checks of one device take more than %d bytes", wire.MaxFindingBytes)
		}
		if slices.ContainsFunc(f.GetChecks(), func(c *schedv1.Check) bool { return schedv1.Outcome_name[int32(c.GetOutcome())] == "" }) {
			return nil, invalid("a check has an outcome that this server does not know; upgrade it")
		}
	}
	checks := &statepb.NodeChecks{Node: callerOf(ctx).name, Report: req}
	_, err := propose(ctx, &statepb.Command{Command: &statepb.Command_Checks{Checks: checks}})
	return &wire.ReportChecksResponse{}, err
}

// InvitePeer has another node call the calling one, if any is free to.
func (s *Server) InvitePeer(ctx context.Context, req *wire.InvitePeerRequest) (*wire.InvitePeerResponse, error) {
	call, node := req.GetCall(), callerOf(ctx).name
	if len(call.GetSecret()) != wire.SecretBytes || call.GetPort() < wire.FirstPort || call.GetPort() >= wire.FirstPort+wire.Ports {
		return nil, invalid("a call needs a secret of %d bytes, and a port from %d to %d", wire.SecretBytes, wire.FirstPort, wire.FirstPort+wire.Ports-1)
	}
	resp := &wire.InvitePeerResponse{}
	if s.State.Read(func(v *state.View) { resp.Peer = v.PeerFor(node, req.GetRound()) }); resp.GetPeer() == "" {
		return resp, nil
	}
	_, err := propose(ctx, &statepb.Command{Command: &statepb.Command_Invite{Invite: &statepb.NodeInvitation{Node: node, Invitation: req}}})
	s.State.Read(func(v *state.View) { resp.Peer = v.Node(node).GetHealth().GetPeer() })
	return resp, err
}
