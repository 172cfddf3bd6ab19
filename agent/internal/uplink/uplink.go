// Package uplink is a node's membership of a cluster: its key and certificate, where the
// servers are, and the HTTPS and NATS connections to them.
package uplink

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
	"github.com/sched/sched/internal/wire/wireconnect"
)

const (
	callTimeout = 10 * time.Second
	// How long a server may be away before it is worth a line in the log.
	quietWait = 2 * time.Second
)

// Uplink is safe for concurrent use.
type Uplink struct {
	Name  string
	Pin   []byte // of the cluster's CA
	Link  *link.Link
	Fleet wireconnect.FleetClient

	path        string
	log         *slog.Logger
	tls         *tls.Config
	certificate atomic.Pointer[tls.Certificate]
	moved       chan struct{} // signalled when the NATS addresses change

	mu     sync.Mutex
	stored credentials
}

// Open reads the credentials at path. With none there it joins by the token, and waits for the
// servers as long as ctx lasts. An empty name means the stored one, or else the host's.
func Open(ctx context.Context, path, token, name string, log *slog.Logger) (*Uplink, error) {
	stored, err := load(path)
	if err != nil {
		return nil, err
	}
	var invitation *wire.Invitation
	if token != "" {
		if invitation, err = identity.ParseToken(token); err != nil {
			return nil, err
		}
	}
	switch joined := len(stored.Certificate) > 0; {
	case !joined && token == "":
		return nil, errors.New("this node has not joined a cluster yet; pass --join with a token from: sched token create --role agent")
	case joined && name != "" && name != stored.Name:
		return nil, fmt.Errorf("%s belongs to node %q, not %q; leave out --name, or use another data folder", path, stored.Name, name)
	case joined && token != "" && !bytes.Equal(invitation.GetPin(), identity.Digest(stored.CA)):
		return nil, fmt.Errorf("%s belongs to another cluster than the token; leave out --join, or use another data folder", path)
	case !joined || token != "" && expired(stored):
		stored.Name = cmp.Or(name, stored.Name, identity.HostName())
		if stored, err = join(ctx, path, stored, token, invitation, log); err != nil {
			return nil, err
		}
	}
	certificate, err := identity.NodeCertificate(stored.Certificate, stored.Key)
	if err != nil {
		return nil, damaged(path, err)
	}
	if expired(stored) {
		return nil, fmt.Errorf("the node's certificate expired on %s; pass --join with a new token", certificate.Leaf.NotAfter.Format(time.DateOnly))
	}
	u := &Uplink{Name: stored.Name, Pin: identity.Digest(stored.CA), path: path, log: log, stored: stored, moved: make(chan struct{}, 1)}
	u.certificate.Store(certificate)
	u.tls = identity.Dial(u.Pin, u.certificate.Load)
	// A token may be newer than what is stored, or older.
	u.Link = link.New(union(stored.APIs, invitation.GetServers()), u.tls.Clone(), "", nil)
	u.Fleet = wireconnect.NewFleetClient(u.Link, link.BaseURL, connect.WithAcceptCompression("gzip", nil, nil))
	return u, nil
}

func expired(c credentials) bool {
	certificate, err := identity.NodeCertificate(c.Certificate, c.Key)
	return err == nil && time.Now().After(certificate.Leaf.NotAfter)
}

func join(ctx context.Context, path string, c credentials, token string, invitation *wire.Invitation, log *slog.Logger) (_ credentials, err error) {
	if err := identity.CheckName(c.Name); err != nil {
		return c, fmt.Errorf("%w; choose one with --name", err)
	}
	// The key is stored first: the cluster may bind the name to it, and the answer be lost.
	if c.Key == nil {
		if c.Key, err = identity.NewKey(); err != nil {
			return c, err
		}
		if err := c.save(path); err != nil {
			return c, err
		}
	}
	request, err := identity.CertificateRequest(c.Key)
	if err != nil {
		return c, damaged(path, err)
	}
	servers := link.New(invitation.GetServers(), identity.Dial(invitation.GetPin(), nil), token, nil)
	defer servers.Close()
	fleet := wireconnect.NewFleetClient(servers, link.BaseURL)

	var granted *wire.Credentials
	complainAt, strangers := time.Now().Add(quietWait), 0
	err = link.Retry(ctx, func() (err error) {
		granted, err = fleet.JoinNode(ctx, &wire.JoinNodeRequest{Name: c.Name, CertificateRequest: request})
		if !errors.Is(err, identity.ErrWrongCluster) {
			strangers = 0
		} else if strangers++; strangers >= len(invitation.GetServers()) {
			return fmt.Errorf("another cluster answers at %v: %w", invitation.GetServers(), identity.ErrWrongCluster)
		}
		if link.Transient(err) && time.Now().After(complainAt) {
			log.Warn("waiting for a server, to join", "error", err)
			complainAt = time.Now().Add(time.Minute)
		}
		return err
	})
	if err != nil {
		return c, fmt.Errorf("cannot join as %q: %w", c.Name, err)
	}
	c.Certificate, c.CA = granted.GetCertificate(), granted.GetCaCertificate()
	c.APIs, c.NATS = union(invitation.GetServers(), wire.APIs(granted.GetServers())), natsAddresses(granted.GetServers())
	return c, c.save(path)
}

// renew asks where the servers are, and takes the fresh certificate if one is due.
func (u *Uplink) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	granted, err := u.Fleet.Renew(ctx, &wire.RenewRequest{})
	if err != nil {
		return err
	}
	u.Learn(granted.GetServers())
	if !u.renewalDue() {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	certificate, err := identity.NodeCertificate(granted.GetCertificate(), u.stored.Key)
	if err != nil {
		return err
	}
	u.stored.Certificate = granted.GetCertificate()
	if err := u.stored.save(u.path); err != nil {
		return err
	}
	u.certificate.Store(certificate)
	return nil
}

func (u *Uplink) renewalDue() bool {
	return identity.DueForRenewal(u.certificate.Load().Leaf, time.Now())
}

// Learn takes the cluster's word on where its servers are.
func (u *Uplink) Learn(servers []*wire.Server) {
	if len(servers) == 0 {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	// The first address is the one that the node joined by, which may be a tunnel or a load balancer.
	apis, nats := union(u.stored.APIs[:1], wire.APIs(servers)), natsAddresses(servers)
	if slices.Equal(apis, u.stored.APIs) && slices.Equal(nats, u.stored.NATS) {
		return
	}
	u.stored.APIs, u.stored.NATS = apis, nats
	u.Link.Learn(apis)
	signal(u.moved)
	if err := u.stored.save(u.path); err != nil {
		u.log.Warn("cannot store the servers' addresses", "error", err)
	}
}

// LocalAddress is this host's address on the route to the servers.
func (u *Uplink) LocalAddress() (address string, err error) {
	u.mu.Lock()
	servers := u.stored.APIs
	u.mu.Unlock()
	for _, server := range servers {
		var route net.Conn
		if route, err = net.DialTimeout("udp", server, callTimeout); err == nil { // sends nothing
			route.Close()
			return route.LocalAddr().(*net.UDPAddr).IP.String(), nil
		}
	}
	return "", err
}

func natsAddresses(servers []*wire.Server) (addresses []string) {
	for _, s := range servers {
		addresses = union(addresses, s.GetNats())
	}
	return addresses
}

func union(first, second []string) (all []string) {
	for _, address := range slices.Concat(first, second) {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
