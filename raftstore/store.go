// Package raftstore replicates a state machine with hashicorp/raft over bbolt.
// It knows nothing of what the entries mean.
package raftstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// MaxEntryBytes is the size of the largest entry that Apply takes.
const MaxEntryBytes = 64 << 20

const (
	defaultElectionTimeout = 500 * time.Millisecond
	cachedEntries          = 4096
	// retryPause separates attempts at a peer that is away or a disk that is full.
	retryPause = 50 * time.Millisecond
)

var (
	// ErrNotLeader says that a request certainly had no effect. Send it to the leader.
	ErrNotLeader = errors.New("this server is not the leader")
	// ErrUnknown says that a request may have taken effect, or may still. Repeat it only if that is harmless.
	ErrUnknown = errors.New("the outcome is unknown")

	errClosed = errors.New("the store is closed")
)

// Config describes one server.
type Config struct {
	Dir  string
	Name string // for good: Dir remembers it
	// Listener and Dial must authenticate and encrypt, since raft does neither.
	// The store closes Listener, also when Open fails.
	Listener  net.Listener
	Advertise string // where the others reach Listener; by default its own address
	Dial      func(ctx context.Context, address string) (net.Conn, error)
	// Bootstrap founds a cluster of one if Dir holds none. Without it, a new server waits for AddMember.
	Bootstrap       bool
	ElectionTimeout time.Duration // 500 ms by default
	Logger          *slog.Logger
}

// Store is one server's replica. Its methods may be called concurrently.
type Store struct {
	config    Config
	disk      *disk
	fsm       *fsm
	transport *transport
	raft      *raft.Raft

	alive      context.Context // its cause says why the store stopped
	stop       context.CancelCauseFunc
	failed     chan error
	failOnce   sync.Once
	closeOnce  sync.Once
	closeErr   error
	background sync.WaitGroup

	heartbeatsWanted nudge
	changingMembers  chan struct{} // a lock
	leading          sync.Mutex    // held while the function given to Lead runs
	leaderChanged    broadcast
	reignChanged     broadcast

	mu     sync.Mutex // guards what follows
	leader string
	reign  *reign // nil unless this server leads
}

// Open starts a server on config.Dir. A sole voter leads, with its whole log applied, when Open returns.
func Open(config Config, machine Machine) (*Store, error) {
	if config.Listener == nil {
		return nil, errors.New("a raft store needs a listener")
	}
	config.Advertise = cmp.Or(config.Advertise, config.Listener.Addr().String())
	config.ElectionTimeout = cmp.Or(config.ElectionTimeout, defaultElectionTimeout)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	s := &Store{
		config:           config,
		failed:           make(chan error, 1),
		heartbeatsWanted: newNudge(),
		changingMembers:  make(chan struct{}, 1),
	}
	s.alive, s.stop = context.WithCancelCause(context.Background())
	if err := s.start(machine); err != nil {
		s.stop(err)
		config.Listener.Close()
		if s.disk != nil {
			s.disk.close()
		}
		return nil, err
	}
	if err := s.leadIfAlone(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) start(machine Machine) (err error) {
	if s.config.Dir == "" || s.config.Name == "" || s.config.Dial == nil {
		return errors.New("a raft store needs a folder, a name and a dialer")
	}
	settings := s.raftSettings()
	if err := raft.ValidateConfig(settings); err != nil {
		return fmt.Errorf("an election time-out of %v is too short; use at least 10ms: %w", s.config.ElectionTimeout, err)
	}
	if s.disk, err = openDisk(s.config.Dir, s.config.Name); err != nil {
		return err
	}
	if s.disk.owner != s.config.Name {
		return fmt.Errorf("%s belongs to the server %q, not to %q; start it under that name", s.config.Dir, s.disk.owner, s.config.Name)
	}
	if s.config.Bootstrap && s.disk.empty() {
		if err := s.disk.found(alone(s.config.Name, s.config.Advertise)); err != nil {
			return err
		}
	}
	if err := s.disk.snapshots.restore(machine); err != nil {
		return err
	}
	s.fsm = &fsm{store: s, machine: machine, snapshotDue: newNudge()}
	s.disk.snapshots.onDamage = func(err error) {
		s.config.Logger.Error("replacing a damaged snapshot", "error", err)
		s.fsm.snapshotDue.send()
	}
	s.transport = newTransport(s, settings.Logger)
	if s.raft, err = s.newRaft(settings); err != nil {
		s.transport.Close()
		return err
	}
	s.transport.raft.Store(s.raft)
	s.background.Go(s.watchLeadership)
	s.background.Go(s.sendHeartbeats)
	s.background.Go(s.takeSnapshots)
	s.background.Go(func() {
		<-s.alive.Done()
		stopped := s.raft.Shutdown()
		s.transport.Close() // raft waits for its calls to hung peers
		_ = stopped.Error() // always nil
	})
	return nil
}

func (s *Store) raftSettings() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = raft.ServerID(s.config.Name)
	c.Logger = raftLogger(s.config.Logger)
	c.HeartbeatTimeout = s.config.ElectionTimeout
	c.ElectionTimeout = s.config.ElectionTimeout
	c.LeaderLeaseTimeout = s.config.ElectionTimeout / 2
	c.BatchApplyCh = true
	c.MaxAppendEntries = 512
	c.ShutdownOnRemove = false
	c.NoLegacyTelemetry = true
	c.NoSnapshotRestoreOnStart = true // raft would hide why a restore failed
	c.SnapshotThreshold = 1 << 62     // takeSnapshots decides
	return c
}

