package uplink

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/link"
	"github.com/sched/sched/internal/wire"
)

const (
	dialTimeout  = time.Second
	helloTimeout = 3 * time.Second
	pingInterval = time.Second
	missedPings  = 3

	firstPause   = 25 * time.Millisecond
	longestPause = 2 * time.Second
	renewalCheck = time.Hour
)

// Channel carries a node's status up and its desired state down. Either may be lost.
type Channel struct {
	// Desired delivers the cluster's messages.
	Desired <-chan *wire.Desired
	// Connected is signalled after each connect: messages may have been missed.
	Connected <-chan struct{}

	uplink *Uplink
	conn   *nats.Conn
	dialer *dialer
	// The library holds its lock while it dials, so asking it could take seconds.
	online atomic.Bool
	cutOff chan struct{} // signalled after each failure to connect
	heard  chan struct{} // signalled after each message
	beat   atomic.Int64  // the time between heartbeats
	close  func()

	complained time.Time
}

// Connect returns at once, and keeps connecting and renewing the certificate until Close.
func (u *Uplink) Connect() (*Channel, error) {
	ctx, cancel := context.WithCancel(context.Background())
	desired, connected := make(chan *wire.Desired), make(chan struct{}, 1)
	c := &Channel{Desired: desired, Connected: connected, uplink: u, dialer: &dialer{ctx: ctx, uplink: u}, cutOff: make(chan struct{}, 1)}
	c.heard = make(chan struct{}, 1)
	c.beat.Store(int64(wire.BeatInterval(time.Hour)))
	c.complained = time.Now().Add(quietWait - time.Minute) // servers that have just moved are no news
	up := func(*nats.Conn) {
		c.online.Store(true)
		signal(connected)
	}
	var err error
	c.conn, err = nats.Connect("tls://"+identity.ServerName, append(c.options(), nats.ConnectHandler(up), nats.ReconnectHandler(up))...)
	if err != nil {
		cancel()
		return nil, err
	}
	var upkeep sync.WaitGroup
	c.close = func() {
		cancel()
		c.conn.Close()
		upkeep.Wait()
	}
	_, err = c.conn.Subscribe(wire.DesiredSubject(u.Name), func(m *nats.Msg) {
		d := &wire.Desired{}
		if err := proto.Unmarshal(m.Data, d); err != nil {
			u.log.Warn("the cluster sent a message that cannot be read", "error", err)
			return
		}
		if signal(c.heard); d.GetGraceNs() > 0 {
			c.beat.Store(int64(wire.BeatInterval(time.Duration(d.GetGraceNs()))))
		}
		select {
		case desired <- d:
		case <-ctx.Done():
		}
	})
	if err != nil {
		c.close()
		return nil, err
	}
	upkeep.Go(func() { c.keepCurrent(ctx) })
	upkeep.Go(func() { c.followMoves(ctx) })
	upkeep.Go(func() { c.leaveIslands(ctx) })
	return c, nil
}

func (c *Channel) options() []nats.Option {
	log := c.uplink.log
	return []nats.Option{
		nats.Name(c.uplink.Name),
		nats.Secure(c.uplink.tls.Clone()), nats.TLSHandshakeFirst(),
		nats.SetCustomDialer(c.dialer), nats.SkipHostLookup(), nats.IgnoreDiscoveredServers(),
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1), // a late status is worse than none
		nats.Timeout(helloTimeout), nats.FlusherTimeout(helloTimeout),
		nats.PingInterval(pingInterval), nats.MaxPingsOutstanding(missedPings),
		nats.NoCallbacksAfterClientClose(),
		nats.CustomReconnectDelay(func(failures int) time.Duration {
			if failures > 1 {
				signal(c.cutOff)
			}
			return pause(failures - 1)
		}),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if c.online.Store(false); err != nil {
				log.Warn("lost the connection to the cluster; jobs run on", "error", err)
			}
		}),
		nats.ReconnectErrHandler(c.complain),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS reports an error", "error", err) }),
	}
}

