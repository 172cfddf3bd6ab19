package fatbin

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/sched/sched/plugins/nvidia/internal/cubin"
)

const (
	containerMagic       = "\x50\xed\x55\xba"
	containerHeaderBytes = 16
	containerAlignment   = 8
	entryHeaderBytes     = 64 // what we read of it; older ones may be shorter, down to 48

	// Flags of an entry.
	lz4Block     = 0x2000
	zstdFrame    = 0x8000
	specificOnly = 0x100000
	familyOnly   = 0x200000

	// PyTorch's library has some 5,000 entries, for 16 targets.
	maxHeaders = 1 << 20
	maxTargets = 256
	maxUnits   = 4096
	maxSM      = 999

	// A payload is read only to learn whether it has kernels. Past these sizes it is taken to have some.
	maxPayloadBytes = 16 << 20
	payloadBudget   = 256 << 20
)

// entry is one image in a container.
type entry struct {
	Target
	payload  *io.SectionReader
	flags    uint64
	unpacked uint64 // its size
}

// walker goes through containers, each of which holds one unit.
type walker struct {
	*Binary
	headers int
	budget  uint64
}

func newWalker(b *Binary) *walker { return &walker{Binary: b, budget: payloadBudget} }

func damaged(format string, args ...any) error {
	return fmt.Errorf("the fatbin is truncated or damaged: "+format, args...)
}

// units lists the distinct units with kernels. A linker's stub has none, and so says nothing of where the file runs.
func (w *walker) units(section *io.SectionReader) (units []Unit, err error) {
	listed := map[string]bool{}
	for at := int64(0); at < section.Size(); {
		var header [containerHeaderBytes]byte
		n, err := w.readHeader(section, header[:], at)
		if err != nil {
			return nil, err
		} else if binary.LittleEndian.Uint64(header[:]) == 0 {
			at += containerAlignment
			continue
		}
		start, size := at+int64(binary.LittleEndian.Uint16(header[6:])), binary.LittleEndian.Uint64(header[8:])
		switch {
		case n < len(header) || !bytes.HasPrefix(header[:], []byte(containerMagic)) || start < at+containerHeaderBytes:
			return nil, damaged("no container starts at offset %d", at)
		case start > section.Size() || size > uint64(section.Size()-start):
			return nil, damaged("the container at offset %d claims %d bytes, but %d are left", at, size, max(section.Size()-start, 0))
		}
		unit, sample, err := w.container(io.NewSectionReader(section, start, int64(size)))
		if key := fmt.Sprintf("%#v", unit); err == nil && len(unit) > 0 && !listed[key] {
			if listed[key], err = w.hasKernels(sample); listed[key] {
				units = append(units, unit)
			}
		}
		if err != nil {
			return nil, damaged("the container at offset %d: %w", at, err)
		} else if len(listed) > maxUnits {
			return nil, fmt.Errorf("the fatbin has more than %d different sets of targets", maxUnits)
		}
		at = (start + int64(size) + containerAlignment - 1) &^ (containerAlignment - 1)
	}
	return units, nil
}

// readHeader leaves zeros where the data ends.
func (w *walker) readHeader(r io.ReaderAt, header []byte, at int64) (int, error) {
	if w.headers++; w.headers > maxHeaders {
		return 0, fmt.Errorf("it has more than %d headers", maxHeaders)
	}
	n, err := r.ReadAt(header, at)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

// container gives a container's targets, and the entry that is the cheapest to learn about its kernels from.
func (w *walker) container(r *io.SectionReader) (unit Unit, sample entry, err error) {
	for at := int64(0); at < r.Size(); {
		var e entry
		if e, at, err = w.entry(r, at); err != nil {
			return nil, sample, err
		}
		if w.count(e.Target); len(w.Images) > maxTargets {
			return nil, sample, fmt.Errorf("it has more than %d targets", maxTargets)
		}
		if len(unit) == 0 || e.Kind > sample.Kind || e.Kind == sample.Kind && e.unpacked < sample.unpacked {
			sample = e
		}
		if !slices.Contains(unit, e.Target) {
			unit = append(unit, e.Target)
		}
	}
	slices.SortFunc(unit, Target.Compare)
	return unit, sample, nil
}

func (w *walker) entry(r *io.SectionReader, at int64) (e entry, next int64, err error) {
	var h [entryHeaderBytes]byte
	if _, err := w.readHeader(r, h[:], at); err != nil {
		return e, 0, err
	}
	le, left := binary.LittleEndian, uint64(r.Size()-at)
	headerBytes, padded := uint64(le.Uint32(h[4:])), le.Uint64(h[8:])
	if headerBytes < 48 || headerBytes > left || padded > left-headerBytes {
		return e, 0, fmt.Errorf("an entry claims %d and %d bytes, but %d are left", headerBytes, padded, left)
	}
	e = entry{Target: Target{Kind: IR, SM: int(min(le.Uint32(h[28:]), maxSM+1))}, flags: le.Uint64(h[40:]), unpacked: padded}
	switch le.Uint16(h[:]) {
	case 1:
		e.Kind, e.Version = PTX, 10*int(le.Uint16(h[26:]))+int(le.Uint16(h[24:]))
	case 2:
		e.Kind = SASS
	}
	if e.flags&specificOnly != 0 {
		e.Suffix = "a"
	} else if e.flags&familyOnly != 0 {
		e.Suffix = "f"
	}
	stored := padded
	if e.flags&(lz4Block|zstdFrame) != 0 {
		stored, e.unpacked = uint64(le.Uint32(h[16:])), le.Uint64(h[56:])
	}
	if stored > padded || e.SM > maxSM || e.SM < 10 && e.Kind != IR {
		return e, 0, fmt.Errorf("an entry claims to be for sm_%d, and to hold %d bytes in %d", le.Uint32(h[28:]), stored, padded)
	}
	e.payload = io.NewSectionReader(r, at+int64(headerBytes), int64(stored))
	return e, at + int64(headerBytes+padded), nil
}

// hasKernels also notes the toolkit that built the entry.
func (w *walker) hasKernels(e entry) (bool, error) {
	cost := max(e.unpacked, uint64(e.payload.Size()))
	if e.Kind == IR || cost > min(maxPayloadBytes, w.budget) {
		return true, nil
	}
	w.budget -= min(max(cost, 4096), w.budget)
	data, err := e.read()
	if err != nil {
		return false, fmt.Errorf("its image for %s does not unpack: %w", e.Target, err)
	} else if e.Kind == PTX {
		return bytes.Contains(data, []byte(".entry")), nil
	}
	id, err := cubin.Identify(data)
	if errors.Is(err, cubin.ErrUnknownABI) {
		return true, nil
	}
	w.Toolkit = max(w.Toolkit, id.Toolkit)
	return id.HasKernels, err
}

func (e entry) read() ([]byte, error) {
	stored := make([]byte, e.payload.Size())
	if _, err := io.ReadFull(e.payload, stored); err != nil {
		return nil, err
	}
	switch {
	case e.flags&zstdFrame != 0:
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		return decoder.DecodeAll(stored, make([]byte, 0, e.unpacked))
	case e.flags&lz4Block != 0:
		data := make([]byte, e.unpacked)
		n, err := lz4.UncompressBlock(stored, data)
		return data[:n], err
	}
	return stored, nil
}