func (s *Store) newRaft(settings *raft.Config) (r *raft.Raft, err error) {
	guarded := guardedLog{logFile: s.disk.log, store: s}
	cached, err := raft.NewLogCache(cachedEntries, guarded)
	if err != nil {
		return nil, err
	}
	// On a goroutine of its own, which guardedLog may end.
	var starting sync.WaitGroup
	starting.Go(func() { r, err = raft.NewRaft(settings, s.fsm, cached, guarded, s.disk.snapshots, s.transport) })
	starting.Wait()
	if r == nil {
		return nil, cmp.Or(err, context.Cause(s.alive))
	}
	return r, nil
}

// Apply commits entry and returns what the leader's Machine made of it. The caller must not change entry afterwards.
// Every error is ErrNotLeader or ErrUnknown, except for an entry over MaxEntryBytes.
func (s *Store) Apply(ctx context.Context, entry []byte) (any, error) {
	if len(entry) > MaxEntryBytes {
		return nil, fmt.Errorf("an entry of %d bytes is over the limit of %d", len(entry), MaxEntryBytes)
	}
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	if s.alive.Err() != nil || s.raft.State() != raft.Leader {
		return nil, s.explain(ErrNotLeader)
	}
	var future raft.ApplyFuture
	err := s.await(ctx, func() error {
		future = s.raft.Apply(entry, 0)
		return s.outcome(future.Error())
	})
	if err != nil {
		return nil, err
	}
	if _, ok := future.Response().(notApplied); ok {
		return nil, s.explain(ErrUnknown)
	}
	return future.Response(), nil
}

// await runs call, which waits on raft. Raft's futures take no context, and some are never answered after a shutdown.
func (s *Store) await(ctx context.Context, call func() error) error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrUnknown, ctx.Err())
	case <-s.alive.Done():
		return s.explain(ErrUnknown)
	}
}

// outcome sorts raft's errors into those given before an entry reached the log, and the rest.
func (s *Store) outcome(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return s.explain(ErrNotLeader)
	case s.Obstacle() != nil:
		return s.explain(ErrUnknown)
	default:
		return fmt.Errorf("%w: %w", ErrUnknown, err)
	}
}

// Obstacle returns what keeps this server from leading or committing, such as a full disk.
func (s *Store) Obstacle() error { return cmp.Or(s.ownObstacle(), s.fullFollowers()) }

func (s *Store) ownObstacle() error {
	return cmp.Or(context.Cause(s.alive), s.disk.log.fullWithin(6*s.config.ElectionTimeout))
}

func (s *Store) explain(kind error) error {
	if err := s.Obstacle(); err != nil {
		return fmt.Errorf("%w: %w", kind, err)
	}
	return kind
}

// Failed delivers, once, the reason why this server cannot follow the log.
// The store has then stopped taking part in the cluster, and only Close is left to do.
func (s *Store) Failed() <-chan error { return s.failed }

func (s *Store) fail(err error) {
	if s.alive.Err() != nil {
		return
	}
	s.failOnce.Do(func() {
		s.stop(err)
		s.failed <- err
	})
}

// Close stops the server. A leader first hands over to a follower that has caught up, if there is one.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		if r := s.currentReign(); r != nil && len(s.voters()) > 1 {
			if err := s.handOver(s.alive, r); err != nil {
				s.config.Logger.Warn("stopping without a successor", "error", err)
			}
		}
		s.stop(errClosed)
		s.background.Wait()
		s.closeErr = s.disk.close()
	})
	return s.closeErr
}
