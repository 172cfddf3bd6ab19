package sm

import (
	"encoding/binary"
	"math"
	"math/big"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// mapping is device memory from an address to the end of its mapping.
type mapping struct {
	address uint64
	bytes   []byte
}

func alignedBytes(n int) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(make([]uint64, (n+7)/8)))), n)
}

// space finds the host bytes of one lane's access, or faults.
type space func(w *warp, lane int, address, size uint64) []byte

func (w *warp) global(lane int, address, size uint64) []byte {
	m := &w.mappings[w.pc-1]
	if offset := address - m.address; offset < uint64(len(m.bytes)) && offset+size <= uint64(len(m.bytes)) {
		return m.bytes[offset:]
	}
	*m = mapping{address, w.memory.Span(address)}
	if uint64(len(m.bytes)) < size {
		w.fault(StrayAddress, lane, address, "the %d bytes at %#x are not mapped", size, address)
	}
	return m.bytes
}

func (w *warp) sharedMemory(lane int, address, size uint64) []byte {
	if address = uint64(uint32(address)); address+size > uint64(len(w.shared)) {
		w.fault(OutOfRange, lane, address, "shared address %#x is past the block's %d bytes", address, len(w.shared))
	}
	return w.shared[address:]
}

func (w *warp) stackTop(lane int) uint64 {
	return uint64(binary.LittleEndian.Uint32(w.constant(0, lane, uint64(w.arch.StackPointer), 4)))
}

func (w *warp) localMemory(lane int, address, size uint64) []byte {
	top, each := w.stackTop(lane), uint64(w.LocalBytes)
	if address %= windowBytes; address+size > top || address+each < top {
		w.fault(OutOfRange, lane, address, "local address %#x is outside the thread's %d bytes of stack, which end at %#x", address, each, top)
	}
	if w.local == nil {
		w.local = make([]byte, each*volume(w.Block))
	}
	return w.local[uint64(w.first+lane+1)*each+address-top:]
}

func within(window, address uint64) bool { return window != 0 && address-window < windowBytes }

func (w *warp) generic(lane int, address, size uint64) []byte {
	switch {
	case within(w.SharedWindow, address):
		return w.sharedMemory(lane, address-w.SharedWindow, size)
	case within(w.LocalWindow, address):
		return w.localMemory(lane, address-w.LocalWindow, size)
	}
	return w.global(lane, address, size)
}

func (w *warp) constant(bank, lane int, address, size uint64) []byte {
	var bytes []byte
	if bank < BankCount {
		bytes = w.banks[bank]
	}
	if address = uint64(uint32(address)); address+size > uint64(len(bytes)) {
		w.fault(OutOfRange, lane, address, "offset %#x is past the %d bytes of constant bank %d", address, len(bytes), bank)
	}
	return bytes[address:]
}

// access is the memory operand of an instruction.
type access struct {
	space                    space
	low, high, uniform, step int // rows of the address, and the shift of its base
	offset, size             uint64
	private                  bool // each lane may have its own bytes at an address
}

func (c *compiler) access() *access {
	m := c.Operand('m')
	a := &access{low: c.rowOf(m.Base, 0, zeroRow), high: c.rowOf(m.Base, 1, zeroRow), uniform: c.rowOf(m.Uniform, 0, zeroRow),
		step: [4]int{0, 2, 3, 4}[m.Scale], offset: uint64(m.Value), size: 4 * uint64(max(c.Operand('d').Width, c.Operand('b').Width))}
	if size := c.Option("size"); strings.HasSuffix(size, "16") {
		a.size = 2
	} else if size == "U8" || size == "S8" {
		a.size = 1
	}
	switch c.operation() {
	case "LDC", "LDCU":
		a.space = func(w *warp, lane int, address, size uint64) []byte { return w.constant(m.Number, lane, address, size) }
	case "LDS", "STS", "ATOMS":
		a.space = (*warp).sharedMemory
	case "LDL", "STL":
		a.space, a.private = (*warp).localMemory, true
	case "LD", "ST", "ATOM":
		a.space, a.private = (*warp).generic, true
	default:
		a.space = (*warp).global
	}
	return a
}

// locate finds each lane's bytes before any register changes, since a load may overwrite its own address.
func (a *access) locate(w *warp, mask uint32, places *[lanes]unsafe.Pointer) {
	base, offset := wideRow{&w.rows[a.low], &w.rows[a.high]}, a.offset+uint64(w.rows[a.uniform][0])
	// Lanes mostly fall in the region that the first one found.
	var start, room uint64
	var region unsafe.Pointer
	for ; mask != 0; mask &= mask - 1 {
		l := lowest(mask)
		address := base.at(l)<<(a.step&63) + offset
		if address&(a.size-1) != 0 {
			w.fault(MisalignedAddress, l, address, "%#x is no multiple of the %d bytes accessed", address, a.size)
		}
		if address-start >= room {
			bytes := a.space(w, l, address, a.size)
			start, room, region = address, uint64(len(bytes))-a.size+1, unsafe.Pointer(&bytes[0])
			if a.private {
				room = 0
			}
		}
		places[l] = unsafe.Add(region, address-start)
	}
}

// Host and device are both little-endian, so accesses are plain moves.
func loadMemory(c *compiler) action {
	a, signed := c.access(), c.Has("S8") || c.Has("S16")
	rows := make([]int, (a.size+3)/4)
	for n := range rows {
		rows[n] = c.destination(n)
	}
	sign := when(signed, 1<<(8*a.size-1))
	return func(w *warp, mask uint32) {
		a.locate(w, mask, &w.places)
		for n, d := range rows {
			out := &w.rows[d]
			for m := mask; m != 0; m &= m - 1 {
				switch l := lowest(m); a.size {
				case 1:
					out[l] = uint32(*(*uint8)(w.places[l])) ^ sign - sign
				case 2:
					out[l] = uint32(*(*uint16)(w.places[l])) ^ sign - sign
				default:
					out[l] = *(*uint32)(unsafe.Add(w.places[l], 4*n))
				}
			}
		}
	}
}

