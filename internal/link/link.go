// Package link is an HTTPS connection to a cluster, rather than to one server:
// it moves on from a server that fails, and learns of the others as it goes.
package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/identity"
)

const (
	// BaseURL stands for whichever server answers.
	BaseURL = "https://" + identity.ServerName
	// ServersHeader lists the servers' API addresses, in every authenticated answer.
	ServersHeader = "Sched-Servers"

	dialTimeout = time.Second
	// A server that does not answer a ping is taken for hung.
	pingAfter   = time.Second
	pingTimeout = 3 * time.Second

	firstPause   = 10 * time.Millisecond
	longestPause = 2 * time.Second
)

// ErrUnreachable is wrapped when a request got no answer from the server that it went to.
var ErrUnreachable = errors.New("no answer")

// NewTransport makes the HTTP/2 transport that every link to a server uses.
func NewTransport(config *tls.Config) *http.Transport {
	return &http.Transport{
		TLSClientConfig:     config,
		ForceAttemptHTTP2:   true,
		DisableCompression:  true,
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSHandshakeTimeout: pingTimeout,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout},
	}
}

// Link sends each request to one server of a cluster.
type Link struct {
	transport *http.Transport
	token     string
	learned   func(servers []string)

	mu      sync.Mutex
	servers []string // the first is in use
}

// New makes a link. token may be empty for a caller with a certificate.
// learned, if set, is told when the cluster names other servers than these.
func New(servers []string, config *tls.Config, token string, learned func(servers []string)) *Link {
	return &Link{transport: NewTransport(config), token: token, learned: learned, servers: slices.Clone(servers)}
}

// Close drops the idle connections.
func (l *Link) Close() { l.transport.CloseIdleConnections() }

// Do implements connect.HTTPClient. After a failure the next request goes to another server.
func (l *Link) Do(req *http.Request) (*http.Response, error) {
	l.mu.Lock()
	server := l.servers[0]
	l.mu.Unlock()

	req = req.Clone(req.Context())
	req.URL.Host = server
	if l.token != "" {
		req.Header.Set("Authorization", "Bearer "+l.token)
	}
	resp, err := l.transport.RoundTrip(req)
	if err != nil {
		if req.Context().Err() != nil {
			return nil, req.Context().Err()
		}
		l.moveOn(server)
		return nil, connect.NewError(connect.CodeUnavailable, fmt.Errorf("%w from %s: %w", ErrUnreachable, server, err))
	}
	if named := resp.Header.Get(ServersHeader); named != "" {
		l.Learn(strings.Split(named, ","))
	}
	if unavailable(resp.StatusCode) {
		l.moveOn(server)
	}
	return resp, nil
}

// unavailable includes what a load balancer says of a server that is away.
func unavailable(status int) bool {
	return status == http.StatusServiceUnavailable || status == http.StatusBadGateway || status == http.StatusGatewayTimeout
}

func (l *Link) moveOn(failed string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.servers[0] == failed {
		l.servers = append(slices.Clone(l.servers[1:]), failed)
	}
}

// Learn takes the cluster's own list of servers. The address in use stays,
// even if it is not listed: it may be a tunnel or a load balancer.
func (l *Link) Learn(servers []string) {
	if len(servers) == 0 {
		return
	}
	l.mu.Lock()
	current := l.servers[0]
	next := append([]string{current}, slices.DeleteFunc(slices.Clone(servers), func(s string) bool { return s == current })...)
	changed := !slices.Equal(slices.Sorted(slices.Values(next)), slices.Sorted(slices.Values(l.servers)))
	if changed {
		l.servers = next
	}
	l.mu.Unlock()
	if changed && l.learned != nil {
		l.learned(next)
	}
}

// Include adds servers to try last. Unlike Learn it drops none, so the list may be out of date.
func (l *Link) Include(servers []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, server := range servers {
		if !slices.Contains(l.servers, server) {
			l.servers = append(slices.Clip(l.servers), server)
		}
	}
}

// Send makes a plain request. An answer other than 2xx becomes a Connect
// error, so that callers treat files and calls alike.
func (l *Link) Send(ctx context.Context, method, path string, body io.Reader, size int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, BaseURL+path, body)
	if err != nil {
		return nil, err
	}
	req.ContentLength = size
	resp, err := l.Do(req)
	if err != nil || resp.StatusCode/100 == 2 {
		return resp, err
	}
	defer resp.Body.Close()
	return nil, errorOf(resp)
}

// Transient reports whether the same request may succeed if it is sent again.
func Transient(err error) bool {
	var network net.Error
	switch connect.CodeOf(err) {
	case connect.CodeUnavailable, connect.CodeAborted:
		return true
	case connect.CodeUnknown, connect.CodeInternal, connect.CodeInvalidArgument, connect.CodeCanceled:
		// A connection that breaks in mid-answer surfaces under these codes, but not as the server's own word.
		var own *connect.Error
		if errors.As(err, &own) {
			return !connect.IsWireError(err) && !errors.As(err, new(answered)) && !errors.Is(err, context.Canceled)
		}
		return errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &network) && network.Timeout()
	}
	return false
}

// Retry calls try until it succeeds, fails for good, or ctx ends. The pauses
// are short at first, so that a change of leader costs little.
func Retry(ctx context.Context, try func() error) error {
	for start := time.Now(); ; {
		err := try()
		if err == nil || !Transient(err) {
			return err
		}
		pause := min(firstPause+time.Since(start)/8, longestPause)
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}
