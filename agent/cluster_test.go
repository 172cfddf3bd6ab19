package agent

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/schedv1"
)

const (
	nodeName = "n1"
	patience = time.Minute
)

type logID struct {
	job  uint64
	rank uint32
}

type execStream = connect.BidiStream[wire.AttachRequest, schedv1.ExecRequest]

// cluster plays the servers for one node, over real NATS and HTTPS. The test plays the scheduler.
type cluster struct {
	wireconnect.UnimplementedFleetHandler
	t         *testing.T
	authority *identity.Authority
	tls       *tls.Config
	api       string
	token     string

	mu          sync.Mutex
	broker      *server.Server
	bus         *nats.Conn
	grace       time.Duration
	deaf        bool // to heartbeats
	away        bool // from logs and blobs
	full        bool // for blobs
	index       uint64
	assignments map[uint64]*wire.Assignment
	inventory   *wire.Inventory
	reports     map[uint64][]*wire.Report
	logs        map[logID][]byte
	blobs       map[string][]byte
	downloads   int
	onAttach    func(*execStream)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCluster(t *testing.T) *cluster {
	ca, key, err := identity.NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{
		t: t, authority: must(identity.LoadAuthority(ca, key)), grace: time.Minute,
		assignments: map[uint64]*wire.Assignment{}, reports: map[uint64][]*wire.Report{}, logs: map[logID][]byte{}, blobs: map[string][]byte{},
	}
	own := must(c.authority.IssueServer("s1"))
	c.tls = c.authority.Accept(func() *tls.Certificate { return own }, tls.VerifyClientCertIfGiven)
	mux := http.NewServeMux()
	mux.Handle(wireconnect.NewFleetHandler(c))
	mux.HandleFunc("/v1/jobs/{job}/blobs/{digest}", c.serveBlob)
	api := httptest.NewUnstartedServer(mux)
	api.TLS, api.EnableHTTP2, api.Config.ErrorLog = c.tls.Clone(), true, log.New(io.Discard, "", 0)
	api.StartTLS()
	t.Cleanup(api.Close)
	c.api = api.Listener.Addr().String()
	c.token = must(identity.FormatToken(&wire.Invitation{Servers: []string{c.api}, Pin: identity.Digest(ca), Secret: identity.NewSecret()}))
	c.moveBroker()
	t.Cleanup(func() { c.broker.Shutdown() })
	return c
}

// moveBroker starts NATS on a new port, and stops the old one.
func (c *cluster) moveBroker() {
	broker := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, TLSConfig: c.tls.Clone(), TLSHandshakeFirst: true, TLSTimeout: patience.Seconds(),
	}))
	broker.Start()
	if !broker.ReadyForConnections(patience) {
		c.t.Fatal("NATS did not start")
	}
	bus := must(nats.Connect("", nats.InProcessServer(broker), nats.NoReconnect()))
	must(bus.Subscribe(wire.StatusSubject(nodeName), c.hear))
	old := c.broker
	c.change(func() { c.broker, c.bus = broker, bus })
	if old != nil {
		old.Shutdown()
	}
}

func (c *cluster) hear(m *nats.Msg) {
	status := &wire.Status{}
	if err := proto.Unmarshal(m.Data, status); err != nil {
		panic(err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if status.GetInventory() != nil {
		c.inventory = status.GetInventory()
	}
	for _, r := range status.GetReports() {
		job := r.GetId().GetJob()
		c.reports[job] = append(c.reports[job], r)
		if a := c.assignments[job]; a != nil {
			a.Reported = true
		}
	}
	if status.GetBeat() != nil && !c.deaf {
		c.publish(status.GetBeat())
	}
}

func (c *cluster) publish(answers *wire.Beat) {
	_ = c.bus.Publish(wire.DesiredSubject(nodeName), must(proto.Marshal(&wire.Desired{
		Protocol: wire.Protocol, Version: &wire.Version{Epoch: 1, Index: c.index}, Answers: answers, GraceNs: int64(c.grace),
		Assignments: slices.Collect(maps.Values(c.assignments)), InventoryDigest: c.inventory.Digest(), ReportNow: answers == nil && c.deaf,
	})))
}

// change edits the cluster, and tells the node.
func (c *cluster) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	c.index++
	c.publish(nil)
}

func (c *cluster) credentials() *wire.Credentials {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &wire.Credentials{
		CaCertificate: c.authority.Certificate.Raw,
		Servers:       []*wire.Server{{Name: "s1", Api: c.api, Nats: []string{c.broker.Addr().String()}}},
	}
}

func (c *cluster) JoinNode(_ context.Context, req *wire.JoinNodeRequest) (*wire.Credentials, error) {
	granted := c.credentials()
	granted.Certificate = must(c.authority.SignNode(req.GetName(), must(x509.ParseCertificateRequest(req.GetCertificateRequest())).PublicKey))
	return granted, nil
}

func (c *cluster) Renew(context.Context, *wire.RenewRequest) (*wire.Credentials, error) {
	return c.credentials(), nil
}

func (c *cluster) AppendLog(_ context.Context, req *wire.AppendLogRequest) (*wire.AppendLogResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.away {
		return nil, connect.NewError(connect.CodeUnavailable, errors.New("no quorum"))
	}
	id := logID{req.GetId().GetJob(), req.GetRank()}
	if known := len(c.logs[id]) - int(req.GetOffset()); known >= 0 && known < len(req.GetData()) {
		c.logs[id] = append(c.logs[id], req.GetData()[known:]...)
	}
	return &wire.AppendLogResponse{Size: uint64(len(c.logs[id]))}, nil
}

func (c *cluster) Attach(_ context.Context, stream *execStream) error {
	if _, err := stream.Receive(); err != nil {
		return err
	}
	c.mu.Lock()
	serve := c.onAttach
	c.mu.Unlock()
	serve(stream)
	return nil
}

func (c *cluster) serveBlob(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch blob, has := c.blobs[r.PathValue("digest")]; {
	case c.away:
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.Method == http.MethodPut && c.full:
		http.Error(w, `{"code":"resource_exhausted","message":"over the quota"}`, http.StatusTooManyRequests)
	case r.Method == http.MethodPut:
		c.blobs[r.PathValue("digest")] = body
	case !has:
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodGet:
		c.downloads++
		_, _ = io.Copy(w, bytes.NewReader(blob))
	}
}
