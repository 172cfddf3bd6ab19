package arena

import (
	"cmp"
	"fmt"
	"slices"
)

// Certificate is a placement that Certify found sound: in both address spaces its regions are
// aligned, in range and disjoint, the host's own mappings among them.
type Certificate struct {
	Placement
}

// Certify checks a plan and the buffers allocated in it, and reports the first breach.
func (p Plan) Certify(buffers ...Buffer) (Certificate, error) {
	err := p.checkFigures()
	l := p.Place()
	if err == nil {
		err = cmp.Or(checkRegions(l.Regions()), p.checkBuffers(buffers))
	}
	if err != nil {
		return Certificate{}, fmt.Errorf("arena plan %q: %w", p.Name, err)
	}
	return Certificate{l}, nil
}

func (p Plan) checkFigures() error {
	switch {
	case p.Bytes == 0 || p.Base%Alignment != 0 || p.Bytes%Alignment != 0:
		return fmt.Errorf("the arena's base %#x and size %d must be multiples of %d, and its size not zero", p.Base, p.Bytes, Alignment)
	case p.PersistentEnd > p.WorkspaceEnd || p.WorkspaceEnd > p.Bytes:
		return fmt.Errorf("the persistent end %d, the workspace end %d and the size %d must rise", p.PersistentEnd, p.WorkspaceEnd, p.Bytes)
	case p.RingBytes < PageBytes || !powerOfTwo(p.RingBytes-PageBytes):
		return fmt.Errorf("the ring has %d bytes; it needs a power of two for its entries, and %d more for USERD", p.RingBytes, PageBytes)
	case p.QMDPrimaryBytes > p.QMDBytes:
		return fmt.Errorf("the primary QMD region has %d bytes, more than the %d of all QMDs", p.QMDPrimaryBytes, p.QMDBytes)
	case p.QMDPrimaryBytes == 0 || p.ProgramBytes == 0 || max(p.OutputStagingBytes, p.CheckpointStagingBytes) == 0:
		return fmt.Errorf("the program (%d bytes), QMD (%d) and staging (%d) regions must not be empty",
			p.ProgramBytes, p.QMDPrimaryBytes, p.CheckpointStagingBytes)
	case p.AllowedHostFallbacks != 0:
		return fmt.Errorf("it allows %d host fallbacks, but work for a card never drops to the CPU", p.AllowedHostFallbacks)
	}
	return nil
}

type extent struct {
	name         string
	start, bytes uint64
}

func checkRegions(regions []Region) error {
	var device, host []extent
	for _, r := range regions {
		if (r.Bytes|r.Device|r.Host)%PageBytes != 0 {
			return fmt.Errorf("the %s region (%d bytes at %#x) is not made of whole %d-byte pages", r.Name, r.Bytes, r.Device, PageBytes)
		}
		if r.OnDevice {
			device = append(device, extent{r.Name, r.Device, r.Bytes})
		}
		if r.OnHost {
			host = append(host, extent{r.Name, r.Host, r.Bytes})
		}
	}
	// The host window is so small that whatever it holds also lies below commandLimit on the card.
	return cmp.Or(checkExtents("the host window", host, 0, HostWindowBytes),
		checkExtents("the card's address space", device, Alignment, spaceLimit))
}

func (p Plan) checkBuffers(buffers []Buffer) error {
	var persistent, workspace []extent
	for _, b := range buffers {
		if b.Bytes > 0 && b.Address%BufferAlignment != 0 {
			return fmt.Errorf("buffer %q at %#x is not aligned to %d bytes", b.Name, b.Address, BufferAlignment)
		}
		if e := (extent{fmt.Sprintf("buffer %q", b.Name), b.Address, b.Bytes}); b.Persistent {
			persistent = append(persistent, e)
		} else {
			workspace = append(workspace, e)
		}
	}
	return cmp.Or(checkExtents("the persistent region", persistent, p.Base, p.Base+p.PersistentEnd),
		checkExtents("the workspace region", workspace, p.Base+p.PersistentEnd, p.Base+p.WorkspaceEnd))
}

func checkExtents(space string, extents []extent, low, high uint64) error {
	extents = slices.DeleteFunc(extents, func(e extent) bool { return e.bytes == 0 })
	slices.SortStableFunc(extents, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	for i, e := range extents {
		if e.start < low || e.start > high || e.bytes > high-e.start {
			return fmt.Errorf("%s (%d bytes at %#x) lies outside %s, %#x to %#x", e.name, e.bytes, e.start, space, low, high)
		}
		if i == 0 {
			continue
		}
		if last := extents[i-1]; last.start+last.bytes > e.start {
			return fmt.Errorf("%s (%d bytes at %#x) overlaps %s (at %#x) in %s", last.name, last.bytes, last.start, e.name, e.start, space)
		}
	}
	return nil
}
