package api_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/client"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/protocol/schedv1/schedv1connect"
	"github.com/sched/sched/scheduler"
)

// cluster is a real server, whose users and nodes the test plays.
type cluster struct {
	t          *testing.T
	invitation *wire.Invitation
	admin      *caller
}

type caller struct {
	*link.Link
	schedv1connect.SchedulerClient
	wireconnect.FleetClient
	tls *tls.Config

	// Of a node.
	name string
	bus  *nats.Conn
}

func must[T any](result T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func newCluster(t *testing.T) *cluster {
	data, ready, ended := t.TempDir(), make(chan struct{}), make(chan error, 1)
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		ended <- scheduler.Run(ctx, scheduler.Config{
			Data: data, Name: "s1", Listen: "127.0.0.1:0", Log: slog.New(slog.DiscardHandler),
			Settings: &schedv1.Settings{NodeGrace: durationpb.New(time.Hour)}, Ready: func(string) { close(ready) },
		})
	}()
	select {
	case err := <-ended:
		stop()
		t.Fatal(err)
	case <-ready:
	}
	t.Cleanup(func() {
		stop()
		<-ended
	})
	token := must(client.LoadConfig(filepath.Join(data, scheduler.AdminFile)))(t).Token
	c := &cluster{t: t, invitation: must(identity.ParseToken(token))(t)}
	c.admin = c.dial(token, nil)
	return c
}

func (c *cluster) dial(token string, certificate *tls.Certificate) *caller {
	config := identity.Dial(c.invitation.GetPin(), nil)
	if certificate != nil {
		config = identity.Dial(c.invitation.GetPin(), func() *tls.Certificate { return certificate })
	}
	l := link.New(c.invitation.GetServers(), config.Clone(), token, nil)
	c.t.Cleanup(l.Close)
	return &caller{Link: l, tls: config, SchedulerClient: schedv1connect.NewSchedulerClient(l, link.BaseURL), FleetClient: wireconnect.NewFleetClient(l, link.BaseURL)}
}

func (c *cluster) token(role schedv1.Role, user string) *schedv1.CreateTokenResponse {
	return must(c.admin.CreateToken(c.t.Context(), &schedv1.CreateTokenRequest{Role: role, User: user}))(c.t)
}

func (c *cluster) user(name string) *caller {
	return c.dial(c.token(schedv1.Role_ROLE_USER, name).GetToken(), nil)
}

func (c *cluster) node(name string) *caller {
	t, key := c.t, must(identity.NewKey())(c.t)
	request := &wire.JoinNodeRequest{Name: name, CertificateRequest: must(identity.CertificateRequest(key))(t)}
	granted := must(c.dial(c.token(schedv1.Role_ROLE_AGENT, "").GetToken(), nil).JoinNode(t.Context(), request))(t)
	n := c.dial("", must(identity.NodeCertificate(granted.GetCertificate(), key))(t))
	n.name = name
	n.bus = must(nats.Connect(granted.GetServers()[0].GetNats()[0], nats.Secure(n.tls.Clone()), nats.TLSHandshakeFirst(), nats.Timeout(time.Minute)))(t)
	t.Cleanup(n.bus.Close)
	return n
}

// start runs the owner's job on the node, which must be the only one that has spoken.
func (c *cluster) start(owner, node *caller, spec *schedv1.JobSpec) *wire.AttemptID {
	t := c.t
	spec.QueueAnyway = true
	id := &wire.AttemptID{Job: must(owner.Submit(t.Context(), &schedv1.SubmitRequest{Spec: spec}))(t).GetId(), Number: 1, Epoch: 1}
	c.report(node, &wire.Report{Id: id, Prepared: true, Tasks: []*wire.TaskReport{{StartedNs: 1}}}, schedv1.JobState_JOB_STATE_RUNNING)
	return id
}

// report repeats a node's report until the job is in the state.
func (c *cluster) report(node *caller, r *wire.Report, state schedv1.JobState) {
	status := must(proto.Marshal(&wire.Status{
		Protocol: wire.Protocol, Reports: []*wire.Report{r},
		Inventory: &wire.Inventory{CpuMilli: 8000, Supplies: []*schedv1.Supply{{Name: "backend-process", Amount: 1}}},
	}))(c.t)
	eventually(c.t, "the job is "+state.String(), func() bool {
		if err := node.bus.Publish(wire.StatusSubject(node.name), status); err != nil {
			c.t.Fatal(err)
		}
		return c.admin.job(c.t, r.GetId().GetJob()).GetState() == state
	})
}

func (c *caller) job(t *testing.T, id uint64) *schedv1.Job {
	return must(c.GetJob(t.Context(), &schedv1.GetJobRequest{Job: &schedv1.JobRef{Id: id}}))(t).GetJob()
}

func (c *caller) put(ctx context.Context, path, content string) error {
	resp, err := c.Send(ctx, "PUT", path, bytes.NewReader([]byte(content)), int64(len(content)))
	if err == nil {
		resp.Body.Close()
	}
	return err
}
