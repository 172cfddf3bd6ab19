// Package journal keeps, across restarts, the work that a node has taken on and how far it got.
package journal

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	berrors "go.etcd.io/bbolt/errors"
	"google.golang.org/protobuf/proto"

	"github.com/sched/sched/internal/wire"
)

const formatVersion = 1

var (
	metaBucket    = []byte("meta")
	ordersBucket  = []byte("orders")
	reportsBucket = []byte("reports")
	versionKey    = []byte("version")
)

// Entry is one attempt. Its report has the id.
type Entry struct {
	Order  *wire.Order
	Report *wire.Report
}

// Journal is safe for concurrent use. Writes that arrive during a commit share the next one.
type Journal struct {
	db *bbolt.DB

	committing sync.Mutex
	mu         sync.Mutex
	open       *batch // nil if no write waits
}

type batch struct {
	changes []func(*bbolt.Tx) error
	done    chan struct{}
	err     error // set before done is closed
}

// Open makes or reads the journal at path.
func Open(path string) (j *Journal, entries []Entry, err error) {
	j = &Journal{}
	// bbolt answers damaged pages with a panic, or with a fault in its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = damage{fmt.Errorf("%v", fault)}
		}
		if err == nil {
			return
		}
		if j.db != nil {
			j.db.Close()
		}
		if errors.As(err, new(damage)) {
			err = fmt.Errorf("it is damaged (%w); without the file, the agent ends this node's tasks and the cluster starts them again", err)
		}
		j, entries, err = nil, nil, fmt.Errorf("the journal %s: %w", path, err)
	}()
	j.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType})
	if err != nil {
		return j, nil, classify(err)
	}
	if err := j.db.Update(initialise); err != nil {
		return j, nil, err
	}
	err = j.db.View(func(tx *bbolt.Tx) (err error) {
		entries, err = read(tx)
		return err
	})
	return j, entries, err
}

// damage marks an error that is in the file, and not in the system around it.
type damage struct{ error }

func classify(err error) error {
	if errors.Is(err, berrors.ErrInvalid) || errors.Is(err, berrors.ErrChecksum) || errors.Is(err, berrors.ErrVersionMismatch) {
		return damage{err}
	}
	return err
}

func initialise(tx *bbolt.Tx) error {
	meta, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	if stored := meta.Get(versionKey); stored != nil {
		version, err := strconv.Atoi(string(stored))
		if err != nil {
			return damage{err}
		} else if version > formatVersion {
			return fmt.Errorf("it has format %d, and this sched reads up to %d; upgrade it", version, formatVersion)
		}
	}
	_, noOrders := tx.CreateBucketIfNotExists(ordersBucket)
	_, noReports := tx.CreateBucketIfNotExists(reportsBucket)
	return errors.Join(noOrders, noReports, meta.Put(versionKey, []byte(strconv.Itoa(formatVersion))))
}

func read(tx *bbolt.Tx) (entries []Entry, err error) {
	err = tx.Bucket(reportsBucket).ForEach(func(key, report []byte) error {
		e := Entry{Order: &wire.Order{}, Report: &wire.Report{}}
		err := errors.Join(proto.Unmarshal(report, e.Report), proto.Unmarshal(tx.Bucket(ordersBucket).Get(key), e.Order))
		if err != nil || e.Order.GetSpec() == nil || !bytes.Equal(key, keyOf(e.Report.GetId())) {
			return damage{fmt.Errorf("the record of attempt %q cannot be read", key)}
		}
		entries = append(entries, e)
		return nil
	})
	return entries, err
}

func keyOf(id *wire.AttemptID) []byte { return []byte(id.Key().String()) }

// Put returns once the entry is on disk. A nil order leaves the stored one as it is.
func (j *Journal) Put(e Entry) error {
	order, badOrder := proto.Marshal(e.Order)
	report, badReport := proto.Marshal(e.Report)
	if err := errors.Join(badOrder, badReport); err != nil {
		return err
	}
	key := keyOf(e.Report.GetId())
	return j.commit(func(tx *bbolt.Tx) error {
		orders := tx.Bucket(ordersBucket)
		if e.Order != nil {
			if err := orders.Put(key, order); err != nil {
				return err
			}
		} else if orders.Get(key) == nil {
			return nil // the order never reached the disk, so nothing ran
		}
		return tx.Bucket(reportsBucket).Put(key, report)
	})
}

// Delete forgets an attempt.
func (j *Journal) Delete(id *wire.AttemptID) error {
	return j.commit(func(tx *bbolt.Tx) error {
		return errors.Join(tx.Bucket(ordersBucket).Delete(keyOf(id)), tx.Bucket(reportsBucket).Delete(keyOf(id)))
	})
}

// commit does what bbolt's Batch does, without waiting for a timer.
func (j *Journal) commit(change func(*bbolt.Tx) error) error {
	j.mu.Lock()
	first := j.open == nil
	if first {
		j.open = &batch{done: make(chan struct{})}
	}
	b := j.open
	b.changes = append(b.changes, change)
	j.mu.Unlock()
	if first {
		j.write(b)
	}
	<-b.done
	return b.err
}

func (j *Journal) write(b *batch) {
	j.committing.Lock()
	defer j.committing.Unlock()
	j.mu.Lock()
	j.open = nil
	j.mu.Unlock()
	b.err = j.db.Update(func(tx *bbolt.Tx) error {
		for _, change := range b.changes {
			if err := change(tx); err != nil {
				return err
			}
		}
		return nil
	})
	close(b.done)
}

// Close is for when no write is under way.
func (j *Journal) Close() error { return j.db.Close() }
