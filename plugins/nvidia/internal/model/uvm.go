package model

import (
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
)

// uvmState is what an initialised descriptor of the unified memory driver owns.
type uvmState struct {
	kept bool // a second descriptor holds the process's memory map
	// cards are the registered ones, each with its registered address space or nil.
	cards    map[*card]*space
	ranges   []extent
	channels []uvmChannel
}

type uvmChannel struct {
	client, handle uint64
	channel        *channel
	context        extent
}

func initialized(f *file) bool { return f.uvm != nil }

func (m *Model) initializeUVM(f *file, p abi.Message) abi.Status {
	if f.uvm != nil || f.keeps != nil || p.Get("flags") > 3 {
		return abi.BadArgument
	}
	// With HMM a stray pointer would reach the process's own memory, which the model does not offer.
	if p.Get("flags")&abi.UVMNoHMM == 0 {
		return abi.Unsupported
	}
	f.uvm = &uvmState{cards: map[*card]*space{}}
	return abi.OK
}

func (m *Model) initializeMM(f *file, p abi.Message) abi.Status {
	first := m.fileAt(p, "uvmFd")
	if first == nil || first.uvm == nil || f.uvm != nil {
		return abi.BadArgument
	}
	if first.uvm.kept || f.keeps != nil {
		return abi.InUse
	}
	f.keeps, first.uvm.kept = first.uvm, true
	return abi.OK
}

func (m *Model) cardNamed(p abi.Message) *card {
	return m.cardWhere(func(c *card) bool { return c.uuid == abi.UUID(p.Field("gpuUuid")) })
}

// rmObject finds the resource manager's object that a UVM call names.
func (m *Model) rmObject(p abi.Message, field string, k kind) *object {
	if c := m.clientOf(m.fileAt(p, "rmCtrlFd"), p.Get("hClient")); c != nil {
		return c.find(p.Get(field), k)
	}
	return nil
}

func (m *Model) registerGPU(f *file, p abi.Message) abi.Status {
	c := m.cardNamed(p)
	if _, again := f.uvm.cards[c]; c == nil || again {
		return abi.BadDevice
	}
	f.uvm.cards[c] = nil
	return abi.OK
}

func (m *Model) unregisterGPU(f *file, p abi.Message) abi.Status {
	c := m.cardNamed(p)
	s, ok := f.uvm.cards[c]
	if !ok {
		return abi.BadDevice
	}
	if s != nil {
		m.swept = append(m.swept, "a registered address space")
		m.dropSpace(f.uvm, s)
	}
	delete(f.uvm.cards, c)
	return abi.OK
}

func (m *Model) registerSpace(f *file, p abi.Message) abi.Status {
	c, o := m.cardNamed(p), m.rmObject(p, "hVaSpace", kindSpace)
	switch s, ok := f.uvm.cards[c]; {
	case !ok || s != nil:
		return abi.BadDevice
	case o == nil || o.card != c:
		return abi.BadHandle
	case !o.space.external:
		return abi.BadFlags
	case !f.uvm.kept:
		return abi.BadState
	}
	f.uvm.cards[c] = o.space
	return abi.OK
}

func (m *Model) unregisterSpace(f *file, p abi.Message) abi.Status {
	s := f.uvm.cards[m.cardNamed(p)]
	if s == nil {
		return abi.BadDevice
	}
	m.dropSpace(f.uvm, s)
	return abi.OK
}

func (m *Model) dropSpace(u *uvmState, s *space) {
	if u.dropChannels(func(c uvmChannel) bool { return c.channel.space == s }) {
		m.swept = append(m.swept, "a registered channel")
	}
	if s.remove(func(mapping) bool { return true }) > 0 {
		m.swept = append(m.swept, "an external mapping")
	}
	u.cards[s.card] = nil
}

