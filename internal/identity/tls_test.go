package identity

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"strings"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A cluster is an authority with one server, s1, and one node, n1.
type cluster struct {
	*Authority
	pin          []byte
	server, node *tls.Certificate
}

func newCluster(t *testing.T) (c cluster) {
	ca, caKey, err := NewAuthority()
	must(t, err)
	c.pin = Digest(ca)
	c.Authority, err = LoadAuthority(ca, caKey)
	must(t, err)
	c.server, err = c.IssueServer("s1", "s1.example", "127.0.0.1")
	must(t, err)

	key, err := NewKey()
	must(t, err)
	encoded, err := CertificateRequest(key)
	must(t, err)
	request, err := x509.ParseCertificateRequest(encoded)
	must(t, err)
	must(t, request.CheckSignature())
	signed, err := c.SignNode("n1", request.PublicKey)
	must(t, err)
	c.node, err = NodeCertificate(signed, key)
	must(t, err)
	return c
}

func own(c *tls.Certificate) func() *tls.Certificate { return func() *tls.Certificate { return c } }

// withRoot sends a cluster's CA along with a certificate, as anyone can who has ever connected.
func withRoot(c *tls.Certificate, of cluster) func() *tls.Certificate {
	return own(&tls.Certificate{Certificate: [][]byte{c.Certificate[0], of.Certificate.Raw}, PrivateKey: c.PrivateKey})
}

// handshake returns what the server saw, and each end's error.
func handshake(t *testing.T, client, server *tls.Config) (seen tls.ConnectionState, clientErr, serverErr error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	must(t, err)
	defer near.Close()
	far, err := listener.Accept()
	must(t, err)
	defer far.Close()

	dialled := make(chan error)
	go func() { dialled <- tls.Client(near, client).HandshakeContext(t.Context()) }()
	accepted := tls.Server(far, server)
	serverErr = accepted.HandshakeContext(t.Context())
	return accepted.ConnectionState(), <-dialled, serverErr
}

func TestCallersAreKnownByTheirCertificates(t *testing.T) {
	c, other := newCluster(t), newCluster(t)
	port := c.Accept(own(c.server), tls.VerifyClientCertIfGiven)
	for want, certificate := range map[string]*tls.Certificate{"n1": c.node, "s1": c.server} {
		seen, clientErr, serverErr := handshake(t, Dial(c.pin, own(certificate)), port)
		must(t, errors.Join(clientErr, serverErr))
		p, ok := PeerOf(&seen)
		if !ok || p.Name != want || p.Server != (want == "s1") || !bytes.Equal(p.Key, certificate.Leaf.RawSubjectPublicKeyInfo) {
			t.Errorf("%s is seen as %+v (%v)", want, p, ok)
		}
	}

	seen, clientErr, serverErr := handshake(t, Dial(c.pin, nil), port)
	must(t, errors.Join(clientErr, serverErr))
	if p, ok := PeerOf(&seen); ok {
		t.Errorf("a caller with no certificate is seen as %+v", p)
	}
	if _, _, err := handshake(t, Dial(c.pin, own(other.node)), port); !errors.As(err, new(x509.UnknownAuthorityError)) {
		t.Errorf("another cluster's node: %v", err)
	}
	seen, _, _ = handshake(t, Dial(c.pin, own(other.node)), c.Accept(own(c.server), tls.RequestClientCert))
	if p, ok := PeerOf(&seen); ok {
		t.Errorf("a certificate that nobody verified is seen as %+v", p)
	}
}

func TestDialAcceptsOnlyTheClustersServers(t *testing.T) {
	c, other := newCluster(t), newCluster(t)
	for name, test := range map[string]struct {
		shown func() *tls.Certificate
		want  string
	}{
		"another cluster's server":    {own(other.server), ErrWrongCluster.Error()},
		"the same, sending our CA":    {withRoot(other.server, c), "unknown authority"},
		"a node":                      {own(c.node), ErrWrongCluster.Error()},
		"a node, sending our CA":      {withRoot(c.node, c), ServerName},
		"a certificate without a key": {own(&tls.Certificate{Certificate: c.server.Certificate, PrivateKey: c.node.PrivateKey}), "invalid signature"},
	} {
		_, err, _ := handshake(t, Dial(c.pin, nil), c.Accept(test.shown, tls.NoClientCert))
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestOnlyServersGetAmongServers(t *testing.T) {
	c, other := newCluster(t), newCluster(t)
	second, err := c.IssueServer("s2")
	must(t, err)
	port := c.AmongServers(own(c.server))
	seen, clientErr, serverErr := handshake(t, c.AmongServers(own(second)), port)
	must(t, errors.Join(clientErr, serverErr))
	if p, _ := PeerOf(&seen); p.Name != "s2" || !p.Server {
		t.Errorf("s2 is seen as %+v", p)
	}
	for name, shown := range map[string]func() *tls.Certificate{
		"no certificate": nil, "a node": own(c.node), "a node, sending the CA": withRoot(c.node, c),
		"another cluster's server": own(other.server), "the same, sending our CA": withRoot(other.server, c),
	} {
		if _, _, err := handshake(t, Dial(c.pin, shown), port); err == nil {
			t.Errorf("%s got in", name)
		}
		if shown == nil {
			continue
		}
		if _, err, _ := handshake(t, port, c.Accept(shown, tls.NoClientCert)); err == nil {
			t.Errorf("%s was dialled", name)
		}
	}
}

func TestStockClientsCanCheckTheHostName(t *testing.T) {
	c := newCluster(t)
	for host, valid := range map[string]bool{"s1.example": true, "127.0.0.1": true, "s2.example": false} {
		_, err, _ := handshake(t, &tls.Config{RootCAs: pool(c.Certificate), ServerName: host}, c.Accept(own(c.server), tls.NoClientCert))
		if (err == nil) != valid {
			t.Errorf("%s: %v", host, err)
		}
	}
}

func TestRenewalIsDueAfterAMonth(t *testing.T) {
	leaf := newCluster(t).node.Leaf
	for days, want := range map[int]bool{0: false, 29: false, 32: true, 400: true} {
		if got := DueForRenewal(leaf, time.Now().AddDate(0, 0, days)); got != want {
			t.Errorf("after %d days: due is %v", days, got)
		}
	}
}

func TestNamesAreSafeInSubjects(t *testing.T) {
	for _, name := range []string{"a", "gpu-07", strings.Repeat("a", 63)} {
		must(t, CheckName(name))
	}
	for _, name := range []string{"", "a.b", "*", ">", "a b", "A", "-a", "a-", "a\n", ServerName, strings.Repeat("a", 64)} {
		if CheckName(name) == nil {
			t.Errorf("%q is allowed", name)
		}
	}
}