func storeMemory(c *compiler) action {
	a := c.access()
	words := make([]source, (a.size+3)/4)
	for n := range words {
		words[n] = c.word('b', n)
	}
	global := c.operation() == "STG" || c.operation() == "ST"
	return func(w *warp, mask uint32) {
		a.locate(w, mask, &w.places)
		flip := when(global, w.Flip)
		for n, word := range words {
			values := word(w)
			for m := mask; m != 0; m &= m - 1 {
				switch l := lowest(m); a.size {
				case 1:
					*(*uint8)(w.places[l]) = uint8(values[l])
				case 2:
					*(*uint16)(w.places[l]) = uint16(values[l])
				default:
					*(*uint32)(unsafe.Add(w.places[l], 4*n)) = values[l] ^ flip
				}
			}
		}
	}
}

// querySpace tells whether a generic address is in global, local or shared memory.
func querySpace(c *compiler) action {
	if c.destination(0) != sinkRow {
		return nil
	}
	a, u, local, shared := c.access(), c.predicateResult('u'), c.Has("L"), c.Has("S")
	return func(w *warp, mask uint32) {
		var matches uint32
		for l := range lanes {
			address := wideRow{&w.rows[a.low], &w.rows[a.high]}.at(l) + a.offset
			matches |= when(within(w.LocalWindow, address) == local && within(w.SharedWindow, address) == shared, 1<<l)
		}
		u.write(w, mask, matches)
	}
}

func fence(*compiler) action { return func(w *warp, _ uint32) { w.fence.Add(1) } }

// combiner gives the integer operation of an atomic, a reduction or a predicate.
func combiner(name string, signed32, signed64 bool) func(old, v uint64) uint64 {
	flip := uint64(when(signed32, signBit)) | uint64(when(signed64, signBit))<<32
	switch name {
	case "ADD", "SUM":
		return func(old, v uint64) uint64 { return old + v }
	case "MIN":
		return func(old, v uint64) uint64 { return min(old^flip, v^flip) ^ flip }
	case "MAX":
		return func(old, v uint64) uint64 { return max(old^flip, v^flip) ^ flip }
	case "INC":
		return func(old, v uint64) uint64 { return uint64(when(old < v, uint32(old+1))) }
	case "DEC":
		return func(old, v uint64) uint64 { return min(old-1, v) }
	case "AND":
		return func(old, v uint64) uint64 { return old & v }
	case "OR":
		return func(old, v uint64) uint64 { return old | v }
	case "XOR":
		return func(old, v uint64) uint64 { return old ^ v }
	}
	return func(_, v uint64) uint64 { return v }
}

func atomicUpdate(c *compiler) action {
	a, b, replacement, low, high := c.access(), c.wide('b'), c.wide('c'), c.destination(0), c.destination(1)
	combine, u := combiner(c.Option("op"), c.Has("S32"), c.Has("S64")), c.predicateResult('u')
	swaps, reportsSuccess := c.Operand('c').Kind != sass.None, c.Has("CAST.SPIN")
	switch {
	case u.index != sinkPredicate && !reportsSuccess && c.Name() != "ATOM", c.Has("F16x2.RN") && !c.Has("ADD"):
		return nil
	case c.Has("F16x2.RN"):
		combine = func(old, v uint64) uint64 {
			sum := func(shift int) uint32 { return narrow16(widen16(uint32(old>>shift)) + widen16(uint32(v>>shift))) }
			return uint64(sum(16)<<16 | sum(0))
		}
	case c.Has("POPC.INC.32"):
		combine = func(old, _ uint64) uint64 { return old + 1 }
	case c.Has("F32.FTZ.RN"):
		combine = func(old, v uint64) uint64 {
			return uint64(flush(narrow(widen(flush(uint32(old)))+widen(flush(uint32(v))), big.ToNearestEven)))
		}
	case c.Has("F64.RN"):
		combine = func(old, v uint64) uint64 {
			return math.Float64bits(math.Float64frombits(old) + math.Float64frombits(v))
		}
	}
	return func(w *warp, mask uint32) {
		a.locate(w, mask, &w.places)
		values, replacements := b.read(w), replacement.read(w)
		u.write(w, mask, allLanes) // a card declines some generic atomics outside global memory, and ptxas then loops
		for ; mask != 0; mask &= mask - 1 {
			l := lowest(mask)
			old := update(w.places[l], a.size, func(old uint64) uint64 {
				if !swaps {
					return combine(old, values.at(l))
				} else if old == values.at(l) {
					return replacements.at(l)
				}
				return old
			})
			if reportsSuccess {
				old = uint64(when(old == values.at(l), 1))
				u.write(w, 1<<l, -uint32(old))
			}
			w.rows[low][l], w.rows[high][l] = uint32(old), uint32(old>>32)
		}
	}
}

func update(place unsafe.Pointer, size uint64, next func(old uint64) uint64) uint64 {
	for size == 8 {
		if old := atomic.LoadUint64((*uint64)(place)); atomic.CompareAndSwapUint64((*uint64)(place), old, next(old)) {
			return old
		}
	}
	for {
		if old := atomic.LoadUint32((*uint32)(place)); atomic.CompareAndSwapUint32((*uint32)(place), old, uint32(next(uint64(old)))) {
			return uint64(old)
		}
	}
}
