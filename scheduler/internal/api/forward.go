package api

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/scheduler/internal/state"
)

// forwardedHeader holds, as JSON, whose certificate the first server saw, or null.
// It is believed only from a server.
const forwardedHeader = "Sched-Forwarded-For"

func wasForwarded(r *http.Request) bool { return r.Header.Get(forwardedHeader) != "" }

// peerOf names the holder of the certificate with which the request entered the cluster.
func peerOf(r *http.Request) (identity.Peer, bool) {
	peer, ok := identity.PeerOf(r.TLS)
	if !ok || !peer.Server || !wasForwarded(r) {
		return peer, ok
	}
	var first *identity.Peer
	if json.Unmarshal([]byte(r.Header.Get(forwardedHeader)), &first) != nil || first == nil {
		return identity.Peer{}, false
	}
	return *first, true
}

// leaderAddress is empty unless another server is known to lead.
func (s *Server) leaderAddress() (address string) {
	if name := s.Store.Leader(); name != s.Name {
		s.State.Read(func(v *state.View) { address = v.Member(name).GetServer().GetApi() })
	}
	return address
}

// forward gives up when the leader changes, since the old one may hang for ever.
func (s *Server) forward(address string, elected <-chan struct{}, w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		select {
		case <-elected:
			cancel()
		case <-ctx.Done():
		}
	}()
	var first *identity.Peer
	if peer, ok := peerOf(r); ok {
		first = &peer
	}
	header, _ := json.Marshal(first) // plain fields
	proxy := httputil.ReverseProxy{
		Transport: s.transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = "https", address
			p.Out.Header.Set(forwardedHeader, string(header))
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			s.fail(w, r, unavailable("server %s cannot reach the leader: %v", s.Name, err))
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}
