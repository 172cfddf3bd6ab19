package api_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/scheduler/internal/api"
	"github.com/sched/sched/scheduler/internal/depot"
)

// The job in the table is the owner's, and runs on the node. Its bundle holds this.
const content = "the owner's code"

const (
	people = "owner other-user admin"
	nodes  = "node other-node"
)

// rule says who alone may use a route. A call without a request sends an empty one.
type rule struct {
	route, allowed string
	request        proto.Message
}

func rules(attempt *wire.AttemptID) []rule {
	job := &schedv1.JobRef{Id: attempt.GetJob()}
	return []rule{
		{route: "WhoAmI", allowed: people},
		{route: "Submit", allowed: people},
		{route: "Check", allowed: people},
		{route: "GetJob", allowed: people},
		{route: "ListJobs", allowed: people},
		{route: "ListNodes", allowed: people},
		{route: "ListMembers", allowed: people},
		{route: "ListQueues", allowed: people},
		{route: "ListMaintenance", allowed: people},
		{route: "GetUsage", allowed: people},
		{route: "HEAD /v1/bundles/{digest}", allowed: people},
		{route: "PUT /v1/bundles/{digest}", allowed: people},

		{"StreamLogs", "owner admin", &schedv1.StreamLogsRequest{Job: job}},
		{"Exec", "owner admin", &schedv1.ExecRequest{Open: &schedv1.ExecOpen{Job: job, Rank: 9}}},
		{"ExplainJob", "owner admin", &schedv1.ExplainJobRequest{Job: job}},
		{"HoldJob", "owner admin", &schedv1.HoldJobRequest{Id: job.GetId(), Hold: true}},
		{"CancelJob", "owner admin", &schedv1.CancelJobRequest{Job: job}},
		{route: "HEAD /v1/jobs/{job}/blobs/{digest}", allowed: "owner admin node"},
		{route: "GET /v1/jobs/{job}/blobs/{digest}", allowed: "owner admin node"},

		{"DrainNode", "admin", &schedv1.DrainNodeRequest{Name: "other-node", Drain: true}},
		{route: "RemoveNode", allowed: "admin"},
		{"LabelNode", "admin", &schedv1.LabelNodeRequest{Name: "other-node", Labels: map[string]string{"rack": "a"}}},
		{"SetQueue", "admin", &schedv1.SetQueueRequest{Queue: &schedv1.Queue{Name: "night"}}},
		{"ListHistory", "admin", &schedv1.ListHistoryRequest{}},
		{route: "RemoveQueue", allowed: "admin"},
		{route: "SetMaintenance", allowed: "admin"},
		{route: "RemoveMaintenance", allowed: "admin"},
		{"CreateToken", "admin", &schedv1.CreateTokenRequest{Role: schedv1.Role_ROLE_ADMIN}},
		{route: "ListTokens", allowed: "admin"},
		{route: "RevokeToken", allowed: "admin"},
		{route: "RemoveMember", allowed: "admin"},
		{"Configure", "admin", &schedv1.ConfigureRequest{Change: &schedv1.Settings{AllowRoot: new(true)}}},
		{route: "ListAudit", allowed: "admin"},
		{route: "GET " + link.BackupPath, allowed: "admin"},

		{"ListEvidence", people, &schedv1.ListEvidenceRequest{Node: "node"}},
		{"ListEvidence", "owner admin", &schedv1.ListEvidenceRequest{Job: job}},
		{"QualifyNode", "admin", &schedv1.QualifyNodeRequest{Name: "node"}},
		{route: "AfflictDevice", allowed: "admin"},
		{route: "ReportChecks", allowed: nodes},
		{route: "InvitePeer", allowed: nodes},

		{route: "JoinNode", allowed: "agent-token"},
		{route: "Renew", allowed: nodes},
		{"AppendLog", "node", &wire.AppendLogRequest{Id: attempt, Data: []byte("a line\n")}},
		{"Attach", "node", &wire.AttachRequest{Id: attempt, Step: 1}},
		{route: "PUT /v1/jobs/{job}/blobs/{digest}", allowed: "node"},

		{"Enrol", "server-token", &wire.EnrolRequest{Name: "s2"}},
		{"Announce", "server", &wire.AnnounceRequest{Server: &wire.Server{Name: "s1"}}},
		{route: "GET " + api.VersionPath, allowed: "server"},
		{route: "GET " + depot.PeerPrefix, allowed: "server"},
		{route: "GET /peer/replica", allowed: "server"},
		{route: "GET /peer/repair", allowed: "server"},
	}
}

func digestOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func methods() map[string]protoreflect.MethodDescriptor {
	all := map[string]protoreflect.MethodDescriptor{}
	for _, file := range []protoreflect.FileDescriptor{schedv1.File_sched_v1_api_proto, wire.File_sched_wire_v1_fleet_proto} {
		list := file.Services().Get(0).Methods()
		for i := range list.Len() {
			all[string(list.Get(i).Name())] = list.Get(i)
		}
	}
	return all
}

func TestEveryRouteHasARule(t *testing.T) {
	routes := slices.Collect(maps.Keys(methods()))
	for _, route := range api.Routes() {
		if strings.Contains(route, " ") {
			routes = append(routes, route)
		}
	}
	for _, route := range routes {
		if !slices.ContainsFunc(rules(nil), func(r rule) bool { return r.route == route }) {
			t.Errorf("%s is missing from the rules of this test", route)
		}
	}
}

func (c *cluster) callers() map[string]*caller {
	t, ctx := c.t, c.t.Context()
	revoked := c.token(schedv1.Role_ROLE_ADMIN, "revoked")
	must(c.admin.RevokeToken(ctx, &schedv1.RevokeTokenRequest{Id: revoked.GetDetails().GetId()}))(t)
	forged := proto.CloneOf(c.invitation)
	forged.Secret = identity.NewSecret()
	serverToken := c.dial(c.token(schedv1.Role_ROLE_SERVER, "").GetToken(), nil)
	granted := must(serverToken.Enrol(ctx, &wire.EnrolRequest{Name: "s2"}))(t)
	authority := must(identity.LoadAuthority(granted.GetCaCertificate(), granted.GetCaKey()))(t)
	// A certificate of the cluster's for the node's name, but for another key than the one bound to it.
	key := must(identity.NewKey())(t)
	request := must(x509.ParseCertificateRequest(must(identity.CertificateRequest(key))(t)))(t)
	namesake := must(identity.NodeCertificate(must(authority.SignNode("node", request.PublicKey))(t), key))(t)

	callers := map[string]*caller{
		"admin": c.admin, "owner": c.user("owner"), "other-user": c.user("other-user"), "user-named-node": c.user("node"),
		"node": c.node("node"), "other-node": c.node("other-node"), "removed-node": c.node("removed-node"), "namesake": c.dial("", namesake),
		"agent-token": c.dial(c.token(schedv1.Role_ROLE_AGENT, "").GetToken(), nil), "server-token": serverToken,
		"server": c.dial("", must(authority.IssueServer("s1"))(t)),
		"nobody": c.dial("", nil), "revoked": c.dial(revoked.GetToken(), nil), "garbled": c.dial("sched1_x", nil),
		"forged": c.dial(must(identity.FormatToken(forged))(t), nil),
	}
	must(c.admin.RemoveNode(ctx, &schedv1.RemoveNodeRequest{Name: "removed-node"}))(t)
	expired := &schedv1.CreateTokenRequest{Role: schedv1.Role_ROLE_ADMIN, Lifetime: durationpb.New(time.Nanosecond)}
	callers["expired"] = c.dial(must(c.admin.CreateToken(ctx, expired))(t).GetToken(), nil)
	return callers
}