// complain says once a minute why the node cannot connect. The library calls it from one goroutine.
func (c *Channel) complain(_ *nats.Conn, err error) {
	if time.Since(c.complained) > time.Minute {
		c.complained = time.Now()
		c.uplink.log.Warn("cannot reach the cluster; trying on", "error", err)
	}
}

// pause has jitter, so that the nodes of a large cluster do not return all at once.
func pause(failures int) time.Duration {
	most := min(firstPause<<min(max(failures, 0), 10), longestPause)
	return most/2 + rand.N(most/2)
}

// Send publishes a status, unless the node is cut off.
func (c *Channel) Send(status *wire.Status) {
	if !c.online.Load() {
		return
	}
	encoded, err := proto.Marshal(status)
	if err == nil {
		err = c.conn.Publish(wire.StatusSubject(c.uplink.Name), encoded)
	}
	if err != nil && !errors.Is(err, nats.ErrReconnectBufExceeded) {
		c.uplink.log.Warn("cannot send the node's status", "error", err)
	}
}

// Close ends the connection.
func (c *Channel) Close() { c.close() }

// keepCurrent renews the certificate when that is due, and asks where the servers are whenever NATS is out of reach.
func (c *Channel) keepCurrent(ctx context.Context) {
	var complainAt time.Time
	for wanted := false; ctx.Err() == nil; {
		if wanted || c.uplink.renewalDue() {
			err := c.uplink.renew(ctx)
			if err != nil && ctx.Err() == nil && !link.Transient(err) && time.Now().After(complainAt) {
				c.uplink.log.Error("cannot renew the node's certificate; if the node was removed, join again with an empty data folder", "error", err)
				complainAt = time.Now().Add(time.Minute)
			}
		}
		select {
		case <-c.cutOff:
			wanted = true
		case <-time.After(renewalCheck):
			wanted = false
		case <-ctx.Done():
		}
	}
}

// followMoves leaves a server that is no longer listed, and cuts short the pause before trying a new one.
func (c *Channel) followMoves(ctx context.Context) {
	for {
		select {
		case <-c.uplink.moved:
			if !c.conn.IsConnected() || !slices.Contains(c.dialer.addresses(), c.dialer.latest()) {
				_ = c.conn.ForceReconnect() // fails only once the connection is closed
			}
		case <-ctx.Done():
			return
		}
	}
}

// leaveIslands tries another NATS server when this one is up, but has no route to the leader.
// It first makes sure of a leader by the API, so that an election does not set every node moving.
func (c *Channel) leaveIslands(ctx context.Context) {
	silentFor := func(beats time.Duration) bool {
		select {
		case <-time.After(beats * time.Duration(c.beat.Load())):
			return c.online.Load()
		case <-c.heard:
		case <-ctx.Done():
		}
		return false
	}
	for ctx.Err() == nil {
		if silentFor(2) && c.uplink.renew(ctx) == nil && silentFor(1) {
			c.uplink.log.Warn("the leader does not answer through this NATS server; trying another", "address", c.dialer.latest())
			_ = c.conn.ForceReconnect() // fails only once the connection is closed
		}
	}
}

// dialer goes to whichever NATS server the cluster lists at the moment, whatever address it is asked for.
type dialer struct {
	ctx    context.Context
	uplink *Uplink
	last   atomic.Value // string
}

func (d *dialer) addresses() []string {
	d.uplink.mu.Lock()
	defer d.uplink.mu.Unlock()
	return d.uplink.stored.NATS
}

func (d *dialer) latest() string {
	address, _ := d.last.Load().(string)
	return address
}

func (d *dialer) Dial(network, _ string) (net.Conn, error) {
	addresses := slices.Clone(d.addresses())
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	// The one that has just failed goes last: it may be hung, and still accept.
	if i := slices.Index(addresses, d.latest()); i >= 0 {
		addresses = append(slices.Delete(addresses, i, i+1), d.latest())
	}
	err := errors.New("the cluster lists no NATS server")
	for _, address := range addresses {
		var conn net.Conn
		if conn, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(d.ctx, network, address); err == nil {
			d.last.Store(address)
			return conn, nil
		}
	}
	return nil, err
}
