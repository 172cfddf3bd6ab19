package model

import (
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
)

// handler answers an ioctl in its struct's status, or by errno if the struct has none.
type handler struct {
	op     abi.Op
	on     func(*file) bool
	handle func(*Model, *file, abi.Message) abi.Status
}

func onControl(f *file) bool { return f.path == abi.ControlNode }
func onCard(f *file) bool    { return f.card != nil }
func onUVM(f *file) bool     { return f.path == abi.UVMNode }

var handlers = []handler{
	{abi.OpVersion, onControl, (*Model).version},
	{abi.OpCardInfo, onControl, (*Model).cardInfo},
	{abi.OpRegisterFD, onCard, (*Model).registerFD},
	{abi.OpAlloc, onControl, (*Model).alloc},
	{abi.OpAllocMemory, onCard, (*Model).allocOwnPages},
	{abi.OpFree, onControl, (*Model).freeObject},
	{abi.OpControl, onControl, (*Model).control},
	{abi.OpMapMemory, onControl, (*Model).mapMemory},
	{abi.OpUnmapMemory, onControl, (*Model).unmapMemory},
	{abi.OpMapDMA, onControl, (*Model).mapDMA},
	{abi.OpUnmapDMA, onControl, (*Model).unmapDMA},

	{abi.OpUVMInitialize, onUVM, (*Model).initializeUVM},
	{abi.OpUVMInitializeMM, onUVM, (*Model).initializeMM},
	{abi.OpUVMRegisterGPU, initialized, (*Model).registerGPU},
	{abi.OpUVMUnregisterGPU, initialized, (*Model).unregisterGPU},
	{abi.OpUVMRegisterSpace, initialized, (*Model).registerSpace},
	{abi.OpUVMUnregisterSpace, initialized, (*Model).unregisterSpace},
	{abi.OpUVMRegisterChannel, initialized, (*Model).registerChannel},
	{abi.OpUVMUnregisterChannel, initialized, (*Model).unregisterChannel},
	{abi.OpUVMCreateRange, initialized, (*Model).createRange},
	{abi.OpUVMMap, initialized, (*Model).mapExternal},
	{abi.OpUVMFree, initialized, (*Model).freeRange},
}

// Ioctl implements driver.Driver.
func (m *Model) Ioctl(fd driver.FD, request uint32, arg []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := m.files[fd]
	if f == nil {
		return syscall.EBADF
	}
	size := int(request >> 16 & 0x3FFF)
	i := slices.IndexFunc(handlers, func(h handler) bool { return h.op.Request(size) == request && h.on(f) })
	if i < 0 || m.branch == nil && handlers[i].op != abi.OpVersion {
		return syscall.EINVAL
	}
	h, branch := handlers[i], m.branch
	if branch == nil {
		branch = abi.Branches()[0]
	}
	layout := branch.Layout(h.op.Struct)
	switch {
	case h.op.UVM:
		// The driver would misread another branch's struct silently; the model can see its length.
		size = len(arg)
	case h.op == abi.OpCardInfo && size >= layout.Size*max(len(m.cards), 1):
		layout.Size = size
	}
	if size != layout.Size || m.sandboxed(h.op, layout, arg) {
		return syscall.EINVAL
	}
	if len(arg) < size || m.user(driver.Address(arg), uint64(size)) == nil {
		return syscall.EFAULT
	}

	p := layout.At(arg)
	failure, field := m.failure(callName(h.op, p)), p.Status()
	status := failure.Status
	if status == abi.OK || field == nil {
		if failure.Errno != 0 {
			return failure.Errno
		}
		status = h.handle(m, f, p)
	}
	if field != nil {
		binary.LittleEndian.PutUint32(field, uint32(status))
	} else if status != abi.OK {
		return syscall.EINVAL
	}
	return nil
}

func callName(op abi.Op, p abi.Message) string {
	switch op {
	case abi.OpAlloc:
		return fmt.Sprintf("%s %#x", op.Name, p.Get("hClass"))
	case abi.OpControl:
		return fmt.Sprintf("%s %#x", op.Name, p.Get("cmd"))
	}
	return op.Name
}

// sandboxed reports an ioctl that gVisor refuses by errno.
func (m *Model) sandboxed(op abi.Op, layout abi.Layout, arg []byte) bool {
	if !m.config.GVisor {
		return false
	}
	if op == abi.OpMapMemory && len(arg) >= layout.Size {
		target := m.fileAt(layout.At(arg), "fd")
		return target == nil || target.offer != nil
	}
	return op == abi.OpMapDMA || op == abi.OpUnmapDMA
}

