// Package scheduler is one server of a cluster: its raft replica, its NATS, its
// share of the logs and files, and the API.
package scheduler

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/protocol/schedv1"
	"github.com/sched/sched/raftstore"
	"github.com/sched/sched/scheduler/internal/api"
	"github.com/sched/sched/scheduler/internal/broker"
	"github.com/sched/sched/scheduler/internal/depot"
	"github.com/sched/sched/scheduler/internal/leader"
	"github.com/sched/sched/scheduler/internal/state"
	"github.com/sched/sched/scheduler/internal/state/statepb"
)

// What a data folder holds.
const (
	raftFolder  = "raft"
	depotFolder = "depot"
	// AdminFile is a client config with the first admin's token. The founder writes it once it is ready.
	AdminFile = "admin.yaml"
)

// Config describes a server. What is left empty stays as it was at the last start.
type Config struct {
	Data string
	// Name is by default the host's.
	Name string
	// Listen is the API's HOST:PORT. Raft, NATS and NATS's routes take the next three ports; with port 0, any.
	Listen string
	// Advertise is the host by which others reach this one.
	Advertise string
	// Join is a server's token. Without one, an empty folder founds a cluster.
	Join string
	// NATS lists an external cluster's addresses. The one word "embedded" goes back to the built-in server.
	NATS []string
	// Certificate and Key name PEM files, served to clients that ask for a host name in them. They are not remembered.
	Certificate, Key string
	// Settings override the defaults of a cluster that this server founds.
	Settings *schedv1.Settings
	// AllowModelled lets every job use modelled devices.
	AllowModelled   bool
	ElectionTimeout time.Duration
	Log             *slog.Logger
	// Ready is called once the server is a voting member that has caught up, with the address of its API.
	Ready func(address string)
}

type server struct {
	Config
	self        *wire.Server
	authority   *identity.Authority
	certificate func() *tls.Certificate
	state       *state.State
	store       *raftstore.Store
	depot       *depot.Depot
	broker      *broker.Broker
	api         *api.Server
	cluster     *link.Link

	mu     sync.Mutex
	stored *stored
}

// Run serves until ctx ends, or the server cannot go on. A leader hands over before it returns.
func Run(ctx context.Context, config Config) (err error) {
	if config.Log == nil {
		config.Log = slog.Default()
	}
	unlock, err := lockFolder(config.Data)
	if err != nil {
		return err
	}
	defer unlock()
	s := &server{Config: config, state: state.New()}
	if s.stored, err = prepareFolder(ctx, config); err != nil {
		return err
	}
	if s.authority, err = identity.LoadAuthority(s.stored.CACertificate, s.stored.CAKey); err != nil {
		return fmt.Errorf("%s is damaged: %w", filepath.Join(s.Data, storedFile), err)
	}
	ports, err := s.listen()
	if err != nil {
		return err
	}
	defer ports.close()
	if err := s.open(ports); err != nil {
		return err
	}
	defer s.broker.Close()
	defer s.depot.Close()
	defer s.cluster.Close()
	defer s.api.Close()
	return s.serve(ctx, ports.api)
}

// open starts the parts. After an error none is left running.
func (s *server) open(ports *listeners) (err error) {
	if s.certificate, err = renewing(s.authority, s.stored.Name, s.advertisedHost(ports)); err != nil {
		return err
	}
	amongServers := s.authority.AmongServers(s.certificate)
	if s.broker, err = s.startBroker(ports); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			s.broker.Close()
		}
	}()
	if err = s.settleAddresses(ports); err != nil {
		return err
	}
	s.depot, err = depot.Open(depot.Config{
		Dir: filepath.Join(s.Data, depotFolder), Peers: s.depotPeers, Logger: s.Log,
		HTTP: &http.Client{Transport: link.NewTransport(amongServers.Clone())},
	})
	if err != nil {
		return err
	}
	dialer := &tls.Dialer{Config: amongServers}
	s.store, err = raftstore.Open(raftstore.Config{
		Dir: filepath.Join(s.Data, raftFolder), Name: s.stored.Name, Advertise: s.self.GetRaft(), Logger: s.Log,
		Listener: tls.NewListener(ports.raft, amongServers),
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		},
		Bootstrap: s.stored.AdminSecret != nil && !s.stored.Member, ElectionTimeout: s.ElectionTimeout,
	}, s.state)
	if err != nil {
		return errors.Join(err, s.depot.Close())
	}
	s.cluster = link.New(append(s.stored.peerAddresses(), s.self.GetApi()), amongServers.Clone(), "", nil)
	s.api = api.New(api.Config{
		Name: s.stored.Name, State: s.state, Store: s.store, Depot: s.depot, Authority: s.authority, CAKey: s.stored.CAKey,
		AmongServers: amongServers.Clone(), Backup: s.writeBackup, Evacuate: s.evacuate, AllowModelled: s.AllowModelled, Log: s.Log,
	})
	return nil
}

func (s *server) serve(ctx context.Context, listener net.Listener) error {
	accept, err := s.apiTLS()
	if err != nil {
		return errors.Join(err, s.store.Close())
	}
	web := &http.Server{
		Handler: s.routes(), TLSConfig: accept, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 64 << 10,
		HTTP2:    &http.HTTP2Config{SendPingTimeout: 30 * time.Second, MaxConcurrentStreams: 4096},
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	parts, ctx := errgroup.WithContext(ctx)
	parts.Go(func() error {
		if err := web.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	// It goes on leading until the store has handed over.
	parts.Go(func() error { s.store.Lead(context.WithoutCancel(ctx), s.lead); return nil })
	parts.Go(func() error { return s.keepMembership(ctx) })
	parts.Go(func() error { s.upkeep(ctx); return nil })
	parts.Go(func() (err error) {
		select {
		case <-ctx.Done():
		case err = <-s.store.Failed():
		}
		return errors.Join(err, s.store.Close(), web.Close())
	})
	return parts.Wait()
}

// lead runs one term.
func (s *server) lead(ctx context.Context) {
	for ctx.Err() == nil {
		err := s.establish(ctx)
		if err == nil {
			s.Log.Info("leading the cluster", "server", s.self.GetName())
			term := leader.New(ctx, s.store, s.state, s.broker, s.Log)
			s.api.Lead(term)
			err = term.Run()
			s.api.Lead(nil)
		}
		if err != nil && pause(ctx, 100*time.Millisecond) {
			s.Log.Warn("cannot lead yet", "cause", err)
		}
	}
}

// establish founds the cluster if nobody has, and records where its leader listens.
func (s *server) establish(ctx context.Context) error {
	var commands []*statepb.Command
	stored := s.remembered()
	s.state.Read(func(v *state.View) {
		if !v.Founded() {
			commands = append(commands, &statepb.Command{Actor: "operator", Command: &statepb.Command_Found{Found: &statepb.Found{
				Admin: firstAdmin(stored.AdminSecret), Settings: state.Overlay(state.DefaultSettings(), s.Settings),
			}}})
		}
		if !s.isRecorded(v) {
			commands = append(commands, &statepb.Command{Actor: s.self.GetName(), Command: &statepb.Command_PutMember{
				PutMember: &statepb.Member{Server: s.self, Instance: stored.Instance},
			}})
		}
	})
	if len(commands) == 0 {
		return nil
	}
	_, err := leader.Commit(ctx, s.store, time.Now(), commands...)
	return err
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
