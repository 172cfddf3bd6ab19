package raftstore

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

// mutualTLS gives settings for either end, under which only holders of one new key know each other.
func mutualTLS(t *testing.T) *tls.Config {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{"server"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	certificate, err := x509.ParseCertificate(der)
	must(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(certificate)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		ServerName:   "server", RootCAs: pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

// Raft's own TCP transport obeys whoever connects.
func TestRaftSpeaksOnlyThroughTheCallersTLS(t *testing.T) {
	settings := mutualTLS(t)
	open := func(name string) (*Store, *listMachine, string) {
		listener, err := tls.Listen("tcp", "127.0.0.1:0", settings)
		must(t, err)
		machine := new(listMachine)
		s, err := Open(Config{
			Dir: t.TempDir(), Name: name, Listener: listener, Bootstrap: name == "a", ElectionTimeout: never,
			Dial: func(ctx context.Context, address string) (net.Conn, error) {
				return (&tls.Dialer{Config: settings}).DialContext(ctx, "tcp", address)
			},
		}, machine)
		must(t, err)
		t.Cleanup(func() { (&server{Store: s}).kill() })
		return s, machine, listener.Addr().String()
	}
	a, _, _ := open("a")
	b, machine, address := open("b")
	must(t, a.AddMember(t.Context(), "b", address))

	stock, err := raft.NewTCPTransport("127.0.0.1:0", nil, 1, time.Minute, io.Discard)
	must(t, err)
	defer stock.Close()
	const term = 99
	claim := &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("z"), Addr: []byte("z")}, Term: term}
	if err := stock.AppendEntries("b", raft.ServerAddress(address), claim, new(raft.AppendEntriesResponse)); err == nil || b.raft.CurrentTerm() == term {
		t.Fatalf("a caller without TLS was heard (%v)", err)
	}

	_, err = a.Apply(t.Context(), []byte("x"))
	must(t, err)
	eventually(t, "b has the entry", func() bool { return machine.has("x") })
}
