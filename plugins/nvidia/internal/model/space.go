package model

import (
	"errors"
	"slices"
	"sync"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
)

const (
	addressLimit = 1 << 49
	commandLimit = 1 << 40
)

// space is a card's address space. It implements sm.Memory.
type space struct {
	card     *card
	external bool // UVM owns its page tables
	channels []*channel

	// A channel reads mappings under mu; the driver's side writes them under both mu and the model's lock.
	mu       sync.RWMutex
	mappings []mapping
}

type mapping struct {
	extent
	bytes  []byte
	pages  *pages
	source *object
}

type extent struct{ address, length uint64 }

func (e extent) overlaps(o extent) bool {
	return e.address < o.address+o.length && o.address < e.address+e.length
}

func (e extent) holds(o extent) bool {
	return o.address >= e.address && o.length <= e.length && o.address-e.address <= e.length-o.length
}

func (e extent) wholePages() bool {
	return e.address != 0 && e.length != 0 && (e.address|e.length)%pageBytes == 0 && extent{0, addressLimit}.holds(e)
}

// Span returns the bytes from an address to the end of its mapping, or nil.
func (s *space) Span(address uint64) []byte {
	for i := range s.mappings {
		if d := &s.mappings[i]; address-d.address < d.length {
			return d.bytes[address-d.address:]
		}
	}
	return nil
}

func (s *space) overlaps(address, length uint64) bool {
	return slices.ContainsFunc(s.mappings, func(d mapping) bool { return d.overlaps(extent{address, length}) })
}

func (s *space) add(address, length uint64, o *object, offset uint64) abi.Status {
	e := extent{address, length}
	if !e.wholePages() || offset%pageBytes != 0 {
		return abi.BadAddress
	}
	if !(extent{0, uint64(len(o.bytes))}).holds(extent{offset, length}) {
		return abi.BadLimit
	}
	s.change(func() {
		o.pages.onDevice = true
		s.mappings = append(s.mappings, mapping{e, o.bytes[offset : offset+length : offset+length], o.pages.hold(), o})
	})
	return abi.OK
}

// remove drops the mappings that match, and counts them.
func (s *space) remove(match func(mapping) bool) (removed int) {
	if !slices.ContainsFunc(s.mappings, match) {
		return 0
	}
	s.change(func() {
		s.mappings = slices.DeleteFunc(s.mappings, func(d mapping) bool {
			if !match(d) {
				return false
			}
			d.pages.release()
			removed++
			return true
		})
	})
	return removed
}

// change edits the mappings. That kills a running kernel, which on a card it only might.
func (s *space) change(edit func()) {
	for _, c := range s.channels {
		if c.inKernel.Load() {
			c.kill(&fault{abi.XidPageFault, errors.New("the address space changed under a running kernel")})
			c.stop()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}
