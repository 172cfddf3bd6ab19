package raftstore

import (
	"encoding/binary"
	"errors"
	"runtime"

	"github.com/hashicorp/raft"
)

// guardedLog is the log as a running raft sees it. Raft panics when it cannot read a committed entry
// (processLogs, NewRaft) or store a term (setCurrentTerm), so those errors must never reach it.
type guardedLog struct {
	*logFile
	store *Store
}

// abandon fails the store and ends the calling goroutine, which is one of raft's. There is
// no answer that it could safely act on, and raft's shutdown counts it as finished.
func (g guardedLog) abandon(err error) {
	g.store.fail(err)
	runtime.Goexit()
}

func (g guardedLog) GetLog(index uint64, entry *raft.Log) error {
	err := g.logFile.GetLog(index, entry)
	if err != nil && !absent(err) {
		g.abandon(err)
	}
	return err
}

// attempt makes a write. After any error but a full disk, what the file holds is in doubt, and the store fails.
func (g guardedLog) attempt(write func() error) error {
	known := g.store.ownObstacle() != nil
	err := write()
	if full := new(*fullDisk); err != nil && !errors.As(err, full) {
		g.store.fail(err)
	} else if err != nil && !known {
		g.store.config.Logger.Error("the disk is full; the server carries on once there is room", "error", err)
	}
	return err
}

func (g guardedLog) StoreLog(entry *raft.Log) error { return g.StoreLogs([]*raft.Log{entry}) }

func (g guardedLog) StoreLogs(entries []*raft.Log) error {
	return g.attempt(func() error { return g.logFile.StoreLogs(entries) })
}

func (g guardedLog) DeleteRange(from, to uint64) error {
	return g.attempt(func() error { return g.logFile.DeleteRange(from, to) })
}

// Set waits for room. Until a term or a vote is on disk, the server must not act on it.
func (g guardedLog) Set(key, value []byte) error {
	for {
		err := g.attempt(func() error { return g.logFile.Set(key, value) })
		if err == nil {
			return nil
		}
		if !pause(g.store.alive, retryPause) {
			g.abandon(err)
		}
	}
}

func (g guardedLog) SetUint64(key []byte, value uint64) error {
	return g.Set(key, binary.BigEndian.AppendUint64(nil, value))
}
