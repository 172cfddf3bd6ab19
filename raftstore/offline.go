package raftstore

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
)

// recoveryLeap puts a recovered store's index and term beyond any that the lost servers reached. If one
// of them is added again, it takes the new state whole, rather than mistake its own entries for ours.
const recoveryLeap = 1 << 24

// Recover makes the stopped server in dir the only member of its cluster, after the quorum is lost for good.
// Every entry in its log counts as committed, and what only other servers held is lost.
// machine must be empty, and holds the recovered state afterwards.
func Recover(dir, name, address string, machine Machine) error {
	nothing := fmt.Errorf("%s holds no cluster to recover", dir)
	if _, err := os.Stat(filepath.Join(dir, labelName)); errors.Is(err, os.ErrNotExist) {
		return nothing
	}
	return offline(dir, name, address, func(d *disk) error {
		if d.empty() {
			return nothing
		}
		if err := d.replay(machine); err != nil {
			return err
		}
		term, err := d.log.GetUint64([]byte(termKey))
		if err != nil {
			return err
		}
		index := max(d.lastEntry, d.snapshots.newest().Index)
		if err := d.refound(alone(name, address), index+recoveryLeap, term+recoveryLeap, machine.Snapshot()); err != nil {
			return err
		}
		return d.log.DeleteRange(0, d.lastEntry)
	})
}

// Seed makes a store in dir with one member, from what a Machine's Snapshot wrote. Its entries will have indexes above index.
func Seed(dir, name, address string, index uint64, snapshot io.Reader) error {
	return offline(dir, name, address, func(d *disk) error {
		if !d.empty() {
			return fmt.Errorf("%s already holds a cluster; restore into an empty folder", dir)
		}
		return d.refound(alone(name, address), max(index, 1), 1, func(w io.Writer) error {
			_, err := io.Copy(w, snapshot)
			return err
		})
	})
}

// offline runs change on a store that is not running, and then gives the store to the server called name.
func offline(dir, name, address string, change func(*disk) error) error {
	if name == "" || address == "" {
		return fmt.Errorf("a server needs a name and an address, but has %q and %q", name, address)
	}
	d, err := openDisk(dir, name)
	if err != nil {
		return err
	}
	if err = change(d); err == nil {
		err = d.writeLabel(name)
	}
	return errors.Join(err, d.close())
}

// replay gives machine the snapshot and every entry after it.
func (d *disk) replay(machine Machine) error {
	if err := d.snapshots.restore(machine); err != nil {
		return err
	}
	for index := d.snapshots.newest().Index + 1; index <= d.lastEntry; index++ {
		var entry raft.Log
		err := d.log.GetLog(index, &entry)
		if err == nil && entry.Type == raft.LogCommand {
			_, err = applyEntry(machine, &entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// refound writes a snapshot that starts a cluster of the given members.
func (d *disk) refound(members raft.Configuration, index, term uint64, write func(io.Writer) error) error {
	if err := d.log.raiseTerm(term); err != nil {
		return err
	}
	sink, err := d.snapshots.Create(raft.SnapshotVersionMax, index, term, members, index, nil)
	if err != nil {
		return err
	}
	if err := write(sink); err != nil {
		return errors.Join(fmt.Errorf("writing the snapshot: %w", err), sink.Cancel())
	}
	return sink.Close()
}
