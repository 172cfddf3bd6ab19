package sass

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
)

// word is an instruction's 128 bits, low half first.
type word [2]uint64

func readWord(code []byte) word {
	return word{binary.LittleEndian.Uint64(code), binary.LittleEndian.Uint64(code[8:])}
}

func (w word) appendTo(code []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(code, w[0]), w[1])
}

// field lists the bits that hold a value, least significant first. An empty
// field reads as zero and holds nothing else.
type field []uint8

func span(low, width int) field {
	f := make(field, width)
	for i := range f {
		f[i] = uint8(low + i)
	}
	return f
}

// parseField reads the table's notation, such as "75-76+72".
func parseField(text string) field {
	var f field
	for part := range strings.SplitSeq(text, "+") {
		low, high, isRange := strings.Cut(part, "-")
		if !isRange {
			high = low
		}
		f = append(f, span(tableNumber(low), tableNumber(high)-tableNumber(low)+1)...)
	}
	return f
}

func tableNumber(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		panic("sass: instruction table: " + err.Error())
	}
	return n
}

var (
	opcodeField = span(0, 12)
	stallField  = span(105, 4)
	yieldField  = span(109, 1)
	writeField  = span(110, 3)
	readField   = span(113, 3)
	waitField   = span(116, 6)
	reuseField  = span(122, 4)
)

func (f field) ones() uint64 { return 1<<len(f) - 1 }

func (f field) get(w word) (v uint64) {
	for i, bit := range f {
		v |= w[bit/64] >> (bit % 64) & 1 << i
	}
	return v
}

func (f field) getSigned(w word) int64 { return int64(f.get(w)) << (64 - len(f)) >> (64 - len(f)) }

func (f field) set(w *word, v uint64) {
	for i, bit := range f {
		w[bit/64] = w[bit/64]&^(1<<(bit%64)) | v>>i&1<<(bit%64)
	}
}

// writer fills in a word and keeps the first value that did not fit.
type writer struct {
	word word
	err  error
}

func (w *writer) failf(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

func (w *writer) put(name string, f field, v int64) {
	if len(f) < 64 && (v < 0 || uint64(v) > f.ones()) {
		w.failf("%s is %d, but its %d bits hold 0 to %d", name, v, len(f), f.ones())
	}
	f.set(&w.word, uint64(v))
}

// putSigned stores a byte count in units of 1<<shift.
func (w *writer) putSigned(name string, f field, v int64, shift int) {
	if limit := int64(1) << (len(f) - 1 + shift); v < -limit || v >= limit {
		w.failf("%s is %#x, but its field holds %#x to %#x", name, v, -limit, limit-1)
	}
	if v&(1<<shift-1) != 0 {
		w.failf("%s is %#x, which is no multiple of %d", name, v, 1<<shift)
	}
	f.set(&w.word, uint64(v>>shift))
}

func (w *writer) putFlag(name string, f field, on bool) {
	if on && len(f) == 0 {
		w.failf("%s is not possible here", name)
	} else if on {
		f.set(&w.word, 1)
	}
}
