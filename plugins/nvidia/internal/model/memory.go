package model

import (
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
)

const (
	pageBytes = 4096
	// bar1Bytes is the most video memory that the CPU can map on many cards.
	bar1Bytes = 256 << 20
)

// pages is physical memory. The operating system commits a page only when it is first touched.
type pages struct {
	bytes    []byte // the model's own view, which never moves
	file     int    // the memfd behind it once the CPU maps it; else -1
	card     *card  // whose video memory it is; nil for system memory
	users    int
	onDevice bool // it has been mapped for a card, which may have written it
}

func newPages(size uint64, video *card) (*pages, error) {
	bytes, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, err
	}
	if video != nil {
		video.videoInUse += size
	}
	return &pages{bytes: bytes, file: -1, card: video, users: 1}, nil
}

func (p *pages) hold() *pages {
	p.users++
	return p
}

func (p *pages) release() {
	if p.users--; p.users > 0 {
		return
	}
	if p.card != nil {
		p.card.videoInUse -= uint64(len(p.bytes))
	}
	// Neither call can fail on what newPages and share made.
	_ = unix.Munmap(p.bytes)
	if p.file >= 0 {
		_ = unix.Close(p.file)
	}
}

// share makes the same pages appear at a second address.
func (p *pages) share(at []byte) error {
	if p.file < 0 {
		fd, err := unix.MemfdCreate("modelled-card", unix.MFD_CLOEXEC)
		if err != nil {
			return err
		}
		if err = unix.Ftruncate(fd, int64(len(p.bytes))); err == nil && p.onDevice {
			_, err = unix.Pwrite(fd, p.bytes, 0)
		}
		if err == nil {
			err = mapFile(fd, p.bytes)
		}
		if err != nil {
			return errors.Join(err, unix.Close(fd))
		}
		p.file = fd
	}
	return mapFile(p.file, at)
}

func mapFile(fd int, at []byte) error {
	_, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&at[0]), uintptr(len(at)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED)
	return err
}

// offer is a CPU mapping that MAP_MEMORY has prepared on a descriptor.
type offer struct {
	object *object // nil once UNMAP_MEMORY or FREE has withdrawn it
	length uint64
	cookie uint64
}

// hostMapping is a part of a window that has been mapped.
type hostMapping struct {
	at    []byte
	pages *pages
	offer *offer // nil for the process's own pages
}

func contains(outer []byte, address, n uint64) bool {
	offset := address - driver.Address(outer)
	return offset < uint64(len(outer)) && n <= uint64(len(outer))-offset
}

func (m *Model) mappingAt(address, n uint64) *hostMapping {
	for _, h := range m.mappings {
		if contains(h.at, address, n) {
			return h
		}
	}
	return nil
}

// user follows a pointer from the process, or returns nil. It is stricter than the driver, which
// would also follow one into a Go stack that has since moved.
func (m *Model) user(address, n uint64) []byte {
	h := m.mappingAt(address, n)
	if h == nil {
		return nil
	}
	return h.at[address-driver.Address(h.at):][:n]
}

// Reserve implements driver.Driver.
func (m *Model) Reserve(hint uintptr, bytes int) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.injected("reserve"); err != nil {
		return nil, err
	}
	window, err := m.system.Reserve(hint, bytes)
	if err == nil {
		m.windows = append(m.windows, window)
	}
	return window, err
}

// Release implements driver.Driver.
func (m *Model) Release(window []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.windows, func(w []byte) bool { return same(w, window) })
	if i < 0 {
		return syscall.EINVAL
	}
	m.windows = slices.Delete(m.windows, i, i+1)
	m.mappings = slices.DeleteFunc(m.mappings, func(h *hostMapping) bool {
		within := contains(window, driver.Address(h.at), 1)
		if within {
			m.swept = append(m.swept, "a host mapping")
			h.pages.release()
		}
		return within
	})
	return errors.Join(m.system.Release(window), m.injected("release"))
}

func same(a, b []byte) bool { return driver.Address(a) == driver.Address(b) && len(a) == len(b) }

// Map implements driver.Driver.
func (m *Model) Map(fd driver.FD, at []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.injected("map"); err != nil {
		return err
	}
	address, n := driver.Address(at), uint64(len(at))
	reserved := slices.ContainsFunc(m.windows, func(w []byte) bool { return contains(w, address, n) })
	taken := slices.ContainsFunc(m.mappings, func(h *hostMapping) bool {
		return contains(h.at, address, 1) || contains(at, driver.Address(h.at), 1)
	})
	if !reserved || taken || n == 0 || (address|n)%pageBytes != 0 {
		return syscall.EINVAL
	}

	h := &hostMapping{at: at}
	var err error
	switch f := m.files[fd]; {
	case fd == driver.Anonymous:
		h.pages, err = newPages(n, nil)
	case f == nil:
		err = syscall.EBADF
	case f.offer == nil || f.offer.object == nil:
		err = syscall.EINVAL
	case f.offer.length != n:
		err = syscall.ENXIO
	default:
		h.offer, h.pages = f.offer, f.offer.object.pages.hold()
	}
	if err != nil {
		return err
	}
	if err := h.pages.share(at); err != nil {
		h.pages.release()
		return err
	}
	m.mappings = append(m.mappings, h)
	return nil
}

// Unmap implements driver.Driver.
func (m *Model) Unmap(at []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.injected("unmap"); err != nil {
		return err
	}
	i := slices.IndexFunc(m.mappings, func(h *hostMapping) bool { return same(h.at, at) })
	if i < 0 {
		return syscall.EINVAL
	}
	m.mappings[i].pages.release()
	m.mappings = slices.Delete(m.mappings, i, i+1)
	return m.system.Unmap(at)
}

// Store implements driver.Driver. A doorbell with an unknown token is ignored, as on a card.
func (m *Model) Store(at *uint32, value uint32) {
	atomic.StoreUint32(at, value)
	m.mu.Lock()
	defer m.mu.Unlock()
	address := uint64(uintptr(unsafe.Pointer(at)))
	h, c := m.mappingAt(address, 4), m.channels[value]
	if h == nil || h.offer == nil || h.offer.object == nil || c == nil {
		return
	}
	if o := h.offer.object; o.kind == kindUsermode && o.card == c.card && address-driver.Address(h.at) == abi.Doorbell {
		c.ring()
	}
}
