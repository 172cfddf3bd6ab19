package api

import (
	"context"
	"crypto"
	"crypto/x509"

	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const maxReasonBytes = 1024

// ListNodes gives a page of nodes, or the one that is named.
func (s *Server) ListNodes(_ context.Context, req *schedv1.ListNodesRequest) (*schedv1.ListNodesResponse, error) {
	return read(s, func(v *state.View) (*schedv1.ListNodesResponse, error) {
		if req.GetName() != "" {
			n, err := v.DescribeNode(req.GetName())
			return &schedv1.ListNodesResponse{Nodes: []*schedv1.Node{n}}, err
		}
		resp, size := &schedv1.ListNodesResponse{}, 0
		for n := range v.DescribeNodes(req.GetPageToken()) {
			if size > pageBytes {
				resp.NextPageToken = n.GetName()
				break
			}
			resp.Nodes, size = append(resp.Nodes, n), size+proto.Size(n)
		}
		return resp, nil
	})
}

// DrainNode keeps new work off a node, or lets it come again.
func (s *Server) DrainNode(ctx context.Context, req *schedv1.DrainNodeRequest) (*schedv1.DrainNodeResponse, error) {
	if len(req.GetReason()) > maxReasonBytes {
		return nil, invalid("the reason has more than %d bytes", maxReasonBytes)
	}
	if named := len(req.GetDevices()); named > maxNamedDevices || named > 0 && req.GetDrain() {
		return nil, invalid("devices can be named only to resume them, and at most %d", maxNamedDevices)
	}
	if _, err := propose(ctx, &statepb.Command{Command: &statepb.Command_Drain{Drain: req}}); err != nil {
		return nil, err
	}
	n, err := read(s, func(v *state.View) (*schedv1.Node, error) { return v.DescribeNode(req.GetName()) })
	return &schedv1.DrainNodeResponse{Node: n}, err
}

// RemoveNode shuts a node's key out, and frees its name.
func (s *Server) RemoveNode(ctx context.Context, req *schedv1.RemoveNodeRequest) (*schedv1.RemoveNodeResponse, error) {
	_, err := propose(ctx, &statepb.Command{Command: &statepb.Command_RemoveNode{RemoveNode: req.GetName()}})
	return &schedv1.RemoveNodeResponse{}, err
}

// JoinNode binds a name to the caller's key.
func (s *Server) JoinNode(ctx context.Context, req *wire.JoinNodeRequest) (*wire.Credentials, error) {
	if err := identity.CheckName(req.GetName()); err != nil {
		return nil, invalid("%w", err)
	}
	request, err := x509.ParseCertificateRequest(req.GetCertificateRequest())
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, invalid("the certificate request: %w", err)
	}
	joining := &statepb.Node{Name: req.GetName(), Key: identity.Digest(request.RawSubjectPublicKeyInfo)}
	if _, err := propose(ctx, &statepb.Command{Command: &statepb.Command_JoinNode{JoinNode: joining}}); err != nil {
		return nil, err
	}
	return s.certify(req.GetName(), request.PublicKey)
}

// Renew certifies a node's key afresh.
func (s *Server) Renew(ctx context.Context, _ *wire.RenewRequest) (*wire.Credentials, error) {
	key, err := x509.ParsePKIXPublicKey(callerOf(ctx).key)
	if err != nil {
		return nil, err
	}
	return s.certify(callerOf(ctx).name, key)
}

func (s *Server) certify(name string, key crypto.PublicKey) (*wire.Credentials, error) {
	certificate, err := s.Authority.SignNode(name, key)
	return &wire.Credentials{CaCertificate: s.Authority.Certificate.Raw, Certificate: certificate, Servers: s.servers()}, err
}

func (s *Server) servers() (servers []*wire.Server) {
	s.State.Read(func(v *state.View) { servers = v.Servers() })
	return servers
}
