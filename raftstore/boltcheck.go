package raftstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// bbolt cannot be asked whether a file is sound. Opening one without a stored freelist walks its pages
// on a goroutine where a panic cannot be caught; a damaged meta page silently undoes the last commit;
// and a damaged count silently hides entries. So the file is walked here first. This is bbolt's format 2.
const (
	pageHeaderSize   = 16 // id u64, flags u16, count u16, overflow u32
	elementSize      = 16 // branch: position u32, key size u32, child u64; leaf: flags, position, key size, value size, all u32
	bucketHeaderSize = 16 // root page u64, sequence u64; with root 0, the page follows inline
	branchPage       = 1
	leafPage         = 2
	metaPage         = 4
	bucketElement    = 1
)

var native = binary.NativeEndian

type boltMeta struct {
	PageID                                    uint64
	PageFlags, Count                          uint16
	Overflow, Magic, Version, PageSize, Flags uint32
	Root, Sequence, Freelist, Pages, Commit   uint64
	Sum                                       uint64
}

type boltWalk struct {
	file *os.File
	meta boltMeta
	seen map[uint64]bool
}

type leafVisitor func(flags uint32, key, value []byte) error

// walkBolt calls visit for each key of each top-level bucket, in order.
func walkBolt(path string, visit func(bucket string, key, value []byte) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	w := &boltWalk{file: file, seen: map[uint64]bool{}}
	if err := w.readMetas(); err != nil {
		return err
	}
	return w.page(w.meta.Root, nil, nil, func(flags uint32, name, bucket []byte) error {
		if flags != bucketElement || len(bucket) < bucketHeaderSize {
			return fmt.Errorf("%q is no bucket", name)
		}
		each := func(flags uint32, key, value []byte) error {
			if flags != 0 {
				return fmt.Errorf("key %x has the flags %#x", key, flags)
			}
			return visit(string(name), key, value)
		}
		if root := native.Uint64(bucket); root != 0 {
			return w.page(root, nil, nil, each)
		}
		return w.elements(bucket[bucketHeaderSize:], nil, nil, each)
	})
}

func (w *boltWalk) readMetas() error {
	for id := range uint64(2) {
		var meta boltMeta
		raw := make([]byte, binary.Size(meta))
		if _, err := w.file.ReadAt(raw, int64(id)*int64(w.meta.PageSize)); err != nil {
			return fmt.Errorf("reading meta page %d: %w", id, err)
		}
		sum := fnv.New64a()
		sum.Write(raw[pageHeaderSize : len(raw)-sum.Size()])
		if _, err := binary.Decode(raw, native, &meta); err != nil || meta.Sum != sum.Sum64() || meta.PageID != id || meta.PageFlags != metaPage {
			return fmt.Errorf("meta page %d fails its checksum", id)
		}
		if id == 0 || meta.Commit > w.meta.Commit {
			w.meta = meta
		}
	}
	size, err := w.file.Seek(0, io.SeekEnd)
	if want := int64(w.meta.Pages) * int64(w.meta.PageSize); err == nil && size < want {
		return fmt.Errorf("it is cut short at %d of %d bytes", size, want)
	}
	return err
}

// page walks the tree under page id, whose keys must begin with first and stay below limit, where those are given.
func (w *boltWalk) page(id uint64, first, limit []byte, visit leafVisitor) error {
	if id < 2 || id >= w.meta.Pages {
		return fmt.Errorf("it refers to page %d of %d", id, w.meta.Pages)
	}
	size := uint64(w.meta.PageSize)
	var header [pageHeaderSize]byte
	if _, err := w.file.ReadAt(header[:], int64(id*size)); err != nil {
		return err
	}
	span := 1 + uint64(native.Uint32(header[12:]))
	if native.Uint64(header[:]) != id || id+span > w.meta.Pages {
		return fmt.Errorf("page %d has a wrong header", id)
	}
	for i := id; i < id+span; i++ {
		if w.seen[i] {
			return fmt.Errorf("page %d is used twice", i)
		}
		w.seen[i] = true
	}
	page := make([]byte, span*size)
	if _, err := w.file.ReadAt(page, int64(id*size)); err != nil {
		return err
	}
	return w.elements(page, first, limit, visit)
}

type boltElement struct {
	flags      uint32
	child      uint64
	key, value []byte
}

func (w *boltWalk) elements(page, first, limit []byte, visit leafVisitor) error {
	elements, branch, ok := parsePage(page)
	if !ok || first != nil && (len(elements) == 0 || !bytes.Equal(elements[0].key, first)) {
		return errors.New("a page is malformed")
	}
	for i, e := range elements {
		next := limit
		if i+1 < len(elements) {
			next = elements[i+1].key
		}
		var err error
		switch {
		case next != nil && bytes.Compare(e.key, next) >= 0:
			err = fmt.Errorf("key %x is out of order", e.key)
		case branch:
			err = w.page(e.child, e.key, next, visit)
		default:
			err = visit(e.flags, e.key, e.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// parsePage insists that keys and values follow the elements with no gap, as bbolt writes them. That exposes a wrong count.
func parsePage(page []byte) (elements []boltElement, branch, ok bool) {
	if len(page) < pageHeaderSize {
		return nil, false, false
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	data := pageHeaderSize + count*elementSize
	if kind != branchPage && kind != leafPage || data > len(page) {
		return nil, false, false
	}
	if count == 0 {
		return nil, false, kind == leafPage && len(bytes.Trim(page[data:], "\x00")) == 0
	}
	for i := range count {
		at := pageHeaderSize + i*elementSize
		field := func(n int) int { return int(native.Uint32(page[at+4*n:])) }
		var e boltElement
		var position, keySize, valueSize int
		if kind == branchPage {
			position, keySize, e.child = field(0), field(1), native.Uint64(page[at+8:])
		} else {
			e.flags, position, keySize, valueSize = uint32(field(0)), field(1), field(2), field(3)
		}
		if at+position != data || data+keySize+valueSize > len(page) {
			return nil, false, false
		}
		e.key, e.value = page[data:][:keySize], page[data+keySize:][:valueSize]
		data += keySize + valueSize
		elements = append(elements, e)
	}
	return elements, kind == branchPage, true
}
