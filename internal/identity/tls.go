package identity

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
)

// ErrWrongCluster means that whoever answered is not a server of the pinned cluster.
var ErrWrongCluster = errors.New("its certificate is not from this cluster's CA")

// Peer is the holder of a verified certificate.
type Peer struct {
	Name   string
	Server bool   // else a node
	Key    []byte // its public key, in PKIX form
}

// PeerOf names who is at the other end of a connection that Accept verified.
func PeerOf(state *tls.ConnectionState) (p Peer, ok bool) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return p, false
	}
	leaf := state.VerifiedChains[0][0]
	roles := leaf.Subject.OrganizationalUnit
	p = Peer{Name: leaf.Subject.CommonName, Server: slices.Contains(roles, roleServer), Key: leaf.RawSubjectPublicKeyInfo}
	return p, (p.Server || slices.Contains(roles, roleNode)) && CheckName(p.Name) == nil
}

// Dial gives settings that accept only a server of the cluster whose CA has
// this pin. own is nil for a caller that has a token instead of a certificate.
func Dial(pin []byte, own func() *tls.Certificate) *tls.Config {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13,
		ServerName: ServerName,
		// VerifyConnection does the whole check, since the root arrives with the chain.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			chain := state.PeerCertificates
			if len(chain) < 2 || !bytes.Equal(Digest(chain[len(chain)-1].Raw), pin) {
				return ErrWrongCluster
			}
			_, err := chain[0].Verify(x509.VerifyOptions{Roots: pool(chain[len(chain)-1]), DNSName: ServerName})
			return err
		},
	}
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return own(), nil }
	}
	return config
}

// Accept gives a server's settings for a port where callers may, or must, show a certificate.
func (a *Authority) Accept(own func() *tls.Certificate, callers tls.ClientAuthType) *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS13,
		ClientAuth:     callers,
		ClientCAs:      pool(a.Certificate),
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own(), nil },
	}
}

// AmongServers gives settings for either end of a link that only servers may use.
func (a *Authority) AmongServers(own func() *tls.Certificate) *tls.Config {
	config := a.Accept(own, tls.RequireAndVerifyClientCert)
	dial := Dial(Digest(a.Certificate.Raw), own)
	config.ServerName, config.InsecureSkipVerify = dial.ServerName, dial.InsecureSkipVerify
	config.VerifyConnection, config.GetClientCertificate = dial.VerifyConnection, dial.GetClientCertificate
	return config
}

func pool(ca *x509.Certificate) *x509.CertPool {
	p := x509.NewCertPool()
	p.AddCert(ca)
	return p
}
