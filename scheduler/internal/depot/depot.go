// Package depot keeps the servers' bulk data, which stays out of raft: blobs named by their digest,
// and logs that grow by offset. A write is acknowledged once a majority of the voters has synced it.
//
// Everything lies in a space, a folder that the caller names and that limits apply to.
// The server that takes a write counts itself as a voter, so send writes to the leader.
package depot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
)

// The limits that a zero in Config stands for.
const (
	DefaultReserveBytes  = 1 << 30
	DefaultSpaceQuota    = 64 << 30
	DefaultLogLimit      = 2 << 30
	DefaultSpaceLogLimit = 8 << 30
)

var (
	// ErrQuota says that a blob would take its space over SpaceQuota.
	ErrQuota = errors.New("over the quota")
	// ErrDiskFull says that a blob would leave less than ReserveBytes free.
	ErrDiskFull = errors.New("the server's disk is full")
	// ErrDigest says that bytes are not those that their digest and size promise.
	ErrDigest = errors.New("the content does not match its digest")
	// ErrNoQuorum says that too few servers answered. The call may be repeated.
	ErrNoQuorum = errors.New("too few servers answered")
	// ErrInvalid says that a name, digest, size or offset is not acceptable.
	ErrInvalid = errors.New("invalid request")

	errClosed = errors.New("the depot is closed")
)

// Peer is another server.
type Peer struct {
	URL   string // scheme, host and port; PeerPrefix is added
	Voter bool
}

// Config describes one server's depot.
type Config struct {
	Dir   string
	Peers func() []Peer // the other servers now
	HTTP  *http.Client  // authenticates us to them; should have no Timeout, as a transfer may be long

	ReserveBytes  int64 // free disk that is left for raft
	SpaceQuota    int64 // bytes of blobs in one space
	LogLimit      int64 // bytes kept of one log
	SpaceLogLimit int64 // bytes kept of all the logs in one space

	Logger *slog.Logger
}

// Depot is one server's copy. Its methods may be called concurrently.
type Depot struct {
	config Config
	layout
	freeBytes func() (int64, error)
	promised  atomic.Int64 // bytes that blobs on their way in have yet to write

	files      locks[struct{}] // by path
	pushes     locks[int64]    // by peer and log: the size that the peer is known to have
	alive      context.Context
	stop       context.CancelCauseFunc
	background sync.WaitGroup

	mu       sync.Mutex // guards the maps, and starting background work. Collect prunes the maps.
	spaces   map[string]*space
	peers    map[string]*peer
	verified map[string]verification // by path
}

// Open opens or creates the depot in config.Dir. The caller sees to it that no other process uses the folder.
func Open(config Config) (*Depot, error) {
	if config.Dir == "" {
		return nil, errors.New("a depot needs a folder")
	}
	if least := min(config.ReserveBytes, config.SpaceQuota, config.LogLimit, config.SpaceLogLimit); least < 0 {
		return nil, fmt.Errorf("a limit on stored bytes is %d, but cannot be negative", least)
	}
	config.ReserveBytes = cmp.Or(config.ReserveBytes, DefaultReserveBytes)
	config.SpaceQuota = cmp.Or(config.SpaceQuota, DefaultSpaceQuota)
	config.LogLimit = cmp.Or(config.LogLimit, DefaultLogLimit)
	config.SpaceLogLimit = cmp.Or(config.SpaceLogLimit, DefaultSpaceLogLimit)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.HTTP = cmp.Or(config.HTTP, http.DefaultClient)
	if config.Peers == nil {
		config.Peers = func() []Peer { return nil }
	}
	d := &Depot{
		config:   config,
		layout:   layout{config.Dir},
		spaces:   map[string]*space{},
		peers:    map[string]*peer{},
		verified: map[string]verification{},
	}
	d.freeBytes = d.statFree
	if err := d.prepare(); err != nil {
		return nil, err
	}
	d.alive, d.stop = context.WithCancelCause(context.Background())
	return d, nil
}

// Close ends the copying to peers that goes on after a majority has answered.
func (d *Depot) Close() error {
	d.mu.Lock()
	d.stop(errClosed)
	d.mu.Unlock()
	d.background.Wait()
	return nil
}

// spawn runs work in the background, unless the depot is closed.
func (d *Depot) spawn(work func()) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.alive.Err() != nil {
		return false
	}
	d.background.Go(work)
	return true
}
