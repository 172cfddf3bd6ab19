package raftstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// Names that raft and raft-boltdb use in the file.
const (
	entriesBucket = "logs"
	valuesBucket  = "conf"
	termKey       = "CurrentTerm"
)

// deleteBatch bounds the time for which trimming the log holds up appending to it.
const deleteBatch = 1024

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// logFile is raft-boltdb with a checksum on every entry and value. bbolt has none on its data.
type logFile struct {
	path string
	bolt *raftboltdb.BoltStore
	full atomic.Pointer[fullDisk] // the last write that found no room
}

// fullDisk is the one write error that time can mend.
type fullDisk struct {
	path  string
	errno syscall.Errno
	at    time.Time
}

func (f *fullDisk) Unwrap() error { return f.errno }
func (f *fullDisk) Error() string {
	return fmt.Sprintf("cannot write %s: %v; free some space", f.path, f.errno)
}

// openLog checks the whole file, and that it continues from the snapshot at index base. It returns the last index.
func openLog(path string, mayCreate bool, base uint64) (l *logFile, last uint64, err error) {
	var indexes []uint64
	info, err := os.Stat(path)
	create := mayCreate && (err != nil || info.Size() == 0)
	if !create {
		if indexes, err = surveyLog(path); err != nil {
			return nil, 0, err
		}
	}
	l = &logFile{path: path}
	err = l.write(func() (err error) {
		l.bolt, err = raftboltdb.New(raftboltdb.Options{
			Path: path,
			// A stored freelist makes every commit several times slower once the log has been trimmed.
			BoltOptions:             &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, Timeout: time.Second},
			MsgpackUseNewTimeFormat: true,
		})
		return err
	})
	if err != nil {
		if create {
			os.Remove(path)
		}
		return nil, 0, err
	}
	for _, index := range indexes {
		if expected := max(last, base) + 1; index > expected {
			err = damaged(path, fmt.Errorf("entries %d to %d are neither in it nor in a snapshot", expected, index-1))
		} else {
			err = l.GetLog(index, new(raft.Log))
		}
		if err != nil {
			l.bolt.Close()
			return nil, 0, err
		}
		last = index
	}
	return l, last, nil
}

// surveyLog checks the file's structure and values, and lists the indexes of its entries.
func surveyLog(path string) (indexes []uint64, err error) {
	err = walkBolt(path, func(bucket string, key, value []byte) error {
		switch {
		case bucket == entriesBucket && len(key) == 8:
			indexes = append(indexes, binary.BigEndian.Uint64(key))
			return nil
		case bucket == valuesBucket:
			_, err := unseal(key, value)
			return err
		}
		return fmt.Errorf("it has a stray key %q in %q", key, bucket)
	})
	if errors.Is(err, os.ErrPermission) {
		return nil, err
	} else if err != nil {
		return nil, damaged(path, err)
	}
	return indexes, nil
}

func entrySum(entry *raft.Log) []byte {
	var head [17]byte
	binary.BigEndian.PutUint64(head[0:], entry.Index)
	binary.BigEndian.PutUint64(head[8:], entry.Term)
	head[16] = byte(entry.Type)
	return checksum(head[:], entry.Data)
}

func checksum(head, body []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, body))
}

func unseal(key, sealed []byte) ([]byte, error) {
	if n := len(sealed) - crc32.Size; n >= 0 && bytes.Equal(sealed[n:], checksum(key, sealed[:n])) {
		return sealed[:n], nil
	}
	return nil, fmt.Errorf("the value of %q fails its checksum", key)
}

// survive turns the panics and memory faults with which bbolt meets a damaged file into errors.
func survive(call func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("bbolt gave up: %v", p)
		}
	}()
	return call()
}

func (l *logFile) read(call func() error) error {
	err := survive(call)
	if err == nil || absent(err) {
		return err
	}
	return damaged(l.path, err)
}

func absent(err error) bool {
	return errors.Is(err, raft.ErrLogNotFound) || errors.Is(err, raftboltdb.ErrKeyNotFound)
}

func (l *logFile) write(call func() error) error {
	err := survive(call)
	if err == nil {
		return nil
	}
	for _, errno := range []syscall.Errno{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG} {
		// When it grows the file, bbolt keeps only the text of an error.
		if errors.Is(err, errno) || strings.HasSuffix(err.Error(), errno.Error()) {
			full := &fullDisk{path: l.path, errno: errno, at: time.Now()}
			l.full.Store(full)
			return full
		}
	}
	return fmt.Errorf("cannot write %s: %w", l.path, err)
}

// fullWithin returns the error of a write that lately found no room.
// A later success proves little, since small writes fit into pages that the file already has.
func (l *logFile) fullWithin(d time.Duration) error {
	if full := l.full.Load(); full != nil && time.Since(full.at) < d {
		return full
	}
	return nil
}

func (l *logFile) FirstIndex() (index uint64, err error) {
	err = l.read(func() (err error) { index, err = l.bolt.FirstIndex(); return err })
	return index, err
}

func (l *logFile) LastIndex() (index uint64, err error) {
	err = l.read(func() (err error) { index, err = l.bolt.LastIndex(); return err })
	return index, err
}

func (l *logFile) GetLog(index uint64, entry *raft.Log) error {
	return l.read(func() error {
		if err := l.bolt.GetLog(index, entry); absent(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("entry %d cannot be decoded: %w", index, err)
		}
		if entry.Index != index || !bytes.Equal(entry.Extensions, entrySum(entry)) {
			return fmt.Errorf("entry %d fails its checksum", index)
		}
		entry.Extensions = nil
		return nil
	})
}

func (l *logFile) StoreLogs(entries []*raft.Log) error {
	sealed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		clone := *entry
		clone.Extensions = entrySum(entry)
		sealed[i] = &clone
	}
	return l.write(func() error { return l.bolt.StoreLogs(sealed) })
}

func (l *logFile) DeleteRange(from, to uint64) error {
	last, err := l.LastIndex()
	// Old entries go in batches. The end of the log goes at once, lest a crash leave a hole.
	for err == nil && to < last && from+deleteBatch < to {
		if err = l.write(func() error { return l.bolt.DeleteRange(from, from+deleteBatch-1) }); err == nil {
			var first uint64
			first, err = l.FirstIndex() // skips what a snapshot from the leader left out
			from = max(first, from+deleteBatch)
		}
	}
	if err != nil {
		return err
	}
	return l.write(func() error { return l.bolt.DeleteRange(from, to) })
}

func (l *logFile) Get(key []byte) (value []byte, err error) {
	err = l.read(func() (err error) {
		if value, err = l.bolt.Get(key); err == nil {
			value, err = unseal(key, value)
		}
		return err
	})
	return value, err
}

// Set skips a write that changes nothing. Raft makes one at every start.
func (l *logFile) Set(key, value []byte) error {
	if old, err := l.Get(key); err == nil && bytes.Equal(old, value) {
		return nil
	}
	return l.write(func() error { return l.bolt.Set(key, slices.Concat(value, checksum(key, value))) })
}

func (l *logFile) GetUint64(key []byte) (uint64, error) {
	value, err := l.Get(key)
	if absent(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

func (l *logFile) raiseTerm(term uint64) error {
	current, err := l.GetUint64([]byte(termKey))
	if err != nil {
		return err
	}
	return l.Set([]byte(termKey), binary.BigEndian.AppendUint64(nil, max(current, term)))
}