func (m *Model) version(_ *file, p abi.Message) abi.Status {
	if p.Get("cmd") != abi.VersionQuery {
		return abi.BadArgument
	}
	p.Set("reply", 1)
	clear(p.Field("versionString"))
	copy(p.Field("versionString"), m.config.DriverVersion)
	return abi.OK
}

func (m *Model) cardInfo(_ *file, p abi.Message) abi.Status {
	clear(p.Bytes)
	entry := m.branch.Layout(abi.CardInfo)
	for i, c := range m.cards {
		entry.At(p.Bytes[i*entry.Size:]).Fill(abi.Values{"valid": 1, "bus": uint64(i + 1), "gpu_id": c.id, "minor_number": uint64(c.minor)})
	}
	return abi.OK
}

func (m *Model) registerFD(f *file, p abi.Message) abi.Status {
	ctl := m.fileAt(p, "ctl_fd")
	if f.ctl != nil || ctl == nil || !onControl(ctl) {
		return abi.BadArgument
	}
	f.ctl = ctl
	return abi.OK
}

// target finds the client and the objects that a mapping call names.
func (m *Model) target(f *file, p abi.Message) (c *client, memory *object, status abi.Status) {
	if c = m.clientOf(f, p.Get("hClient")); c == nil {
		return nil, nil, abi.BadClient
	}
	device, memory := c.find(p.Get("hDevice"), kindDevice, kindSubdevice), c.find(p.Get("hMemory"), kindMemory, kindUsermode)
	if device == nil || memory == nil || memory.card != device.card {
		return nil, nil, abi.BadHandle
	}
	return c, memory, abi.OK
}

func (m *Model) mapMemory(f *file, p abi.Message) abi.Status {
	_, o, status := m.target(f, p)
	if status != abi.OK {
		return status
	}
	length, on := p.Get("length"), m.fileAt(p, "fd")
	system := o.class == abi.ClassSystemMemory
	switch {
	case o.class == abi.ClassOwnPages || p.Get("offset") != 0:
		return abi.Unsupported
	case length == 0 || length > uint64(len(o.bytes)):
		return abi.BadLimit
	case !system && length > bar1Bytes:
		return abi.NoMemory
	case on == nil || system && !onControl(on) || !system && on.card != o.card:
		return abi.BadArgument
	case on.offer != nil:
		return abi.InUse
	}
	on.offer = &offer{object: o, length: length, cookie: m.next() << 24}
	o.offers = append(o.offers, on.offer)
	p.Set("pLinearAddress", on.offer.cookie)
	return abi.OK
}

func (m *Model) unmapMemory(f *file, p abi.Message) abi.Status {
	_, o, status := m.target(f, p)
	if status != abi.OK {
		return status
	}
	i := slices.IndexFunc(o.offers, func(o *offer) bool { return o.cookie == p.Get("pLinearAddress") })
	if i < 0 {
		return abi.NotFound
	}
	o.offers[i].object = nil
	o.offers = slices.Delete(o.offers, i, i+1)
	return abi.OK
}

// dmaTarget also finds the address space that a DMA mapping call names.
func (m *Model) dmaTarget(f *file, p abi.Message) (s *space, memory *object, status abi.Status) {
	c, memory, status := m.target(f, p)
	if status != abi.OK {
		return nil, nil, status
	}
	virtual := c.find(p.Get("hDma"), kindVirtual)
	if virtual == nil || virtual.card != memory.card || memory.kind != kindMemory {
		return nil, nil, abi.BadHandle
	}
	return virtual.space, memory, abi.OK
}

func (m *Model) mapDMA(f *file, p abi.Message) abi.Status {
	s, o, status := m.dmaTarget(f, p)
	if status != abi.OK {
		return status
	}
	flags, address, length := p.Get("flags"), p.Get("dmaOffset"), p.Get("length")
	page := o.pageBytes
	if flags&abi.DMASmallPages != 0 {
		page = pageBytes
	}
	switch {
	case s.external:
		return abi.BadState
	case flags&abi.DMAFixed == 0:
		return abi.Unsupported
	case o.class == abi.ClassOwnPages && flags&abi.DMASnoop == 0:
		return abi.BadFlags // the card would miss what lies in the CPU's cache
	case address%page != 0:
		return abi.BadArgument
	case s.overlaps(address, length):
		return abi.NoMemory
	}
	return s.add(address, length, o, p.Get("offset"))
}

func (m *Model) unmapDMA(f *file, p abi.Message) abi.Status {
	s, o, status := m.dmaTarget(f, p)
	if status == abi.OK && s.remove(func(d mapping) bool { return d.source == o && d.address == p.Get("dmaOffset") }) == 0 {
		return abi.NotFound
	}
	return status
}
