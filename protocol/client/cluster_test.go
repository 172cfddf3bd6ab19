package client

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/protocol/schedv1/schedv1connect"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// cluster is a CA, under which a test starts servers of its own.
type cluster struct {
	t         *testing.T
	authority *identity.Authority
}

func newCluster(t *testing.T) cluster {
	certificate, key, err := identity.NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	return cluster{t, must(identity.LoadAuthority(certificate, key))}
}

func (c cluster) serve(handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*must(c.authority.IssueServer("s"))}}
	server.StartTLS()
	c.t.Cleanup(server.Close)
	return server
}

func (c cluster) config(servers ...*httptest.Server) *Config {
	invitation := &wire.Invitation{Pin: identity.Digest(c.authority.Certificate.Raw), Secret: identity.NewSecret()}
	for _, server := range servers {
		invitation.Servers = append(invitation.Servers, address(server))
	}
	return &Config{Token: must(identity.FormatToken(invitation))}
}

func (c cluster) client(servers ...*httptest.Server) *Client {
	client := must(New(c.config(servers...)))
	c.t.Cleanup(client.Close)
	return client
}

func impatient(c *Client) *Client {
	c.patience = patience{unreached: 20 * time.Millisecond, reached: 50 * time.Millisecond}
	return c
}

func address(server *httptest.Server) string { return server.Listener.Addr().String() }

// dead is an address where no TLS is spoken. It keeps its port, which another process could otherwise take.
func (c cluster) dead() *httptest.Server {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	c.t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, "out of order\n")
			conn.Close()
		}
	}()
	return &httptest.Server{Listener: listener}
}

// api answers with whichever functions a test sets.
type api struct {
	schedv1connect.UnimplementedSchedulerHandler
	submit func(*schedv1.SubmitRequest) (*schedv1.SubmitResponse, error)
	getJob func() (*schedv1.GetJobResponse, error)
	logs   func(*schedv1.StreamLogsRequest, func(*schedv1.StreamLogsResponse) error) error
}

func (a api) handler() http.Handler {
	_, handler := schedv1connect.NewSchedulerHandler(a)
	return handler
}

func (api) WhoAmI(context.Context, *schedv1.WhoAmIRequest) (*schedv1.WhoAmIResponse, error) {
	return &schedv1.WhoAmIResponse{User: "alice"}, nil
}

func (a api) Submit(_ context.Context, req *schedv1.SubmitRequest) (*schedv1.SubmitResponse, error) {
	return a.submit(req)
}

func (a api) GetJob(context.Context, *schedv1.GetJobRequest) (*schedv1.GetJobResponse, error) {
	return a.getJob()
}

func (a api) StreamLogs(_ context.Context, req *schedv1.StreamLogsRequest, out *connect.ServerStream[schedv1.StreamLogsResponse]) error {
	return a.logs(req, out.Send)
}
