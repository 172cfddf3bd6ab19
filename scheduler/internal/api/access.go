package api

import (
	"bytes"
	"context"
	"crypto/subtle"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/schedv1"
	rpc "github.com/sched/sched/protocol/schedv1/schedv1connect"
	"github.com/sched/sched/scheduler/internal/leader"
	"github.com/sched/sched/scheduler/internal/state"
)

// kind is a set of the ways in which a caller can be known.
type kind uint8

const (
	user kind = 1 << iota
	admin
	agentToken
	serverToken
	node
	server

	people = user | admin
)

var kindOfRole = map[schedv1.Role]kind{
	schedv1.Role_ROLE_USER: user, schedv1.Role_ROLE_ADMIN: admin,
	schedv1.Role_ROLE_AGENT: agentToken, schedv1.Role_ROLE_SERVER: serverToken,
}

// The routes that are no Connect calls.
const (
	hasBundle  = "HEAD /v1/bundles/{digest}"
	putBundle  = "PUT /v1/bundles/{digest}"
	hasJobBlob = "HEAD /v1/jobs/{job}/blobs/{digest}"
	getJobBlob = "GET /v1/jobs/{job}/blobs/{digest}"
	putJobBlob = "PUT /v1/jobs/{job}/blobs/{digest}"
	getBackup  = "GET " + link.BackupPath
	getVersion = "GET " + VersionPath
)

// access says who may call each route. What is not listed, nobody may.
// Handlers check further whose job it is.
var access = map[string]kind{
	rpc.SchedulerWhoAmIProcedure:      people,
	rpc.SchedulerSubmitProcedure:      people,
	rpc.SchedulerCheckProcedure:       people,
	rpc.SchedulerGetJobProcedure:      people,
	rpc.SchedulerListJobsProcedure:    people,
	rpc.SchedulerCancelJobProcedure:   people,
	rpc.SchedulerHoldJobProcedure:     people,
	rpc.SchedulerStreamLogsProcedure:  people,
	rpc.SchedulerExecProcedure:        people,
	rpc.SchedulerListNodesProcedure:   people,
	rpc.SchedulerListMembersProcedure: people,
	hasBundle:                         people,
	putBundle:                         people,

	rpc.SchedulerExplainJobProcedure:      people,
	rpc.SchedulerListQueuesProcedure:      people,
	rpc.SchedulerListMaintenanceProcedure: people,
	rpc.SchedulerGetUsageProcedure:        people,

	rpc.SchedulerSetQueueProcedure:          admin,
	rpc.SchedulerListHistoryProcedure:       admin,
	rpc.SchedulerRemoveQueueProcedure:       admin,
	rpc.SchedulerSetMaintenanceProcedure:    admin,
	rpc.SchedulerRemoveMaintenanceProcedure: admin,
	rpc.SchedulerLabelNodeProcedure:         admin,

	rpc.SchedulerDrainNodeProcedure:    admin,
	rpc.SchedulerRemoveNodeProcedure:   admin,
	rpc.SchedulerCreateTokenProcedure:  admin,
	rpc.SchedulerListTokensProcedure:   admin,
	rpc.SchedulerRevokeTokenProcedure:  admin,
	rpc.SchedulerRemoveMemberProcedure: admin,
	rpc.SchedulerConfigureProcedure:    admin,
	rpc.SchedulerListAuditProcedure:    admin,
	getBackup:                          admin,

	rpc.SchedulerListEvidenceProcedure:     people,
	rpc.SchedulerQualifyNodeProcedure:      admin,
	rpc.SchedulerAfflictDeviceProcedure:    admin,
	wireconnect.FleetReportChecksProcedure: node,
	wireconnect.FleetInvitePeerProcedure:   node,

	hasJobBlob: people | node,
	getJobBlob: people | node,
	putJobBlob: node,

	wireconnect.FleetJoinNodeProcedure:  agentToken,
	wireconnect.FleetRenewProcedure:     node,
	wireconnect.FleetAppendLogProcedure: node,
	wireconnect.FleetAttachProcedure:    node,
	wireconnect.FleetEnrolProcedure:     serverToken,
	wireconnect.FleetAnnounceProcedure:  server,
	getVersion:                          server,
}

type caller struct {
	kind  kind
	name  string
	token string // its id
	key   []byte // a node's public key
	term  *leader.Leader
}

type callerKey struct{}

