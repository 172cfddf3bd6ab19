package model

import (
	"fmt"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
)

type kind int

const (
	kindClient kind = iota
	kindConfidential
	kindDevice
	kindSubdevice
	kindUsermode
	kindSpace
	kindVirtual
	kindMemory
	kindGroup
	kindShare
	kindChannel
	kindEngine
)

// client is a root client and its tree of objects.
type client struct {
	ctl     *file
	root    *object
	objects map[uint64]*object
}

type object struct {
	client   *client
	handle   uint64
	class    uint32
	kind     kind
	parent   *object
	needs    []*object // freeing any of these frees this object first
	card     *card
	*backing          // of memory and usermode objects
	space    *space   // of address spaces, virtual ranges and context shares
	channel  *channel // of channels
}

// backing is the memory that an object stands for.
type backing struct {
	pages     *pages
	bytes     []byte // within pages
	pageBytes uint64
	offers    []*offer
}

func (o *object) String() string { return fmt.Sprintf("an object of class %#x", o.class) }

// clientOf finds a client, which answers only on the descriptor that made it and those tied to that one.
func (m *Model) clientOf(f *file, handle uint64) *client {
	if c := m.clients[handle]; c != nil && f != nil && (c.ctl == f || c.ctl == f.ctl) {
		return c
	}
	return nil
}

func (c *client) find(handle uint64, kinds ...kind) *object {
	if o := c.objects[handle]; o != nil && slices.Contains(kinds, o.kind) {
		return o
	}
	return nil
}

func (o *object) children(k kind) []*object {
	var children []*object
	for _, child := range o.client.objects {
		if child.parent == o && child.kind == k {
			children = append(children, child)
		}
	}
	return children
}

func (m *Model) freeObject(f *file, p abi.Message) abi.Status {
	c := m.clientOf(f, p.Get("hRoot"))
	if c == nil {
		return abi.BadClient
	}
	o := c.objects[p.Get("hObjectOld")]
	if o == nil {
		return abi.NotFound
	}
	m.free(o)
	return abi.OK
}

// free frees an object, after all that depends on it.
func (m *Model) free(o *object) {
	c := o.client
	for _, other := range c.objects {
		if other.parent == o || slices.Contains(other.needs, o) {
			m.swept = append(m.swept, other.String())
			m.free(other)
		}
	}
	delete(c.objects, o.handle)
	switch o.kind {
	case kindClient:
		delete(m.clients, o.handle)
	case kindChannel:
		m.freeChannel(o.channel)
	case kindEngine:
		o.parent.channel.stop()
		o.parent.channel.classes = slices.DeleteFunc(o.parent.channel.classes, func(class uint32) bool { return class == o.class })
	case kindVirtual:
		m.sweepDMA(o.space, func(mapping) bool { return true })
	case kindMemory, kindUsermode:
		for _, s := range c.objects {
			if s.kind == kindVirtual {
				m.sweepDMA(s.space, func(d mapping) bool { return d.source == o })
			}
		}
		for _, offer := range o.offers {
			m.swept = append(m.swept, "a CPU mapping of "+o.String())
			offer.object = nil
		}
		o.pages.release()
	}
}

// sweepDMA drops the resource manager's own mappings. Those that UVM made outlive their handles.
func (m *Model) sweepDMA(s *space, match func(mapping) bool) {
	if !s.external && s.remove(match) > 0 {
		m.swept = append(m.swept, "a DMA mapping")
	}
}
