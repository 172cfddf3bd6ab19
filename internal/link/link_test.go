package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/sched/sched/internal/identity"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type cluster struct {
	t         *testing.T
	authority *identity.Authority
}

func newCluster(t *testing.T) cluster {
	certificate, key, err := identity.NewAuthority()
	must(t, err)
	authority, err := identity.LoadAuthority(certificate, key)
	must(t, err)
	return cluster{t, authority}
}

// serve starts a server on loopback, and returns its address.
func (c cluster) serve(handler http.HandlerFunc) string {
	certificate, err := c.authority.IssueServer("s")
	must(c.t, err)
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	c.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// hung returns an address where connections open, and nothing is ever said.
func (c cluster) hung() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(c.t, err)
	c.t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func (c cluster) link(learned func([]string), servers ...string) *Link {
	l := New(servers, identity.Dial(identity.Digest(c.authority.Certificate.Raw), nil), "secret", learned)
	c.t.Cleanup(l.Close)
	return l
}

func says(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func get(ctx context.Context, l *Link) (string, error) {
	resp, err := l.Send(ctx, http.MethodGet, "/", nil, 0)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestIncludeAddsServersAndDropsNone(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	away := func(name string) string {
		return c.serve(says(http.StatusServiceUnavailable, `{"code":"unavailable","message":"`+name+`"}`))
	}
	first, second, third := away("first"), away("second"), away("third")
	l := c.link(nil, first, second)
	l.Include([]string{third, first})
	for _, want := range []string{"first", "second", "third", "first", "second"} {
		if _, err := get(t.Context(), l); !strings.Contains(fmt.Sprint(err), want) {
			t.Fatalf("got %v, want the answer of the %s", err, want)
		}
	}
}

func TestMovesOnFromEachKindOfFailure(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	broken := c.serve(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	stranger := newCluster(t).serve(func(http.ResponseWriter, *http.Request) { t.Error("another cluster was sent the token") })
	leaderless := c.serve(says(http.StatusServiceUnavailable, `{"code":"unavailable","message":"no leader"}`))
	good := c.serve(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Proto, " ", r.Header.Get("Authorization"))
	})
	hung := c.hung()
	l := c.link(nil, broken, hung, stranger, leaderless, good)

	for _, want := range []string{"no answer from " + broken, "no answer from " + hung, identity.ErrWrongCluster.Error(), "no leader"} {
		_, err := get(t.Context(), l)
		if !Transient(err) || !strings.Contains(err.Error(), want) || errors.Is(err, ErrUnreachable) == (want == "no leader") {
			t.Fatalf("got %v, want a transient error with %q", err, want)
		}
	}
	for range 2 {
		if got, err := get(t.Context(), l); got != "HTTP/2.0 Bearer secret" {
			t.Fatalf("got %q (%v)", got, err)
		}
	}
}

func TestStaysAfterARefusalOrACancelledRequest(t *testing.T) {
	c := newCluster(t)
	l := c.link(nil, c.serve(says(http.StatusForbidden, `{"code":"permission_denied","message":"not yours"}`)), c.serve(says(http.StatusOK, "")))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := get(ended, l); !errors.Is(err, context.Canceled) || Transient(err) {
		t.Fatalf("a cancelled request: %v", err)
	}
	for range 2 {
		if _, err := get(t.Context(), l); connect.CodeOf(err) != connect.CodePermissionDenied || !strings.Contains(err.Error(), "not yours") {
			t.Fatalf("got %v", err)
		}
	}
}

func TestLearnsOfServersAndKeepsTheOneInUse(t *testing.T) {
	c := newCluster(t)
	named := c.serve(says(http.StatusOK, "named"))
	tunnel := c.serve(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(ServersHeader, named)
		if r.URL.Path == "/fail" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, "tunnel")
	})
	var told [][]string
	l := c.link(func(servers []string) { told = append(told, servers) }, tunnel, c.serve(says(http.StatusOK, "removed")))
	for range 2 {
		if got, err := get(t.Context(), l); got != "tunnel" {
			t.Fatalf("got %q (%v)", got, err)
		}
	}
	l.Learn([]string{named, tunnel})
	l.Learn(nil)
	if len(told) != 1 || !slices.Equal(told[0], []string{tunnel, named}) {
		t.Fatalf("told of %v, want once of %s and %s", told, tunnel, named)
	}
	if _, err := l.Send(t.Context(), http.MethodGet, "/fail", nil, 0); !Transient(err) { //nolint:bodyclose // an error has no body
		t.Fatalf("got %v", err)
	}
	if got, err := get(t.Context(), l); got != "named" {
		t.Fatalf("got %q (%v)", got, err)
	}
}

func TestTransient(t *testing.T) {
	c := newCluster(t)
	call := func(handler http.HandlerFunc) error {
		client := connect.NewClient[emptypb.Empty, emptypb.Empty](c.link(nil, c.serve(handler)), BaseURL+"/s/Call")
		_, err := client.CallUnary(t.Context(), connect.NewRequest(&emptypb.Empty{}))
		return err
	}
	refused := func(code connect.Code) error {
		return call(func(w http.ResponseWriter, r *http.Request) {
			_ = connect.NewErrorWriter().Write(w, r, connect.NewError(code, errors.New("no"))) // else the test fails below
		})
	}
	plain := func(status int) error {
		_, err := get(t.Context(), c.link(nil, c.serve(says(status, "<html>"))))
		return err
	}
	cut := call(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/proto")
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})
	for want, errs := range map[bool][]error{
		true: {
			cut, refused(connect.CodeUnavailable), refused(connect.CodeAborted), io.ErrUnexpectedEOF,
			plain(http.StatusServiceUnavailable), plain(http.StatusBadGateway), plain(http.StatusGatewayTimeout),
		},
		false: {
			refused(connect.CodeInternal), refused(connect.CodeInvalidArgument), refused(connect.CodeUnknown), refused(connect.CodeUnauthenticated),
			plain(http.StatusInternalServerError), plain(http.StatusNotFound), os.ErrPermission, context.Canceled,
		},
	} {
		for i, err := range errs {
			if err == nil || Transient(err) != want {
				t.Errorf("error %d, %v: Transient should be %v", i, err, want)
			}
		}
	}
}

func TestRetry(t *testing.T) {
	away := connect.NewError(connect.CodeUnavailable, errors.New("away"))
	for _, last := range []error{nil, os.ErrPermission} {
		answers := []error{away, away, last}
		err := Retry(t.Context(), func() (err error) {
			err, answers = answers[0], answers[1:]
			return err
		})
		if !errors.Is(err, last) || len(answers) > 0 {
			t.Errorf("ended with %v, before %v", err, answers)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := Retry(ctx, func() error { cancel(); return away }); !errors.Is(err, away) {
		t.Errorf("giving up hides the cause: %v", err)
	}
}
