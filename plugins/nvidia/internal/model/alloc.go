package model

import (
	"math/bits"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
)

// class is the rule for making one class of object.
type class struct {
	kind, parent kind
	params       abi.Struct // empty if it needs none
	construct    func(*Model, *object, abi.Message) abi.Status
}

var classes = map[uint32]class{
	abi.ClassConfidential: {kindConfidential, kindClient, abi.ConfidentialParams, nil},
	abi.ClassDevice:       {kindDevice, kindClient, abi.DeviceParams, (*Model).newDevice},
	abi.ClassSubdevice:    {kindSubdevice, kindDevice, abi.SubdeviceParams, (*Model).newSubdevice},
	abi.ClassVASpace:      {kindSpace, kindDevice, abi.VASpaceParams, (*Model).newSpace},
	abi.ClassVirtual:      {kindVirtual, kindDevice, abi.VirtualParams, (*Model).joinSpace},
	abi.ClassVideoMemory:  {kindMemory, kindDevice, abi.MemoryParams, (*Model).newMemory},
	abi.ClassSystemMemory: {kindMemory, kindDevice, abi.MemoryParams, (*Model).newMemory},
	abi.ClassGroup:        {kindGroup, kindDevice, abi.GroupParams, (*Model).newGroup},
	abi.ClassShare:        {kindShare, kindGroup, abi.ShareParams, (*Model).joinSpace},
}

// classOf finds a class among those that the card, if any, offers.
func (m *Model) classOf(number uint32, c *card) (class, bool) {
	if c != nil {
		switch number {
		case c.arch.UsermodeClass:
			return class{kindUsermode, kindSubdevice, "", (*Model).newUsermode}, true
		case c.arch.ChannelClass:
			return class{kindChannel, kindGroup, abi.ChannelParams, (*Model).newChannel}, true
		case c.arch.ComputeClass, c.arch.CopyClass:
			return class{kindEngine, kindChannel, "", (*Model).newEngine}, true
		}
	}
	rule, ok := classes[number]
	return rule, ok && (!m.config.GVisor || number != abi.ClassVirtual)
}

const (
	firstClient = 0xC1D00000
	firstHandle = 0xCAF00000
)

func (m *Model) alloc(f *file, p abi.Message) abi.Status {
	o := &object{handle: p.Get("hObjectNew"), class: uint32(p.Get("hClass"))}
	if o.class == abi.ClassClient {
		o.handle = firstClient + m.next()
		o.client = &client{ctl: f, root: o, objects: map[uint64]*object{o.handle: o}}
		m.clients[o.handle] = o.client
		p.Set("hObjectNew", o.handle)
		return abi.OK
	}
	if status := m.locate(o, f, p); status != abi.OK {
		return status
	}
	rule, ok := m.classOf(o.class, o.card)
	if !ok {
		return abi.BadClass
	}
	if o.kind = rule.kind; o.parent.kind != rule.parent {
		return abi.BadParent
	}
	if rule.construct != nil {
		var params abi.Message
		if rule.params != "" {
			layout := m.branch.Layout(rule.params)
			memory := m.user(p.Get("pAllocParms"), uint64(layout.Size))
			if memory == nil {
				return abi.BadArgument
			}
			params = layout.At(memory)
		}
		if status := rule.construct(m, o, params); status != abi.OK {
			return status
		}
	}
	if o.handle == 0 {
		o.handle = firstHandle + m.next()
	}
	o.client.objects[o.handle] = o
	p.Set("hObjectNew", o.handle)
	return abi.OK
}

// locate finds a new object's client and parent.
func (m *Model) locate(o *object, f *file, p abi.Message) abi.Status {
	if o.client = m.clientOf(f, p.Get("hRoot")); o.client == nil {
		return abi.BadClient
	}
	if o.parent = o.client.objects[p.Get("hObjectParent")]; o.parent == nil {
		return abi.BadHandle
	}
	if o.client.objects[o.handle] != nil {
		return abi.DuplicateHandle
	}
	o.card = o.parent.card
	return abi.OK
}

func (m *Model) newDevice(o *object, p abi.Message) abi.Status {
	if o.card = m.cardWhere(func(c *card) bool { return c.instance() == p.Get("deviceId") }); o.card == nil {
		return abi.BadDevice
	}
	if slices.ContainsFunc(o.parent.children(kindDevice), func(d *object) bool { return d.card == o.card }) {
		return abi.InUse
	}
	for _, f := range m.files {
		if f.card == o.card && f.ctl == o.client.ctl {
			return abi.OK
		}
	}
	return abi.NoPermission
}

func (m *Model) newSubdevice(o *object, p abi.Message) abi.Status {
	if p.Get("subDeviceId") != 0 || len(o.parent.children(kindSubdevice)) > 0 {
		return abi.BadArgument
	}
	return abi.OK
}

func (m *Model) newUsermode(o *object, _ abi.Message) abi.Status {
	return o.back(abi.UsermodeBytes, pageBytes, nil)
}

