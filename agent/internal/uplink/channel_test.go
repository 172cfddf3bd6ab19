package uplink

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/identity"
	"github.com/sched/sched/internal/wire"
)

const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// door refuses the node for a number of times.
type door struct{ refusals atomic.Int64 }

func (d *door) Check(c server.ClientAuthentication) bool {
	return c.GetTLSConnectionState() == nil || d.refusals.Add(-1) < 0
}

// A server that is behind refuses a node that has just joined. By default the library
// would give up at the second refusal, and deliver late what was sent meanwhile.
func TestRefusalsAreOutlastedAndNothingIsSentLate(t *testing.T) {
	ca, caKey, err := identity.NewAuthority()
	authority := must(identity.LoadAuthority(must(ca, err), caKey))
	own, entry := must(authority.IssueServer("s1")), &door{}
	entry.refusals.Store(4)
	broker := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, CustomClientAuthentication: entry,
		TLSConfig:         authority.Accept(func() *tls.Certificate { return own }, tls.RequireAndVerifyClientCert),
		TLSHandshakeFirst: true, TLSTimeout: patience.Seconds(),
	}))
	broker.Start()
	defer broker.Shutdown()
	if !broker.ReadyForConnections(patience) {
		t.Fatal("NATS did not start")
	}
	leader := must(nats.Connect("", nats.InProcessServer(broker), nats.Timeout(patience)))
	defer leader.Close()
	heard := must(leader.SubscribeSync(wire.AllStatusSubjects))
	must(0, leader.FlushTimeout(patience))

	key, path, address := must(identity.NewKey()), filepath.Join(t.TempDir(), "identity.json"), []string{broker.Addr().String()}
	public := must(x509.ParseCertificateRequest(must(identity.CertificateRequest(key)))).PublicKey
	must(0, credentials{Name: "n1", Key: key, Certificate: must(authority.SignNode("n1", public)), CA: ca, APIs: address, NATS: address}.save(path))
	channel := must(must(Open(t.Context(), path, "", "", slog.New(slog.DiscardHandler))).Connect())
	defer channel.Close()

	channel.Send(&wire.Status{Clearing: true})
	select {
	case <-channel.Connected:
	case <-time.After(patience):
		t.Fatalf("the node gave up, with %d refusals to go", entry.refusals.Load())
	}
	channel.Send(&wire.Status{})
	if first := must(heard.NextMsg(patience)); len(first.Data) != proto.Size(&wire.Status{}) {
		t.Fatal("a status from before the connection was delivered")
	}
}