func TestAccess(t *testing.T) {
	c := newCluster(t)
	callers := c.callers()
	if err := callers["owner"].put(t.Context(), link.BundlePath(digestOf(content)), content); err != nil {
		t.Fatal(err)
	}
	attempt := c.start(callers["owner"], callers["node"], &schedv1.JobSpec{
		Command: []string{"work"}, Bundle: &schedv1.Blob{Digest: digestOf(content), Size: uint64(len(content))},
	})
	audited := func() int {
		return len(must(c.admin.ListAudit(t.Context(), &schedv1.ListAuditRequest{}))(t).GetEntries())
	}
	each := func(allowed bool) {
		for _, r := range rules(attempt) {
			for name, who := range callers {
				name = strings.Replace(name, "user-named-node", "other-user", 1)
				if slices.Contains(strings.Fields(r.allowed), name) != allowed {
					continue
				}
				err := r.try(t.Context(), who)
				code := connect.CodeOf(err)
				if refused := code == connect.CodeUnauthenticated || code == connect.CodePermissionDenied; refused == allowed || code == connect.CodeUnavailable {
					t.Errorf("%s by %s: %v", r.route, name, err)
				}
			}
		}
	}
	before := audited()
	if each(false); audited() != before {
		t.Error("a refused call changed something")
	}
	if each(true); audited() == before {
		t.Error("the allowed calls changed nothing")
	}
}

// Only a server is believed about whose request it passes on.
func TestForwardedHeaderIsNoCredential(t *testing.T) {
	c := newCluster(t)
	for name, who := range map[string]*caller{"nobody": c.dial("", nil), "node": c.node("n1"), "user": c.user("u")} {
		for _, path := range []string{api.VersionPath, depot.PeerPrefix} {
			req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, link.BaseURL+path, nil))(t)
			req.Header.Set("Sched-Forwarded-For", `{"Name":"s1","Server":true}`)
			resp, err := who.Do(req)
			if err != nil {
				t.Fatal(err)
			}
			if resp.Body.Close(); resp.StatusCode != http.StatusUnauthorized && resp.StatusCode != http.StatusForbidden {
				t.Errorf("%s by %s: %s", path, name, resp.Status)
			}
		}
	}
}

func TestAnotherClustersServerIsAStranger(t *testing.T) {
	c := newCluster(t)
	certificate, key, err := identity.NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	foreign := must(must(identity.LoadAuthority(certificate, key))(t).IssueServer("s1"))(t)
	config := identity.Dial(c.invitation.GetPin(), func() *tls.Certificate { return foreign })
	stranger := &caller{Link: link.New(c.invitation.GetServers(), config, "", nil)}
	defer stranger.Close()
	if err := (rule{route: "GET " + api.VersionPath}).try(t.Context(), stranger); err == nil {
		t.Error("it was let in")
	}
}

func (r rule) try(ctx context.Context, who *caller) error {
	if method, path, plain := strings.Cut(r.route, " "); plain {
		path = strings.NewReplacer("{job}", "1", "{digest}", digestOf(content)).Replace(path)
		if method == http.MethodPut {
			return who.put(ctx, path, content)
		}
		resp, err := who.Send(ctx, method, path, nil, 0)
		if err == nil {
			defer resp.Body.Close()
			_, err = io.Copy(io.Discard, resp.Body)
		}
		return err
	}
	// An empty message keeps any other's fields, so one client serves every call.
	method, request := methods()[r.route], &emptypb.Empty{}
	encoded, err := proto.Marshal(r.request)
	if err := cmp.Or(err, proto.Unmarshal(encoded, request)); err != nil {
		return err
	}
	client := connect.NewClient[emptypb.Empty, emptypb.Empty](who, link.BaseURL+"/"+string(method.Parent().FullName())+"/"+r.route)
	if !method.IsStreamingServer() {
		_, err := client.CallUnary(ctx, connect.NewRequest(request))
		return err
	}
	// Twice at once, since a stream that is let in may wait for its other end, while its twin is answered.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan error, 2)
	for range cap(outcomes) {
		go func() {
			stream := client.CallBidiStream(ctx)
			_ = stream.Send(request) // Receive gives the cause
			_ = stream.CloseRequest()
			_, err := stream.Receive()
			outcomes <- err
		}()
	}
	return <-outcomes
}
