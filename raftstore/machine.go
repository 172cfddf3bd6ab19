package raftstore

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// Machine is the replicated state. The store calls its methods one at a time.
//
// An error from Apply or Restore means that this server cannot follow the log, say because an entry
// has a newer format. The store then stops for good and reports through Failed. A command that is
// merely refused is a result.
type Machine interface {
	// Apply must be deterministic and must not change entry. Indexes rise, with gaps.
	Apply(index uint64, entry []byte) (result any, err error)
	// Snapshot holds up Apply, so it must be cheap. The function that it returns
	// runs beside later calls, and writes the state as it was.
	Snapshot() func(io.Writer) error
	// Restore replaces the whole state.
	Restore(io.Reader) error
}

// A snapshot is due when the entries since the last one weigh as much as it does, and at least
// minSnapshotWeight. So the log stays in proportion to the state, and snapshots cost a constant per entry.
const (
	minSnapshotWeight = 16 << 20
	entryWeight       = 1 << 10 // on top of its bytes: replaying takes time, however small it is
)

// fsm shows a Machine to raft.
type fsm struct {
	store       *Store
	machine     Machine
	snapshotDue nudge
	// Since the last snapshot.
	entries atomic.Uint64
	weight  atomic.Int64
}

// notApplied is the response to an entry that was committed, but not applied here.
type notApplied struct{}

func (f *fsm) Apply(entry *raft.Log) any {
	if f.store.alive.Err() != nil {
		return notApplied{}
	}
	result, err := applyEntry(f.machine, entry)
	if err != nil {
		f.store.fail(err)
		return notApplied{}
	}
	f.entries.Add(1)
	if f.weight.Add(entryWeight+int64(len(entry.Data))) >= max(minSnapshotWeight, f.store.disk.snapshots.newest().Size) {
		f.snapshotDue.send()
	}
	return result
}

func applyEntry(machine Machine, entry *raft.Log) (any, error) {
	result, err := machine.Apply(entry.Index, entry.Data)
	if err != nil {
		return nil, fmt.Errorf("cannot apply entry %d of the log: %w", entry.Index, err)
	}
	return result, nil
}

// StoreConfiguration exists because raft otherwise refuses to snapshot between a change of members and the next entry.
func (*fsm) StoreConfiguration(uint64, raft.Configuration) {}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	// Raft counts entries that were not applied, so a snapshot now would claim to hold them.
	if err := context.Cause(f.store.alive); err != nil {
		return nil, err
	}
	f.weight.Store(0)
	select {
	case <-f.snapshotDue: // asked for by entries that this snapshot holds
	default:
	}
	return frozenState(f.machine.Snapshot()), nil
}

func (f *fsm) Restore(r io.ReadCloser) error {
	if err := context.Cause(f.store.alive); err != nil {
		return err
	}
	if err := f.machine.Restore(r); err != nil {
		f.store.fail(fmt.Errorf("cannot restore the leader's snapshot: %w", err))
		return err
	}
	return nil
}

type frozenState func(io.Writer) error

func (write frozenState) Persist(sink raft.SnapshotSink) error { return write(sink) }
func (frozenState) Release()                                   {}

func (s *Store) takeSnapshots() {
	for receive(s.alive, s.fsm.snapshotDue) {
		// The entries since the snapshot before stay in the log, for followers that are a little behind.
		settings := s.raft.ReloadableConfig()
		settings.TrailingLogs = max(s.fsm.entries.Swap(0), 1)
		err := s.raft.ReloadConfig(settings)
		if err == nil {
			err = s.raft.Snapshot().Error()
		}
		if err != nil && s.alive.Err() == nil {
			s.config.Logger.Warn("cannot take a snapshot; the log grows until one succeeds", "error", err)
			pause(s.alive, 10*s.config.ElectionTimeout)
			s.fsm.snapshotDue.send()
		}
	}
}
