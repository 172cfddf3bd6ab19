package rm

import (
	"fmt"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
)

// memoryKind is how to ask for one kind of memory.
type memoryKind struct {
	class                          uint32
	kind, flags, attr, attr2, page uint64
}

const videoFlags = abi.AllocPlain | abi.AllocPersistent

var (
	bulkVideo       = memoryKind{abi.ClassVideoMemory, 0, videoFlags, abi.AttrAnyPages | abi.AttrHugePages, abi.Attr2Cached | abi.Attr2Huge2MiB, arena.Alignment}
	smallVideo      = memoryKind{abi.ClassVideoMemory, 0, videoFlags, abi.AttrAnyPages, abi.Attr2Cached, arena.PageBytes}
	contiguousVideo = memoryKind{abi.ClassVideoMemory, 0, videoFlags, abi.AttrContiguous, abi.Attr2Cached, arena.PageBytes}
	bulkSystem      = memoryKind{abi.ClassSystemMemory, 0, abi.AllocPlain, abi.AttrAnyPages | abi.AttrSystem, abi.Attr2Cached, arena.PageBytes}
	uncachedSystem  = memoryKind{abi.ClassSystemMemory, abi.TypeNotifier, abi.AllocPlain, abi.AttrAnyPages | abi.AttrSystem, abi.Attr2Uncached, arena.PageBytes}
	// ownPages are the process's own, which the CPU reads and writes at full speed.
	ownPages = memoryKind{class: abi.ClassOwnPages}
)

// memory is a region that exists.
type memory struct {
	arena.Region
	object handle
	bytes  []byte // if OnHost
}

// provide allocates a region, and maps it wherever the plan says that it is seen.
func (h *Host) provide(u *undo, r arena.Region, kind memoryKind) (m memory, err error) {
	if kind == ownPages {
		m, err = h.pin(u, r)
	} else {
		m, err = h.allocate(u, r, kind)
	}
	if err == nil && r.OnDevice {
		err = h.space.mapMemory(u, m.object, r)
	}
	if statusOf(err) == abi.NoMemory && h.device.VideoBytes > 0 {
		err = fmt.Errorf("%w; the card had %d of its %d bytes free at the start", err, h.device.FreeBytes, h.device.VideoBytes)
	}
	if err != nil {
		return memory{}, fmt.Errorf("the %s region (%d bytes): %w", r.Name, r.Bytes, err)
	}
	return m, nil
}

func (h *Host) allocate(u *undo, r arena.Region, kind memoryKind) (m memory, err error) {
	if h.device.Arch.Integrated {
		if kind = bulkSystem; r.OnHost {
			kind = uncachedSystem
		}
	}
	m.Region = r
	m.object, err = h.client.alloc(u, h.device.object, kind.class, h.client.params(abi.MemoryParams, abi.Values{
		"owner": h.client.root, "type": kind.kind, "flags": kind.flags, "attr": kind.attr, "attr2": kind.attr2,
		"format": abi.FormatPitch, "size": r.Bytes, "alignment": kind.page, "limit": r.Bytes - 1,
	}))
	if err == nil && r.OnHost {
		m.bytes, err = h.mapToHost(u, m.object, r, kind.class == abi.ClassSystemMemory)
	}
	return m, err
}

// pin maps pages of our own and lends them to the card.
func (h *Host) pin(u *undo, r arena.Region) (m memory, err error) {
	// This call cannot pick a handle. Regions differ in their host offsets, which lie far below the driver's own handles.
	m = memory{Region: r, object: 0x1000 + r.Host/arena.PageBytes}
	if m.bytes, err = h.client.mapAt(u, driver.Anonymous, r); err != nil {
		return m, err
	}
	_, err = h.client.call(h.device.node, abi.OpAllocMemory, abi.Values{
		"hRoot": h.client.root, "hObjectParent": h.device.object, "hObjectNew": m.object, "hClass": abi.ClassOwnPages,
		"flags":   abi.OwnPagesScattered | abi.OwnPagesCached | abi.OwnPagesNoMap,
		"pMemory": driver.Address(m.bytes), "limit": r.Bytes - 1, "fd": abi.NoFD,
	})
	if err == nil {
		h.client.freeLater(u, h.device.object, m.object)
	}
	return m, err
}

// mapToHost maps an object into the process. Each mapping uses up a fresh descriptor: of the
// control node for system memory, and of the card's node for all else.
func (h *Host) mapToHost(u *undo, object handle, r arena.Region, system bool) (bytes []byte, err error) {
	c := h.client
	var n node
	if system {
		n, err = c.open(u, "ctl", abi.ControlNode)
	} else {
		n, err = c.openCard(u, h.device.Minor)
	}
	if err != nil {
		return nil, err
	}
	m, err := c.call(c.ctl, abi.OpMapMemory, abi.Values{
		"hClient": c.root, "hDevice": h.device.object, "hMemory": object, "length": r.Bytes, "fd": uint64(n.fd),
	})
	if err != nil {
		return nil, err
	}
	u.push(c.later(abi.OpUnmapMemory, abi.Values{
		"hClient": c.root, "hDevice": h.device.object, "hMemory": object, "pLinearAddress": m.Get("pLinearAddress"),
	}))
	return c.mapAt(u, n.fd, r)
}
