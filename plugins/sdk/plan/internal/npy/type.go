package npy

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/x448/float16"
)

// Type is an element type: NumPy's kind letter (b, i, u or f) and a size in bytes.
type Type struct {
	Kind byte
	Size int
}

var types = []Type{
	{'f', 4}, {'f', 2}, {'f', 8}, {'i', 1}, {'i', 2}, {'i', 4}, {'i', 8}, {'u', 1}, {'u', 2}, {'u', 4}, {'u', 8}, {'b', 1},
}

// TypeNamed finds a type by NumPy's name for it, such as "float32".
func TypeNamed(name string) (Type, error) {
	names := make([]string, len(types))
	for i, t := range types {
		if names[i] = t.String(); names[i] == name {
			return t, nil
		}
	}
	return Type{}, fmt.Errorf("unknown dtype %q; use one of %s", name, strings.Join(names, ", "))
}

func (t Type) String() string {
	if t.Kind == 'b' {
		return "bool"
	}
	return map[byte]string{'f': "float", 'i': "int", 'u': "uint"}[t.Kind] + strconv.Itoa(8*t.Size)
}

// Integer reports whether the type is a signed or unsigned integer.
func (t Type) Integer() bool { return t.Kind == 'i' || t.Kind == 'u' }

// Range is the least and the greatest value of a type that is not a float.
func (t Type) Range() (least int64, greatest uint64) {
	switch t.Kind {
	case 'b':
		return 0, 1
	case 'i':
		return -1 << (8*t.Size - 1), 1<<(8*t.Size-1) - 1
	}
	return 0, math.MaxUint64 >> (64 - 8*t.Size)
}

// Get reads a little-endian element's bits, extending the sign of a signed integer.
func (t Type) Get(element []byte) uint64 {
	var word [8]byte
	copy(word[:], element[:t.Size])
	bits := binary.LittleEndian.Uint64(word[:])
	if shift := 64 - 8*t.Size; t.Kind == 'i' {
		return uint64(int64(bits<<shift) >> shift)
	}
	return bits
}

// Put writes the low bits of a word as a little-endian element.
func (t Type) Put(element []byte, bits uint64) {
	switch t.Size {
	case 1:
		element[0] = byte(bits)
	case 2:
		binary.LittleEndian.PutUint16(element, uint16(bits))
	case 4:
		binary.LittleEndian.PutUint32(element, uint32(bits))
	default:
		binary.LittleEndian.PutUint64(element, bits)
	}
}

// FloatBits rounds a number to a float type. A float16 is rounded by way of float32.
func (t Type) FloatBits(x float64) uint64 {
	switch t.Size {
	case 2:
		return uint64(float16.Fromfloat32(float32(x)).Bits())
	case 4:
		return uint64(math.Float32bits(float32(x)))
	}
	return math.Float64bits(x)
}
