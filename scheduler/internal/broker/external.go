package broker

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
)

const (
	calloutSubject = "$SYS.REQ.USER.AUTH"
	kickSubject    = "$SYS.REQ.SERVER.%s.KICK"
	serverUser     = "sched"
	systemUser     = "sched-system"
	// An external NATS asks about a node again after this long. That drops a removed
	// one even if the server that let it in has restarted since, and forgotten it.
	admissionLasts = 10 * time.Minute
)

// External describes a NATS cluster that runs on what Files gives.
type External struct {
	Addresses []string // HOST:PORT
	// Secret is one that all servers share. The password and the signing key are derived from it.
	Secret []byte
}

func (e External) credentials() (password string, issuer nkeys.KeyPair, err error) {
	derived, err := hkdf.Key(sha256.New, e.Secret, nil, "sched external nats", 64)
	if err != nil {
		return "", nil, err
	}
	issuer, err = nkeys.FromRawSeed(nkeys.PrefixByteAccount, derived[32:])
	return hex.EncodeToString(derived[:32]), issuer, err
}

// Connect links up, in the background if NATS is down, and answers NATS's questions about nodes.
func (e External) Connect(trust Trust, log *slog.Logger) (*Broker, error) {
	password, issuer, err := e.credentials()
	if err != nil {
		return nil, err
	}
	connect := func(user string, more ...nats.Option) (*nats.Conn, error) {
		return nats.Connect(strings.Join(e.Addresses, ","), connectionOptions(log, append(more,
			nats.Secure(identity.Dial(identity.Digest(trust.Authority.Certificate.Raw), trust.Own)), nats.TLSHandshakeFirst(),
			nats.UserInfo(user, password), nats.RetryOnFailedConnect(true), nats.IgnoreDiscoveredServers(), nats.ReconnectWait(time.Second),
		)...)...)
	}
	system, err := connect(systemUser)
	if err != nil {
		return nil, fmt.Errorf("cannot use the external NATS: %w", err)
	}
	conn, err := connect(serverUser, nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { log.Warn("cannot reach the external NATS", "cause", err) }))
	if err != nil {
		system.Close()
		return nil, fmt.Errorf("cannot use the external NATS: %w", err)
	}
	c := &callout{roster: newRoster(trust.Admits), authority: trust.Authority, issuer: issuer, system: system}
	ctx, cancel := context.WithCancel(context.Background())
	go c.sweep(ctx)
	b := &Broker{conn: conn, Addresses: e.Addresses, stop: func() { cancel(); system.Close() }}
	_, err = conn.QueueSubscribe(calloutSubject, serverUser, func(m *nats.Msg) {
		answer, err := c.answer(m.Data)
		if err == nil {
			err = m.Respond([]byte(answer))
		}
		if err != nil {
			log.Warn("cannot tell NATS about a node", "cause", err)
		}
	})
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// callout admits each node to its own two subjects.
type callout struct {
	*roster
	authority *identity.Authority
	issuer    nkeys.KeyPair
	system    *nats.Conn
}

func (c *callout) answer(question []byte) (string, error) {
	request, err := jwt.DecodeAuthorizationRequestClaims(string(question))
	if err != nil {
		return "", err
	}
	response := jwt.NewAuthorizationResponseClaims(request.UserNkey)
	response.Audience = request.Server.ID
	peer, certified := peerOf(c.authority, request.TLS)
	if !certified || !c.admit(admitted{peer, connection{request.Server.ID, request.ClientInformation.ID}, c.disconnect}) {
		response.Error = "not a node of this cluster"
		return response.Encode(c.issuer)
	}
	user := jwt.NewUserClaims(request.UserNkey)
	user.Name, user.Audience, user.Expires = peer.Name, "$G", time.Now().Add(admissionLasts).Unix()
	user.Pub.Allow.Add(wire.StatusSubject(peer.Name))
	user.Sub.Allow.Add(wire.DesiredSubject(peer.Name))
	if response.Jwt, err = user.Encode(c.issuer); err != nil {
		return "", err
	}
	return response.Encode(c.issuer)
}

func (c *callout) disconnect(which connection) {
	// NATS ignores a request without a reply subject. If it is lost, the admission still runs out.
	_ = c.system.PublishRequest(fmt.Sprintf(kickSubject, which.server), nats.NewInbox(), fmt.Appendf(nil, `{"cid":%d}`, which.client))
}

// peerOf checks the signature again, in case NATS trusts other CAs too.
func peerOf(authority *identity.Authority, client *jwt.ClientTLS) (identity.Peer, bool) {
	if client == nil || len(client.VerifiedChains) == 0 || len(client.VerifiedChains[0]) == 0 {
		return identity.Peer{}, false
	}
	block, _ := pem.Decode([]byte(client.VerifiedChains[0][0]))
	if block == nil {
		return identity.Peer{}, false
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil || leaf.CheckSignatureFrom(authority.Certificate) != nil {
		return identity.Peer{}, false
	}
	return identity.PeerOf(&tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{leaf}}})
}

const configTemplate = `# Start it in this folder: nats-server -c %[1]s.conf
server_name: %[1]s
listen: %[2]q
tls {cert_file: "server.pem", key_file: "server.key", ca_file: "ca.pem", verify: true, handshake_first: true, timeout: 10}

# Only sched's servers have this password. They are asked about everyone else,
# and give each node its own two subjects.
authorization {
  timeout: 10
  users: [{user: %[3]s, password: %[4]q}]
  auth_callout {issuer: %[5]q, auth_users: [%[3]s, %[8]s]}
}

# By this account they disconnect a node that has been removed.
accounts {SYS {users: [{user: %[8]s, password: %[4]q}]}}
system_account: SYS

# Nodes hold certificates of the same CA, so routes need the password too.
cluster {
  name: sched
  listen: %[6]q
  no_advertise: true
  authorization {user: %[3]s, password: %[4]q}
  routes: [%[7]s]
  tls {cert_file: "server.pem", key_file: "server.key", ca_file: "ca.pem", timeout: 10}
}
`

// Files gives, by name, a configuration for each of the NATS servers and the
// certificates that they share. Each has its route port just above its address's.
func (e External) Files(authority *identity.Authority) (map[string][]byte, error) {
	password, issuer, err := e.credentials()
	if err != nil {
		return nil, err
	}
	publicKey, err := issuer.PublicKey()
	if err != nil {
		return nil, err
	}
	var hosts, routes, urls []string
	for _, address := range e.Addresses {
		host, _, err := net.SplitHostPort(address)
		if err != nil || host == "" || PortOf(address) == 0 {
			return nil, fmt.Errorf("the NATS address %q is not HOST:PORT", address)
		}
		route := net.JoinHostPort(host, strconv.Itoa(PortOf(address)+1))
		hosts, routes = append(hosts, host), append(routes, route)
		urls = append(urls, strconv.Quote("nats-route://"+serverUser+":"+password+"@"+route))
	}
	certificate, err := authority.IssueServer("nats", hosts...)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	if err != nil {
		return nil, err
	}
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Certificate.Raw})
	files := map[string][]byte{
		"ca.pem":     ca,
		"server.pem": append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Leaf.Raw}), ca...),
		"server.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}
	for i, address := range e.Addresses {
		name := fmt.Sprintf("nats-%d", i+1)
		files[name+".conf"] = fmt.Appendf(nil, configTemplate, name, address, serverUser, password, publicKey, routes[i], strings.Join(urls, ", "), systemUser)
	}
	return files, nil
}
