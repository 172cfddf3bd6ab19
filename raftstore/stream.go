package raftstore

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/raft"
)

// stream gives raft the caller's connections. Closing it closes them all, which raft does not do.
type stream struct {
	config Config
	open   context.Context
	cancel context.CancelFunc
}

func newStream(config Config) *stream {
	s := &stream{config: config}
	s.open, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *stream) Accept() (net.Conn, error) {
	conn, err := s.config.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return s.own(conn), nil
}

type dialError struct{ error }

func (s *stream) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.open, timeout/2)
	defer cancel()
	conn, err := s.config.Dial(ctx, string(address))
	if err != nil {
		return nil, dialError{err}
	}
	return s.own(conn), nil
}

func (s *stream) Close() error {
	s.cancel()
	return s.config.Listener.Close()
}

func (s *stream) Addr() net.Addr { return advertised(s.config.Advertise) }

type advertised string

func (advertised) Network() string  { return "tcp" }
func (a advertised) String() string { return string(a) }

func (s *stream) own(conn net.Conn) net.Conn {
	return ownedConn{Conn: conn, disown: context.AfterFunc(s.open, func() { conn.Close() })}
}

type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}
