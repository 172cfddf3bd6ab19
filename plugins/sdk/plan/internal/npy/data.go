package npy

import (
	"fmt"
	"io"
	"slices"
)

const (
	chunkBytes = 256 << 10
	// A file in Fortran order is transposed a tile at a time, and read a window at a time.
	tileBytes   = 16 << 20
	windowBytes = 8 << 10
)

// Data streams the array's elements, little-endian and in C order, however the file holds them.
func (h Header) Data(r io.ReaderAt) io.Reader { return h.data(r, tileBytes) }

func (h Header) data(r io.ReaderAt, tileBytes int) io.Reader {
	size, _ := Bytes(h.Type, h.Shape)
	section := io.NewSectionReader(r, h.offset, int64(size))
	var data io.Reader = section
	if h.Fortran && len(h.Shape) > 1 && size > 0 {
		data = newTransposer(section, h, tileBytes)
	}
	if !h.BigEndian {
		return data
	}
	return Generate(h.Type, size/uint64(h.Type.Size), func(chunk []byte, _ uint64) error {
		_, err := io.ReadFull(data, chunk)
		for element := range slices.Chunk(chunk, h.Type.Size) {
			slices.Reverse(element)
		}
		return err
	})
}

// Generate streams count elements. fill writes a chunk of whole elements, given the index of its first.
func Generate(t Type, count uint64, fill func(chunk []byte, first uint64) error) io.Reader {
	size := uint64(t.Size)
	buffer, done := make([]byte, min(count*size, chunkBytes)), uint64(0)
	return &chunked{next: func() ([]byte, error) {
		if done == count {
			return nil, io.EOF
		}
		first := done
		done = min(count, done+chunkBytes/size)
		chunk := buffer[:(done-first)*size]
		return chunk, fill(chunk, first)
	}}
}

// Convert streams count integers as another integer type, and fails at the first that does not fit.
func Convert(data io.Reader, from, to Type, count uint64) io.Reader {
	least, greatest := to.Range()
	var source []byte
	return Generate(to, count, func(chunk []byte, first uint64) error {
		n := len(chunk) / to.Size
		source = slices.Grow(source[:0], n*from.Size)[:n*from.Size]
		if _, err := io.ReadFull(data, source); err != nil {
			return err
		}
		for i := range n {
			bits := from.Get(source[i*from.Size:])
			if negative := from.Kind == 'i' && int64(bits) < 0; negative && int64(bits) < least {
				return fmt.Errorf("element %d is %d, which does not fit %s", first+uint64(i), int64(bits), to)
			} else if !negative && bits > greatest {
				return fmt.Errorf("element %d is %d, which does not fit %s", first+uint64(i), bits, to)
			}
			to.Put(chunk[i*to.Size:], bits)
		}
		return nil
	})
}

type chunked struct {
	next func() ([]byte, error)
	rest []byte
	err  error
}

func (c *chunked) Read(p []byte) (int, error) {
	if len(c.rest) == 0 && c.err == nil {
		c.rest, c.err = c.next()
	}
	if c.err != nil {
		return 0, c.err
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

// transposer turns Fortran order into C order. A tile is one index on each axis before
// the split axis, a range on that axis, and all of the axes after it.
type transposer struct {
	file        *io.SectionReader
	shape       []int64
	size        int64 // of an element
	split       int
	slab, slabs int64 // bytes for one index of the split axis, and how many of those a tile holds
	done        int64 // slabs
	tile        []byte
	window      []byte
	windowStart int64
}

func newTransposer(file *io.SectionReader, h Header, tileBytes int) io.Reader {
	t := &transposer{file: file, size: int64(h.Type.Size), window: make([]byte, 0, windowBytes)}
	for _, length := range h.Shape {
		t.shape = append(t.shape, int64(length))
	}
	for t.slab = file.Size() / t.shape[0]; t.slab > int64(tileBytes); t.slab /= t.shape[t.split] {
		t.split++
	}
	t.slabs = min(int64(tileBytes)/t.slab, t.shape[t.split])
	t.tile = make([]byte, t.slabs*t.slab)
	return &chunked{next: t.next}
}

func (t *transposer) next() ([]byte, error) {
	if t.done*t.slab == t.file.Size() {
		return nil, io.EOF
	}
	along := t.shape[t.split]
	slabs := min(t.slabs, along-t.done%along)
	start, stride := reorder(t.done, t.shape[:t.split+1])*t.size, t.size
	for _, length := range t.shape[:t.split] {
		stride *= length
	}
	// Going through the later axes in the file's own order makes every read a forward one.
	later := slices.Clone(t.shape[t.split+1:])
	slices.Reverse(later)
	for column := range t.slab / t.size {
		from, to := start+column*along*stride, reorder(column, later)*t.size
		for range slabs {
			if from < t.windowStart || from >= t.windowStart+int64(len(t.window)) {
				t.window, t.windowStart = t.window[:min(windowBytes, t.file.Size()-from)], from
				if n, err := t.file.ReadAt(t.window, from); n < len(t.window) {
					return nil, fmt.Errorf("read at offset %d: %w", from, err)
				}
			}
			copy(t.tile[to:to+t.size], t.window[from-t.windowStart:])
			from, to = from+stride, to+t.slab
		}
	}
	t.done += slabs
	return t.tile[:slabs*t.slab], nil
}

// reorder gives the place in Fortran order of the element that has the given place in C order.
func reorder(place int64, shape []int64) (other int64) {
	for _, length := range slices.Backward(shape) {
		other, place = other*length+place%length, place/length
	}
	return other
}
