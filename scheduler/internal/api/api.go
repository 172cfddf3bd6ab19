// Package api serves the cluster's HTTPS port: the calls of users and nodes,
// files, logs and backups. Only the leader answers; the others pass requests on.
package api

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
	"github.com/sched/sched/protocol/schedv1/schedv1connect"
	"github.com/sched/sched/raftstore"
	"github.com/sched/sched/scheduler/internal/depot"
	"github.com/sched/sched/scheduler/internal/leader"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

const (
	// VersionPath tells a server the leader's applied index.
	VersionPath = "/peer/index"

	maxRequestBytes = 2 << 20
	// pageBytes bounds a listing's answer, and so how long it holds the state.
	pageBytes = 1 << 20
	// How long a request waits for an election before the client is sent elsewhere.
	electionWait = time.Second
)

// Config is what the API serves.
type Config struct {
	Name      string
	State     *state.State
	Store     *raftstore.Store
	Depot     *depot.Depot
	Authority *identity.Authority
	CAKey     []byte
	// AmongServers dials the other servers.
	AmongServers *tls.Config
	Backup       func(context.Context, io.Writer) error
	// Evacuate returns once a majority of the other servers holds all logs and files.
	Evacuate      func(ctx context.Context, server string) error
	AllowModelled bool
	Log           *slog.Logger
}

// Server is an http.Handler.
type Server struct {
	Config
	routes    *http.ServeMux
	peers     http.Handler
	transport *http.Transport
	errors    *connect.ErrorWriter
	execs     execs

	mu          sync.Mutex
	term        *leader.Leader // nil unless this server leads
	termChanged chan struct{}
	limiters    map[string]*rate.Limiter
	grants      map[string]grant
}

// New makes a server that passes everything on, until Lead is called.
func New(config Config) *Server {
	s := &Server{
		Config: config, routes: http.NewServeMux(), peers: config.Depot.PeerHandler(),
		transport: link.NewTransport(config.AmongServers), errors: connect.NewErrorWriter(),
		execs: execs{pipes: map[state.Step]*pipe{}}, termChanged: make(chan struct{}),
		limiters: map[string]*rate.Limiter{}, grants: map[string]grant{},
	}
	options := []connect.HandlerOption{
		connect.WithReadMaxBytes(maxRequestBytes), connect.WithInterceptors(errorCodes{}),
		connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")),
		connect.WithCompression("gzip", nil, nil),
	}
	s.routes.Handle(schedv1connect.NewSchedulerHandler(s, options...))
	s.routes.Handle(wireconnect.NewFleetHandler(s, options...))
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request) error{
		hasBundle: s.hasBundle, putBundle: s.putBundle, hasJobBlob: s.hasJobBlob, getJobBlob: s.getJobBlob, putJobBlob: s.putJobBlob,
		getBackup: s.backup, getVersion: s.version,
	} {
		s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				s.fail(w, r, err)
			}
		})
	}
	return s
}

// Lead makes the server answer by itself for as long as the term lasts. nil ends that.
func (s *Server) Lead(term *leader.Leader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.term = term
	close(s.termChanged)
	s.termChanged = make(chan struct{})
}

// Close drops the connections to other servers.
func (s *Server) Close() { s.transport.CloseIdleConnections() }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, depot.PeerPrefix) {
		if peer, ok := peerOf(r); ok && peer.Server {
			s.peers.ServeHTTP(w, r)
		} else {
			s.fail(w, r, denied("only the cluster's servers may call this"))
		}
		return
	}
	for timeout := time.After(electionWait); ; {
		elected := s.Store.LeaderChanged()
		s.mu.Lock()
		term, termChanged := s.term, s.termChanged
		s.mu.Unlock()
		if term != nil && term.Context().Err() == nil {
			s.answer(term, w, r)
			return
		}
		if address := s.leaderAddress(); address != "" && !wasForwarded(r) {
			s.forward(address, elected, w, r)
			return
		}
		select {
		case <-elected:
		case <-termChanged:
		case <-r.Context().Done():
			return
		case <-timeout:
			cause := cmp.Or(s.Store.Obstacle(), errors.New("a majority of the servers must be up"))
			s.fail(w, r, unavailable("server %s knows no leader; %v", s.Name, cause))
			return
		}
	}
}

func (s *Server) answer(term *leader.Leader, w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(term.Context(), func() { cancel(raftstore.ErrUnknown) })()
	// So that whatever is read next, tokens included, is not out of date.
	if err := s.Store.Verify(ctx); err != nil {
		s.fail(w, r, err)
		return
	}
	who, err := s.admit(r)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	if who.token != "" {
		defer context.AfterFunc(s.grantOf(who.token), func() { cancel(errRevoked) })()
	}
	who.term = term
	s.State.Read(func(v *state.View) { w.Header().Set(link.ServersHeader, strings.Join(wire.APIs(v.Servers()), ",")) })
	s.routes.ServeHTTP(w, r.WithContext(context.WithValue(ctx, callerKey{}, who)))
}

// propose commits a command in the caller's name.
func propose(ctx context.Context, command *statepb.Command) (state.Result, error) {
	who := callerOf(ctx)
	command.Actor = who.name
	return who.term.Propose(ctx, command)
}

// read gives what f makes of the state.
func read[T any](s *Server, f func(*state.View) (T, error)) (result T, err error) {
	s.State.Read(func(v *state.View) { result, err = f(v) })
	return result, err
}

// jsonCodec has the key names that the command line prints.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(m any) ([]byte, error) {
	return protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m.(proto.Message))
}

func (jsonCodec) Unmarshal(data []byte, m any) error {
	return protojson.Unmarshal(data, m.(proto.Message))
}
