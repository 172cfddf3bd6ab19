package raftstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const testElection = 200 * time.Millisecond

// listMachine keeps the first bytes of every entry. Its hooks are set before the store opens.
type listMachine struct {
	beforeApply   func(entry string) error
	beforePersist func()
	restoreErr    error

	mu       sync.Mutex
	list     []string
	index    uint64
	restores int
}

func (m *listMachine) Apply(index uint64, entry []byte) (any, error) {
	text := string(entry[:min(len(entry), 24)])
	if m.beforeApply != nil {
		if err := m.beforeApply(text); err != nil {
			return nil, err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.list, m.index = append(m.list, text), index
	return len(m.list), nil
}

func (m *listMachine) Snapshot() func(io.Writer) error {
	list := m.entries()
	return func(w io.Writer) error {
		if m.beforePersist != nil {
			m.beforePersist()
		}
		return json.NewEncoder(w).Encode(list)
	}
}

func (m *listMachine) Restore(r io.Reader) error {
	if m.restoreErr != nil {
		return m.restoreErr
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.list = nil
	m.restores++
	return json.NewDecoder(r).Decode(&m.list)
}

func (m *listMachine) entries() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clip(m.list)
}

func (m *listMachine) has(entry string) bool { return slices.Contains(m.entries(), entry) }

// A gate holds up those who pass while it is shut.
type gate struct {
	mu      sync.Mutex
	opened  chan struct{}
	waiting atomic.Int32
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = make(chan struct{})
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}

func (g *gate) pass() {
	g.mu.Lock()
	opened := g.opened
	g.mu.Unlock()
	if opened != nil {
		g.waiting.Add(1)
		<-opened
		g.waiting.Add(-1)
	}
}

// A link carries one server's calls to another.
type link struct {
	requests, answers gate
}

type linkConn struct {
	net.Conn
	link *link
}

func (c linkConn) Write(p []byte) (int, error) {
	c.link.requests.pass()
	return c.Conn.Write(p)
}

func (c linkConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.link.answers.pass()
	return n, err
}

type server struct {
	*Store
	name, dir string
	machine   *listMachine
}

// cluster runs servers on loopback. They advertise their names, so that a restart needs no fixed port.
type cluster struct {
	t        testing.TB
	election time.Duration
	servers  []*server
	ports    sync.Map // address to loopback address
	links    sync.Map // caller and address to *link
	dials    sync.Map // address to *atomic.Int32
}

func emptyCluster(t testing.TB, election time.Duration) *cluster {
	c := &cluster{t: t, election: election}
	t.TempDir() // registers its clean-up first, so that it runs after the servers have stopped
	t.Cleanup(func() {
		for _, l := range c.links.Range {
			l.(*link).requests.open()
			l.(*link).answers.open()
		}
		for _, s := range c.servers {
			s.kill()
		}
	})
	return c
}

// newCluster returns voters called a, b and so on, of which a has led so far.
func newCluster(t testing.TB, size int, election time.Duration) *cluster {
	c := emptyCluster(t, election)
	for range size {
		c.join(t.TempDir(), new(listMachine))
	}
	return c
}

func (c *cluster) add(dir string, machine *listMachine) *server {
	s := &server{name: string(rune('a' + len(c.servers))), dir: dir}
	c.servers = append(c.servers, s)
	c.start(s, machine)
	return s
}

func (c *cluster) join(dir string, machine *listMachine) *server {
	s := c.add(dir, machine)
	c.onLeader(func(ctx context.Context, l *server) error { return l.AddMember(ctx, s.name, s.name) })
	eventually(c.t, s.name+" votes", func() bool { return slices.Contains(s.voters(), s.name) })
	c.onLeader(func(ctx context.Context, l *server) error { return l.AddMember(ctx, s.name, s.name) }) // and that is committed
	return s
}

func (c *cluster) link(from, to string) *link {
	l, _ := c.links.LoadOrStore([2]string{from, to}, new(link))
	return l.(*link)
}

func (c *cluster) dialsTo(address string) *atomic.Int32 {
	n, _ := c.dials.LoadOrStore(address, new(atomic.Int32))
	return n.(*atomic.Int32)
}

func (c *cluster) config(name, address, dir string) Config {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(c.t, err)
	c.ports.Store(address, listener.Addr().String())
	dial := func(ctx context.Context, to string) (net.Conn, error) {
		c.dialsTo(to).Add(1)
		port, ok := c.ports.Load(to)
		if !ok {
			return nil, fmt.Errorf("nothing listens at %s", to)
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", port.(string))
		if err != nil {
			return nil, err
		}
		return linkConn{conn, c.link(name, to)}, nil
	}
	return Config{
		Dir: dir, Name: name, Advertise: address, Dial: dial, Bootstrap: name == "a", ElectionTimeout: c.election,
		Listener: forgetfulListener{listener, func() { c.ports.CompareAndDelete(address, listener.Addr().String()) }},
	}
}

// forgetfulListener keeps the cluster from dialling a port that something else may have taken.
type forgetfulListener struct {
	net.Listener
	forget func()
}

func (l forgetfulListener) Close() error {
	l.forget()
	return l.Listener.Close()
}

func (c *cluster) start(s *server, machine *listMachine) {
	c.t.Helper()
	store, err := Open(c.config(s.name, s.name, s.dir), machine)
	must(c.t, err)
	s.Store, s.machine = store, machine
}

// kill stops a server without a handover.
func (s *server) kill() {
	if s.Store != nil {
		s.stop(errClosed)
		s.Close()
	}
}

// onLeader repeats call, on whichever server leads, until it succeeds.
func (c *cluster) onLeader(call func(context.Context, *server) error) (leader *server) {
	c.t.Helper()
	eventually(c.t, "a leader answers", func() bool {
		for _, leader = range c.servers {
			if leader.readyReign() == nil {
				continue
			}
			err := call(c.t.Context(), leader)
			if err != nil && !errors.Is(err, ErrNotLeader) && !errors.Is(err, ErrUnknown) {
				c.t.Fatal(err)
			}
			if err == nil {
				return true
			}
		}
		return false
	})
	return leader
}

func (c *cluster) leader() *server {
	c.t.Helper()
	return c.onLeader(func(ctx context.Context, s *server) error { return s.Verify(ctx) })
}

func (c *cluster) apply(entry string) *server {
	c.t.Helper()
	return c.onLeader(func(ctx context.Context, s *server) error {
		_, err := s.Apply(ctx, []byte(entry))
		return err
	})
}

func (c *cluster) except(s *server) []*server {
	return slices.DeleteFunc(slices.Clone(c.servers), func(other *server) bool { return other == s })
}

// compact leaves a server with a snapshot, and a log that holds no more than its last entry.
func (s *server) compact(t testing.TB) {
	t.Helper()
	settings := s.raft.ReloadableConfig()
	settings.TrailingLogs = 1
	must(t, s.raft.ReloadConfig(settings))
	must(t, s.raft.Snapshot().Error())
}

func eventually(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !met(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