func callerOf(ctx context.Context) caller { return ctx.Value(callerKey{}).(caller) }

// admit names the caller, and checks that it may use the route now.
func (s *Server) admit(r *http.Request) (caller, error) {
	var perSecond uint32
	who, err := read(s, func(v *state.View) (caller, error) {
		perSecond = v.Settings().GetRequestsPerSecond()
		return identify(v, r)
	})
	if err != nil {
		return who, err
	}
	route := r.URL.Path
	if _, pattern := s.routes.Handler(r); strings.Contains(pattern, " ") {
		route = pattern
	}
	switch allowed := access[route]; {
	case allowed == 0:
		return who, connect.NewError(connect.CodeUnimplemented, errNoRoute)
	case allowed == admin && who.kind == user:
		return who, denied("only admins may do that, and %s is none", who.name)
	case allowed&who.kind == 0:
		return who, denied("this is %s, and that call needs %s", who.kind, allowed&-allowed)
	case who.kind&people != 0 && route != rpc.SchedulerConfigureProcedure && !s.allow(who.name, perSecond):
		return who, errorf(connect.CodeResourceExhausted)("%s is over the cluster's limit of %d requests a second", who.name, perSecond)
	}
	return who, nil
}

func (k kind) String() string {
	return map[kind]string{
		user: "a user's token", admin: "an admin's token", agentToken: "a token of the role agent",
		serverToken: "a token of the role server", node: "a node's certificate", server: "a server's certificate",
	}[k]
}

func identify(v *state.View, r *http.Request) (caller, error) {
	if text, has := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); has {
		return identifyToken(v, text)
	}
	switch peer, certified := peerOf(r); {
	case !certified:
		return caller{}, unauthenticated("a token is needed; ask an admin for one, and run sched login TOKEN")
	case peer.Server:
		return caller{kind: server, name: peer.Name}, nil
	case !IsNode(v, peer):
		return caller{}, unauthenticated("node %s has been removed from the cluster", peer.Name)
	default:
		return caller{kind: node, name: peer.Name, key: peer.Key}, nil
	}
}

// IsNode reports whether the peer holds the key that its name is bound to.
func IsNode(v *state.View, peer identity.Peer) bool {
	return !peer.Server && bytes.Equal(v.Node(peer.Name).GetKey(), identity.Digest(peer.Key))
}

func identifyToken(v *state.View, text string) (caller, error) {
	invitation, err := identity.ParseToken(text)
	if err != nil {
		return caller{}, unauthenticated("%w", err)
	}
	id := identity.TokenID(invitation.GetSecret())
	token := v.Token(id)
	if subtle.ConstantTimeCompare(token.GetHash(), identity.Digest(invitation.GetSecret())) != 1 {
		return caller{}, unauthenticated("the token has been revoked or has expired; ask an admin for a new one")
	}
	details := token.GetDetails()
	if state.Expired(details, time.Now()) {
		return caller{}, unauthenticated("the token expired at %s; ask an admin for a new one", details.GetExpiresAt().AsTime().Format(time.RFC3339))
	}
	who := caller{kind: kindOfRole[details.GetRole()], name: details.GetUser(), token: id}
	if who.kind&people == 0 {
		who.name = "token " + id
	}
	return who, nil
}

func (s *Server) allow(name string, perSecond uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.limiters[name]; l == nil || l.Burst() != int(perSecond) {
		s.limiters[name] = rate.NewLimiter(rate.Limit(perSecond), int(perSecond))
	}
	return s.limiters[name].Allow()
}

// grant ends when its token is revoked, and takes the token's open streams with it.
type grant struct {
	context.Context
	revoke context.CancelFunc
}

func (s *Server) grantOf(token string) grant {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.grants[token].Context == nil {
		ctx, revoke := context.WithCancel(context.Background())
		s.grants[token] = grant{ctx, revoke}
	}
	return s.grants[token]
}

// owns checks that the caller may read and steer a job.
func (s *Server) owns(ctx context.Context, ref *schedv1.JobRef) error {
	owner, err := read(s, func(v *state.View) (string, error) { return v.Owner(ref) })
	if err == nil && !callerOf(ctx).speaksFor(owner) {
		return denied("job %d belongs to %s", ref.GetId(), owner)
	}
	return err
}

func (c caller) speaksFor(owner string) bool {
	return c.kind == admin || c.kind == user && c.name == owner
}
