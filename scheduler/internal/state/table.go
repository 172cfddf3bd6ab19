package state

import (
	"iter"

	"github.com/google/btree"
	"google.golang.org/protobuf/proto"
)

const treeDegree = 32

// table holds records in order. Freezing it takes constant time: a record is
// copied only when it is first edited afterwards.
type table[K any, R proto.Message] struct {
	rows       *btree.BTreeG[row[K, R]]
	generation uint64
}

type row[K any, R proto.Message] struct {
	key        K
	record     R
	generation uint64
}

func newTable[K any, R proto.Message](compare func(a, b K) int) *table[K, R] {
	return &table[K, R]{rows: btree.NewG(treeDegree, func(a, b row[K, R]) bool { return compare(a.key, b.key) < 0 })}
}

// get returns a record to read, or nil.
func (t *table[K, R]) get(key K) R {
	r, _ := t.rows.Get(row[K, R]{key: key})
	return r.record
}

// edit returns a record to change, or nil. Pointers from an earlier get go stale.
func (t *table[K, R]) edit(key K) R {
	r, found := t.rows.Get(row[K, R]{key: key})
	if found && r.generation != t.generation {
		r.record = proto.CloneOf(r.record)
		t.put(key, r.record)
	}
	return r.record
}

func (t *table[K, R]) put(key K, record R) {
	t.rows.ReplaceOrInsert(row[K, R]{key, record, t.generation})
}

func (t *table[K, R]) remove(key K) { t.rows.Delete(row[K, R]{key: key}) }

// from yields the records at and after key. The table must not change meanwhile.
func (t *table[K, R]) from(key K) iter.Seq[R] {
	return func(yield func(R) bool) {
		t.rows.AscendGreaterOrEqual(row[K, R]{key: key}, func(r row[K, R]) bool { return yield(r.record) })
	}
}

func (t *table[K, R]) all() iter.Seq[R] {
	var first K
	return t.from(first)
}

// freeze returns the records as they are now, to be read beside later changes.
func (t *table[K, R]) freeze() iter.Seq[R] {
	t.generation++
	return (&table[K, R]{rows: t.rows.Clone()}).all()
}

// set is an ordered index.
type set[K any] struct{ *btree.BTreeG[K] }

func newSet[K any](compare func(a, b K) int) set[K] {
	return set[K]{btree.NewG(treeDegree, func(a, b K) bool { return compare(a, b) < 0 })}
}

func (s set[K]) include(key K, member bool) {
	if member {
		s.ReplaceOrInsert(key)
	} else {
		s.Delete(key)
	}
}

func (s set[K]) all() iter.Seq[K] { return func(yield func(K) bool) { s.Ascend(yield) } }

func (s set[K]) from(key K) iter.Seq[K] {
	return func(yield func(K) bool) { s.AscendGreaterOrEqual(key, yield) }
}
