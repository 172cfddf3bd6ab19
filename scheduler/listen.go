package scheduler

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/scheduler/internal/api"
	"github.com/sched/sched/scheduler/internal/broker"
	"github.com/sched/sched/scheduler/internal/state"
)

const defaultListen = ":7420"

// The order of a server's ports.
const (
	portAPI = iota
	portRaft
	portNATS
	portRoute
)

type listeners struct {
	host      string
	ports     [4]int
	anyPort   bool // the ports are only a preference
	api, raft net.Listener
}

func (l *listeners) close() {
	l.api.Close()
	l.raft.Close()
}

func (s *server) listen() (*listeners, error) {
	address := cmp.Or(s.Listen, s.stored.Listen, defaultListen)
	host, text, err := net.SplitHostPort(address)
	first, portErr := strconv.ParseUint(text, 10, 16)
	if err != nil || portErr != nil || first+portRoute > 65535 {
		return nil, fmt.Errorf("--listen: %q is not HOST:PORT, with a port up to %d", address, 65535-portRoute)
	}
	l := &listeners{host: host, ports: s.stored.Ports, anyPort: first == 0}
	for i := range l.ports {
		if !l.anyPort {
			l.ports[i] = int(first) + i
		}
	}
	if l.api, err = l.open(portAPI); err != nil {
		return nil, err
	}
	if l.raft, err = l.open(portRaft); err != nil {
		l.api.Close()
		return nil, err
	}
	return l, nil
}

func (l *listeners) open(which int) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(l.host, strconv.Itoa(l.ports[which])))
	if err != nil && l.anyPort {
		listener, err = net.Listen("tcp", net.JoinHostPort(l.host, "0"))
	}
	if err != nil {
		return nil, fmt.Errorf("%w; a server needs four ports in a row, from the one in --listen", err)
	}
	l.ports[which] = listener.Addr().(*net.TCPAddr).Port
	return listener, nil
}

// externalNATS is empty if NATS is embedded.
func (s *server) externalNATS() []string {
	switch {
	case len(s.NATS) == 0:
		return s.stored.NATS
	case slices.Equal(s.NATS, []string{"embedded"}):
		return nil
	}
	return s.NATS
}

func (s *server) startBroker(l *listeners) (*broker.Broker, error) {
	trust := broker.Trust{Authority: s.authority, Own: s.certificate, Admits: func(p identity.Peer) (known bool) {
		s.state.Read(func(v *state.View) { known = api.IsNode(v, p) })
		return known
	}}
	if addresses := s.externalNATS(); len(addresses) > 0 {
		return broker.External{Addresses: addresses, Secret: s.stored.CAKey}.Connect(trust, s.Log)
	}
	embedded := broker.Embedded{Name: s.stored.Name, Host: l.host, Port: l.ports[portNATS], RoutePort: l.ports[portRoute]}
	for _, p := range s.stored.Peers {
		if p.Route != "" {
			embedded.Routes = append(embedded.Routes, p.Route)
		}
	}
	b, err := embedded.Start(trust, s.Log)
	if err != nil && l.anyPort {
		embedded.Port, embedded.RoutePort = 0, 0
		b, err = embedded.Start(trust, s.Log)
	}
	if err == nil {
		l.ports[portNATS], l.ports[portRoute] = broker.PortOf(b.Addresses[0]), broker.PortOf(b.Route)
	}
	return b, err
}

// settleAddresses works out where others find this server, and remembers its flags.
func (s *server) settleAddresses(l *listeners) error {
	host, external := s.advertisedHost(l), s.externalNATS()
	if _, _, err := net.SplitHostPort(host); err == nil {
		return fmt.Errorf("--advertise: %q must be a host, without a port", host)
	}
	at := func(which int) string { return net.JoinHostPort(host, strconv.Itoa(l.ports[which])) }
	s.self = &wire.Server{Name: s.stored.Name, Api: at(portAPI), Raft: at(portRaft), Nats: external}
	if len(external) == 0 {
		s.self.Nats, s.self.Route = []string{at(portNATS)}, at(portRoute)
	}
	return s.remember(func(stored *stored) {
		stored.Listen, stored.Advertise = cmp.Or(s.Listen, stored.Listen), cmp.Or(s.Advertise, stored.Advertise)
		stored.NATS, stored.Ports, stored.API = external, l.ports, s.self.GetApi()
	})
}

// advertisedHost is, for a server that listens everywhere, its first address that others could reach.
func (s *server) advertisedHost(l *listeners) string {
	if named := cmp.Or(s.Advertise, s.stored.Advertise); named != "" {
		return named
	}
	if l.host != "" && !net.ParseIP(l.host).IsUnspecified() {
		return l.host
	}
	addresses, _ := net.InterfaceAddrs() // with none, only this host can reach it
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			return network.IP.String()
		}
	}
	return "127.0.0.1"
}

// renewing gives a certificate that is issued afresh as it ages.
func renewing(authority *identity.Authority, name, host string) (func() *tls.Certificate, error) {
	issue := func() (*tls.Certificate, error) { return authority.IssueServer(name, host, "localhost", "127.0.0.1") }
	current, err := issue()
	var mu sync.Mutex
	return func() *tls.Certificate {
		mu.Lock()
		defer mu.Unlock()
		if identity.DueForRenewal(current.Leaf, time.Now()) {
			if fresh, err := issue(); err == nil {
				current = fresh
			}
		}
		return current
	}, err
}

// apiTLS serves the operator's certificate, if any, to clients that ask for a
// name in it. Ours ask for identity.ServerName, and get the cluster's own.
func (s *server) apiTLS() (*tls.Config, error) {
	config := s.authority.Accept(s.certificate, tls.VerifyClientCertIfGiven)
	if s.Certificate == "" && s.Key == "" {
		return config, nil
	}
	if _, err := tls.LoadX509KeyPair(s.Certificate, s.Key); err != nil {
		return nil, fmt.Errorf("cannot use --tls-cert and --tls-key: %w", err)
	}
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if hello.ServerName == identity.ServerName {
			return nil, nil
		}
		// Read each time, so that a renewed file is served at once.
		own, err := tls.LoadX509KeyPair(s.Certificate, s.Key)
		if err != nil || hello.SupportsCertificate(&own) != nil {
			return nil, err
		}
		return &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{own}, NextProtos: []string{"h2", "http/1.1"}}, nil
	}
	return config, nil
}
