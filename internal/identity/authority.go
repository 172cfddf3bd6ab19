// Package identity holds the cluster's certificate authority, its tokens, and
// the TLS settings that tell servers, nodes and strangers apart.
package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"time"
)

// ServerName is in every server's certificate and in no other, so that a
// server is known by its role wherever it is reached.
const ServerName = "server.sched.internal"

const (
	roleServer = "server"
	roleNode   = "node"

	authorityLifetime = 100 * 365 * 24 * time.Hour
	leafLifetime      = 365 * 24 * time.Hour
	clockSkew         = 24 * time.Hour
)

// Names enter NATS subjects, where dots and wildcards have meaning.
var validName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// CheckName refuses a name that a node or a server may not have.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("the name %q is not allowed: use up to 63 lower-case letters, digits and inner dashes", name)
	}
	return nil
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// HostName makes a name of the first label of the host's. CheckName may still refuse it.
func HostName() string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(strings.ToLower(host), ".")
	return strings.Trim(notInNames.ReplaceAllString(host, "-"), "-")
}

// Authority signs the certificates of servers and nodes.
type Authority struct {
	Certificate *x509.Certificate
	key         crypto.Signer
}

// NewKey makes a private key, in PKCS #8.
func NewKey() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return x509.MarshalPKCS8PrivateKey(key)
}

func parseKey(der []byte) (crypto.Signer, error) {
	key, err := x509.ParsePKCS8PrivateKey(der)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, errors.New("the key cannot sign")
	}
	return signer, nil
}

// NewAuthority makes a new cluster's CA certificate and key, in DER.
func NewAuthority() (certificate, key []byte, err error) {
	if key, err = NewKey(); err != nil {
		return nil, nil, err
	}
	signer, err := parseKey(key)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "sched cluster"},
		NotBefore: time.Now().Add(-clockSkew), NotAfter: time.Now().Add(authorityLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	certificate, err = x509.CreateCertificate(rand.Reader, template, template, signer.Public(), signer)
	return certificate, key, err
}

// LoadAuthority parses what NewAuthority made.
func LoadAuthority(certificate, key []byte) (a *Authority, err error) {
	a = &Authority{}
	if a.Certificate, err = x509.ParseCertificate(certificate); err != nil {
		return nil, err
	}
	a.key, err = parseKey(key)
	return a, err
}

func (a *Authority) sign(t *x509.Certificate, role, name string, key crypto.PublicKey) ([]byte, error) {
	t.Subject = pkix.Name{CommonName: name, OrganizationalUnit: []string{role}}
	t.NotBefore, t.NotAfter = time.Now().Add(-clockSkew), time.Now().Add(leafLifetime)
	t.KeyUsage = x509.KeyUsageDigitalSignature
	t.ExtKeyUsage = append(t.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	return x509.CreateCertificate(rand.Reader, t, a.Certificate, key, a.key)
}

// SignNode certifies that key belongs to the node.
func (a *Authority) SignNode(name string, key crypto.PublicKey) ([]byte, error) {
	return a.sign(&x509.Certificate{}, roleNode, name, key)
}

// IssueServer makes a key and certificate for a server. The hosts are for
// programs that check a host name, such as curl.
func (a *Authority) IssueServer(name string, hosts ...string) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	t := &x509.Certificate{DNSNames: []string{ServerName}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			t.IPAddresses = append(t.IPAddresses, ip)
		} else {
			t.DNSNames = append(t.DNSNames, host)
		}
	}
	der, err := a.sign(t, roleServer, name, key.Public())
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	// The CA's certificate goes along, since a token holds only its pin.
	return &tls.Certificate{Certificate: [][]byte{der, a.Certificate.Raw}, PrivateKey: key, Leaf: leaf}, err
}

// CertificateRequest proves possession of a key from NewKey.
func CertificateRequest(key []byte) ([]byte, error) {
	signer, err := parseKey(key)
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, signer)
}

// NodeCertificate pairs a key from NewKey with what SignNode made of it.
func NodeCertificate(certificate, key []byte) (c *tls.Certificate, err error) {
	c = &tls.Certificate{Certificate: [][]byte{certificate}}
	if c.Leaf, err = x509.ParseCertificate(certificate); err != nil {
		return nil, err
	}
	c.PrivateKey, err = parseKey(key)
	return c, err
}

// DueForRenewal reports whether a certificate is past a twelfth of its life.
// Renewing so early lets a node stay switched off for most of a year.
func DueForRenewal(c *x509.Certificate, now time.Time) bool {
	return c.NotAfter.Sub(now) < leafLifetime*11/12
}

// Digest is the SHA-256 by which CA certificates, public keys and secrets are known.
func Digest(der []byte) []byte {
	sum := sha256.Sum256(der)
	return sum[:]
}
