// Package broker gives a server its NATS: an embedded one, clustered with the
// other servers', or a link to an external cluster. In both, a node can speak
// and listen for itself only.
package broker

import (
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sched/sched/internal/identity"
)

// Trust is what a broker needs to tell nodes, servers and strangers apart.
type Trust struct {
	Authority *identity.Authority
	Own       func() *tls.Certificate
	// Admits reports whether the peer is a node of the cluster now.
	Admits func(identity.Peer) bool
}

// Broker is a server's connection to NATS.
type Broker struct {
	// Addresses are where nodes reach NATS. An embedded one's has the host that it listens on.
	Addresses []string
	// Route is where other servers reach an embedded NATS.
	Route string

	conn *nats.Conn
	stop func()
}

// Publish sends at most once, and does not say whether anyone heard.
func (b *Broker) Publish(subject string, data []byte) error { return b.conn.Publish(subject, data) }

// Subscribe passes messages to hear, one at a time. Reply subjects are never
// passed on: NATS does not check them, so a node could aim one at another node.
func (b *Broker) Subscribe(subject string, hear func(subject string, data []byte)) (stop func(), err error) {
	subscription, err := b.conn.Subscribe(subject, func(m *nats.Msg) { hear(m.Subject, m.Data) })
	if err != nil {
		return nil, err
	}
	return func() { _ = subscription.Unsubscribe() }, nil // fails only once the connection is closed
}

// Close disconnects, and stops an embedded NATS.
func (b *Broker) Close() {
	b.conn.Close()
	if b.stop != nil {
		b.stop()
	}
}

func connectionOptions(log *slog.Logger, more ...nats.Option) []nats.Option {
	return append([]nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(100 * time.Millisecond), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1), // a late desired state is of no use
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(3),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS", "cause", err) }),
	}, more...)
}