func (m *Model) closeUVM(u *uvmState) {
	for _, s := range u.cards {
		m.swept = append(m.swept, "a registered card")
		if s != nil {
			m.dropSpace(u, s)
		}
	}
	for range u.ranges {
		m.swept = append(m.swept, "an external range")
	}
}

// checkFree says whether a range of addresses can be taken.
func (u *uvmState) checkFree(e extent) abi.Status {
	if !e.wholePages() {
		return abi.BadAddress
	}
	if slices.ContainsFunc(u.ranges, e.overlaps) || slices.ContainsFunc(u.channels, func(c uvmChannel) bool { return c.context.overlaps(e) }) {
		return abi.AddressInUse
	}
	return abi.OK
}

func rangeOf(p abi.Message) extent { return extent{p.Get("base"), p.Get("length")} }

func (m *Model) registerChannel(f *file, p abi.Message) abi.Status {
	s, o, context := f.uvm.cards[m.cardNamed(p)], m.rmObject(p, "hChannel", kindChannel), rangeOf(p)
	switch {
	case s == nil:
		return abi.BadDevice
	case o == nil || o.channel.space != s || o.channel.registered:
		return abi.BadChannel
	case !(extent{0, commandLimit}).holds(context):
		return abi.BadAddress
	}
	if status := f.uvm.checkFree(context); status != abi.OK {
		return status
	}
	o.channel.registered = true
	f.uvm.channels = append(f.uvm.channels, uvmChannel{p.Get("hClient"), o.handle, o.channel, context})
	return abi.OK
}

func (m *Model) unregisterChannel(f *file, p abi.Message) abi.Status {
	if p.Has("gpuUuid") && f.uvm.cards[m.cardNamed(p)] == nil {
		return abi.BadDevice
	}
	if !f.uvm.dropChannels(func(c uvmChannel) bool { return c.client == p.Get("hClient") && c.handle == p.Get("hChannel") }) {
		return abi.BadChannel
	}
	return abi.OK
}

func (u *uvmState) dropChannels(match func(uvmChannel) bool) (dropped bool) {
	u.channels = slices.DeleteFunc(u.channels, func(c uvmChannel) bool {
		if !match(c) {
			return false
		}
		c.channel.stop()
		c.channel.registered, dropped = false, true
		return true
	})
	return dropped
}

func (m *Model) createRange(f *file, p abi.Message) abi.Status {
	status := f.uvm.checkFree(rangeOf(p))
	if status == abi.OK {
		f.uvm.ranges = append(f.uvm.ranges, rangeOf(p))
	}
	return status
}

func (m *Model) mapExternal(f *file, p abi.Message) abi.Status {
	s, o, e := f.uvm.cards[m.cardNamed(p)], m.rmObject(p, "hMemory", kindMemory), rangeOf(p)
	switch {
	case p.Get("gpuAttributesCount") != 1 || p.Get("gpuMappingType") > abi.UVMReadWriteAtomic:
		return abi.BadArgument
	case !slices.ContainsFunc(f.uvm.ranges, func(r extent) bool { return r.holds(e) }):
		return abi.BadAddress
	case s == nil:
		return abi.BadDevice
	case o == nil || o.card != s.card:
		return abi.BadHandle
	case s.overlaps(e.address, e.length):
		return abi.AddressInUse // the driver would replace the older mapping
	}
	return s.add(e.address, e.length, o, p.Get("offset"))
}

func (m *Model) freeRange(f *file, p abi.Message) abi.Status {
	u := f.uvm
	i := slices.IndexFunc(u.ranges, func(r extent) bool {
		return r.address == p.Get("base") && (!p.Has("length") || r.length == p.Get("length"))
	})
	if i < 0 {
		return abi.BadAddress
	}
	for _, s := range u.cards {
		if s != nil {
			s.remove(func(d mapping) bool { return d.overlaps(u.ranges[i]) })
		}
	}
	u.ranges = slices.Delete(u.ranges, i, i+1)
	return abi.OK
}