func (o *object) back(size, page uint64, video *card) abi.Status {
	p, err := newPages(size, video)
	if err != nil {
		return abi.NoMemory
	}
	o.backing = &backing{pages: p, bytes: p.bytes, pageBytes: page}
	return abi.OK
}

func (m *Model) newSpace(o *object, p abi.Message) abi.Status {
	flags := p.Get("flags")
	o.space = &space{card: o.card, external: flags&abi.SpaceExternal != 0}
	if flags&abi.SpaceFaulting != 0 && !o.space.external {
		return abi.BadArgument
	}
	return abi.OK
}

// joinSpace makes an object that names an address space.
func (m *Model) joinSpace(o *object, p abi.Message) abi.Status {
	s := o.client.find(p.Get("hVASpace"), kindSpace)
	if s == nil || s.card != o.card {
		return abi.BadHandle
	}
	o.space, o.needs = s.space, []*object{s}
	return abi.OK
}

func (m *Model) newMemory(o *object, p abi.Message) abi.Status {
	size, attr, page := p.Get("size"), p.Get("attr"), uint64(pageBytes)
	system := o.class == abi.ClassSystemMemory
	if attr&abi.AttrHugePages == abi.AttrHugePages {
		page = 2 << 20
	}
	switch {
	case p.Get("owner") == 0:
		return abi.BadOwner
	case size == 0 || size >= addressLimit || bits.OnesCount64(p.Get("alignment")) > 1:
		return abi.BadArgument
	case system != (attr&abi.AttrSystem != 0), system && p.Get("flags")&abi.AllocPersistent != 0:
		return abi.BadArgument
	case !system && o.card.arch.Integrated:
		return abi.Unsupported
	}
	size = (size + page - 1) / page * page
	if system && !o.card.arch.Integrated {
		return o.back(size, page, nil)
	}
	if size > o.card.VideoBytes-o.card.videoInUse {
		return abi.NoMemory
	}
	return o.back(size, page, o.card)
}

func (m *Model) allocOwnPages(f *file, p abi.Message) abi.Status {
	o := &object{handle: p.Get("hObjectNew"), class: uint32(p.Get("hClass")), kind: kindMemory}
	if status := m.locate(o, f, p); status != abi.OK {
		return status
	}
	address, size := p.Get("pMemory"), p.Get("limit")+1
	h := m.mappingAt(address, size)
	switch {
	case o.class != abi.ClassOwnPages:
		return abi.BadClass
	case o.handle == 0:
		return abi.BadHandle
	case o.parent.kind != kindDevice || o.card != f.card:
		return abi.BadParent
	case p.Get("flags")&abi.OwnPagesNoMap == 0:
		return abi.BadFlags
	case h == nil || h.offer != nil || size == 0 || (address|size)%pageBytes != 0:
		return abi.BadAddress
	}
	o.backing = &backing{pages: h.pages.hold(), bytes: h.pages.bytes[address-driver.Address(h.at):][:size], pageBytes: pageBytes}
	o.client.objects[o.handle] = o
	return abi.OK
}

func (m *Model) newGroup(o *object, p abi.Message) abi.Status {
	switch {
	case p.Get("engineType") != abi.EngineGraphics:
		return abi.BadArgument
	case o.card.MIG || o.card.ConfidentialComputing:
		return abi.BadState
	}
	return abi.OK
}

func (m *Model) newChannel(o *object, p abi.Message) abi.Status {
	c := o.client
	share := c.find(p.Get("hContextShare"), kindShare)
	notifier, userd := c.find(p.Get("hObjectError"), kindMemory), c.find(p.Get("hUserdMemory"), kindMemory)
	if share == nil || share.parent != o.parent || notifier == nil || userd == nil {
		return abi.BadHandle
	}
	entries, ring, offset := p.Get("gpFifoEntries"), p.Get("gpFifoOffset"), p.Get("userdOffset")
	switch {
	case p.Get("hVASpace") != 0, p.Get("engineType") > abi.EngineGraphics, p.Get("flags") != 0:
		return abi.BadArgument
	case entries < 2 || bits.OnesCount64(entries) != 1 || ring%8 != 0 || ring >= commandLimit:
		return abi.BadArgument
	case offset%abi.USERDBytes != 0 || offset >= uint64(len(userd.bytes)):
		return abi.BadArgument
	}
	o.needs = []*object{share, notifier, userd}
	o.channel = &channel{
		model: m, card: o.card, space: share.space, token: uint32(m.next()), ringAddress: ring, entries: uint32(entries),
		notifier: notifier.bytes, put: driver.Word(userd.bytes, int(offset)+abi.GPPut), bell: make(chan struct{}, 1),
	}
	m.channels[o.channel.token] = o.channel
	share.space.channels = append(share.space.channels, o.channel)
	return abi.OK
}

func (m *Model) newEngine(o *object, _ abi.Message) abi.Status {
	c := o.parent.channel
	// UVM maps the context buffers that exist when a channel is registered, and no later ones.
	if c.registered || c.cancel != nil {
		return abi.BadState
	}
	c.classes = append(c.classes, o.class)
	return abi.OK
}
