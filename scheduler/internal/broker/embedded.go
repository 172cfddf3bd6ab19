package broker

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/url"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
)

const (
	startTimeout     = 30 * time.Second
	handshakeSeconds = 10
)

// Embedded describes a NATS server in this process.
type Embedded struct {
	Name            string
	Host            string
	Port, RoutePort int      // 0 for any
	Routes          []string // of the other servers; it learns of later ones from them
}

// Start runs the server, and connects to it.
func (e Embedded) Start(trust Trust, log *slog.Logger) (*Broker, error) {
	g := &gate{roster: newRoster(trust.Admits), secret: rand.Text()}
	options := &server.Options{
		ServerName: e.Name, Host: e.Host, Port: natsPort(e.Port), NoSigs: true, NoSystemAccount: true,
		TLSConfig: trust.Authority.Accept(trust.Own, tls.RequireAndVerifyClientCert), TLSHandshakeFirst: true,
		TLSTimeout: handshakeSeconds, AuthTimeout: handshakeSeconds, CustomClientAuthentication: g,
		MaxSubs: 8, PingInterval: 10 * time.Second, WriteDeadline: 2 * time.Second,
		Cluster: server.ClusterOpts{
			Name: "sched", Host: e.Host, Port: natsPort(e.RoutePort), NoAdvertise: true, PoolSize: -1,
			TLSConfig: trust.Authority.AmongServers(trust.Own), TLSTimeout: handshakeSeconds,
			ConnectRetries: math.MaxInt32, PingInterval: time.Second,
			Compression: server.CompressionOpts{Mode: server.CompressionOff},
		},
	}
	for _, route := range e.Routes {
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats-route", Host: route})
	}
	s, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	g.server = s
	logger := &natsLogger{log: log, fatal: make(chan error, 2)}
	s.SetLogger(logger, false, false)
	s.Start()
	conn, err := connectInProcess(s, logger, g.secret)
	if err != nil {
		s.Shutdown()
		return nil, fmt.Errorf("cannot start NATS: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	go g.sweep(ctx)
	return &Broker{conn: conn, Addresses: []string{s.Addr().String()}, Route: s.ClusterAddr().String(), stop: func() {
		cancel()
		s.Shutdown()
		s.WaitForShutdown()
	}}, nil
}

func connectInProcess(s *server.Server, logger *natsLogger, secret string) (*nats.Conn, error) {
	for deadline := time.Now().Add(startTimeout); s.Addr() == nil || s.ClusterAddr() == nil; {
		select {
		case err := <-logger.fatal:
			return nil, err
		case <-time.After(time.Millisecond):
			if time.Now().After(deadline) {
				return nil, errors.New("it did not come up")
			}
		}
	}
	return nats.Connect("", connectionOptions(logger.log, nats.InProcessServer(s), nats.Token(secret), nats.Timeout(startTimeout))...)
}

func natsPort(port int) int {
	if port == 0 {
		return server.RANDOM_PORT
	}
	return port
}

// PortOf gives the port of one of a broker's addresses.
func PortOf(address string) int {
	_, text, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(text)
	return port
}

// gate admits this server by a secret, and each node to its own two subjects.
type gate struct {
	*roster
	server *server.Server
	secret string
}

// Check implements server.Authentication.
func (g *gate) Check(c server.ClientAuthentication) bool {
	peer, certified := identity.PeerOf(c.GetTLSConnectionState())
	if !certified {
		return subtle.ConstantTimeCompare([]byte(c.GetOpts().Token), []byte(g.secret)) == 1
	}
	if !g.admit(admitted{peer, connection{client: c.GetID()}, g.disconnect}) {
		return false
	}
	c.RegisterUser(&server.User{Username: peer.Name, Permissions: &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: []string{wire.StatusSubject(peer.Name)}},
		Subscribe: &server.SubjectPermission{Allow: []string{wire.DesiredSubject(peer.Name)}},
	}})
	return true
}

func (g *gate) disconnect(c connection) { _ = g.server.DisconnectClientByID(c.client) } // it may be gone already

// natsLogger keeps NATS quiet. What it calls errors are mostly peers that are down, and strangers.
type natsLogger struct {
	log   *slog.Logger
	fatal chan error
}

func (l *natsLogger) Fatalf(format string, v ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, v...):
	default:
	}
}

func (l *natsLogger) Errorf(format string, v ...any) {
	l.log.Debug("NATS: " + fmt.Sprintf(format, v...))
}
func (l *natsLogger) Warnf(format string, v ...any) { l.Errorf(format, v...) }
func (*natsLogger) Noticef(string, ...any)          {}
func (*natsLogger) Debugf(string, ...any)           {}
func (*natsLogger) Tracef(string, ...any)           {}
