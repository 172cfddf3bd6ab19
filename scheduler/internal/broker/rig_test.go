package broker

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sched/sched/internal/identity"
)

const patience = time.Minute

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// lines collects text from many goroutines.
type lines struct {
	mu  sync.Mutex
	all []string
}

func (l *lines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, string(line))
	return len(line), nil
}

func (l *lines) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Join(l.all, "\n")
}

func (l *lines) has(part string) bool { return strings.Contains(l.String(), part) }

func (l *lines) hear(subject string, data []byte) { fmt.Fprintf(l, "%s=%.20s", subject, data) }

// cluster is one server's broker, with the nodes that it admits.
type cluster struct {
	*Broker
	t     *testing.T
	trust Trust
	keys  sync.Map // of the nodes, by name
	log   lines

	// With an external NATS:
	config string
	stock  *server.Server
}

func newAuthority() *identity.Authority {
	certificate, key, err := identity.NewAuthority()
	check(err)
	return must(identity.LoadAuthority(certificate, key))
}

func newCluster(t *testing.T) *cluster {
	c, authority := &cluster{t: t}, newAuthority()
	own := must(authority.IssueServer("s1"))
	c.trust = Trust{Authority: authority, Own: func() *tls.Certificate { return own }, Admits: func(p identity.Peer) bool {
		key, known := c.keys.Load(p.Name)
		return known && !p.Server && bytes.Equal(key.([]byte), p.Key)
	}}
	return c
}

func (c *cluster) logger() *slog.Logger { return slog.New(slog.NewTextHandler(&c.log, nil)) }

func (c *cluster) embed(name string, routes ...string) *Broker {
	b := must(Embedded{Name: name, Host: "127.0.0.1", Routes: routes}.Start(c.trust, c.logger()))
	c.t.Cleanup(b.Close)
	return b
}

func embeddedCluster(t *testing.T) *cluster {
	c := newCluster(t)
	c.Broker = c.embed("s1")
	return c
}

// externalCluster runs a stock server on the files that an operator gets.
func externalCluster(t *testing.T) *cluster {
	c, dir := newCluster(t), t.TempDir()
	host, port := fmt.Sprintf("127.0.%d.%d", 1+rand.N(250), 1+rand.N(250)), 10000+rand.N(10000) // below those that the kernel hands out
	external := External{Addresses: []string{fmt.Sprint(host, ":", port)}, Secret: []byte("shared")}
	absolute := strings.NewReplacer(`_file: "`, `_file: "`+dir+"/")
	for name, text := range must(external.Files(c.trust.Authority)) {
		check(os.WriteFile(filepath.Join(dir, name), []byte(absolute.Replace(string(text))), 0o600))
	}
	c.config = filepath.Join(dir, "nats-1.conf")
	c.startStock()
	c.Broker = must(external.Connect(c.trust, c.logger()))
	t.Cleanup(c.Close)
	c.Route = fmt.Sprint(host, ":", port+1)
	eventually(t, "the broker is connected", func() bool { return c.conn.IsConnected() && c.conn.Flush() == nil })
	return c
}

func (c *cluster) startStock() {
	options := must(server.ProcessConfigFile(c.config))
	options.NoSigs, options.NoLog = true, true
	c.stock = must(server.NewServer(options))
	c.stock.Start()
	c.t.Cleanup(c.stock.Shutdown)
	if !c.stock.ReadyForConnections(patience) {
		c.t.Fatal("NATS did not start")
	}
}

// inBothModes runs a test with NATS embedded, and with an external one.
func inBothModes(t *testing.T, test func(*testing.T, *cluster)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *cluster{"embedded": embeddedCluster, "external": externalCluster} {
		t.Run(name, func(t *testing.T) { test(t, start(t)) })
	}
}

func certify(authority *identity.Authority, name string) *tls.Certificate {
	key := must(identity.NewKey())
	request := must(x509.ParseCertificateRequest(must(identity.CertificateRequest(key))))
	return must(identity.NodeCertificate(must(authority.SignNode(name, request.PublicKey)), key))
}

// join binds the name to a new key.
func (c *cluster) join(name string) *tls.Certificate {
	certificate := certify(c.trust.Authority, name)
	c.keys.Store(name, certificate.Leaf.RawSubjectPublicKeyInfo)
	return certificate
}

// tlsAs takes nil for a caller without a certificate.
func (c *cluster) tlsAs(certificate *tls.Certificate) *tls.Config {
	pin := identity.Digest(c.trust.Authority.Certificate.Raw)
	if certificate == nil {
		return identity.Dial(pin, nil)
	}
	return identity.Dial(pin, func() *tls.Certificate { return certificate })
}

// caller is a client, with what it has heard and the errors that it was sent.
type caller struct {
	*nats.Conn
	heard, errors lines
}

func (c *cluster) dial(address string, certificate *tls.Certificate, more ...nats.Option) (_ *caller, err error) {
	client := &caller{}
	client.Conn, err = nats.Connect(address, append(more,
		nats.Secure(c.tlsAs(certificate)), nats.TLSHandshakeFirst(), nats.NoReconnect(), nats.Timeout(patience),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { fmt.Fprint(&client.errors, err) }),
	)...)
	if err == nil {
		c.t.Cleanup(client.Close)
	}
	return client, err
}

func (c *cluster) node(name string, more ...nats.Option) *caller {
	return must(c.dial(c.Addresses[0], c.join(name), more...))
}

func (c *caller) listen(subject string) *nats.Subscription {
	subscription := must(c.Subscribe(subject, func(m *nats.Msg) { c.heard.hear(m.Subject, m.Data) }))
	check(c.FlushTimeout(patience))
	return subscription
}

// listen collects what the server hears on a subject.
func (c *cluster) listen(subject string) *lines {
	heard := &lines{}
	must(c.Subscribe(subject, heard.hear))
	check(c.conn.FlushTimeout(patience))
	return heard
}

// freezer dials connections whose reads can be held up.
type freezer struct{ sync.Mutex }

type frozenConn struct {
	net.Conn
	by *freezer
}

func (f *freezer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return frozenConn{conn, f}, err
}

func (c frozenConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.by.Lock()
	defer c.by.Unlock()
	return n, err
}
