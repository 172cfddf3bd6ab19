// Package npy reads and writes NumPy's .npy files as streams.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	magic          = "\x93NUMPY"
	maxHeaderBytes = 1 << 16
	// MaxAxes is NumPy's own limit.
	MaxAxes = 64
	// MaxBytes is the size of the largest array, far above any card's memory.
	MaxBytes = 1 << 48
)

// Header describes the array in a file.
type Header struct {
	Type      Type
	Shape     []uint64
	BigEndian bool
	Fortran   bool
	offset    int64
}

// Bytes is the size of an array, or an error if that is past MaxBytes.
func Bytes(t Type, shape []uint64) (uint64, error) {
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	size := uint64(t.Size)
	for _, length := range shape {
		if length > MaxBytes/size {
			return 0, fmt.Errorf("%s of shape %d is too large: the limit is 256 TiB", t, shape)
		}
		size *= length
	}
	return size, nil
}

// ReadHeader reads the header of a file of the given size, and checks that the data is all there.
func ReadHeader(r io.ReaderAt, size int64) (Header, error) {
	text, offset, err := readText(io.NewSectionReader(r, 0, size), size)
	if err != nil {
		return Header{}, err
	}
	h, err := parseText(text)
	if err != nil {
		return Header{}, err
	}
	h.offset = offset
	want, err := Bytes(h.Type, h.Shape)
	switch has := uint64(size - offset); {
	case err != nil:
		return Header{}, err
	case has < want:
		return Header{}, fmt.Errorf("truncated: %s of shape %d takes %d bytes, but only %d follow the header; save or copy the file again",
			h.Type, h.Shape, want, has)
	case has > want:
		return Header{}, fmt.Errorf("%d bytes follow the array (%s of shape %d); save one array per file", has-want, h.Type, h.Shape)
	}
	return h, nil
}

func readText(r io.Reader, size int64) (text string, end int64, err error) {
	truncated := fmt.Errorf("truncated: the file ends inside its header, after %d bytes; save or copy it again", size)
	start := make([]byte, min(size, 12))
	if _, err := io.ReadFull(r, start); err != nil {
		return "", 0, err
	}
	switch {
	case bytes.HasPrefix(start, []byte("PK")):
		return "", 0, errors.New("a zip archive, as numpy.savez and torch.save write, and no .npy file; save each array with numpy.save")
	case bytes.HasPrefix(start, []byte("version http")):
		return "", 0, errors.New("a Git LFS pointer, and no .npy file; run git lfs pull")
	case !strings.HasPrefix(magic, string(start[:min(len(start), len(magic))])):
		return "", 0, errors.New("not a .npy file; write it with numpy.save")
	case len(start) < 12:
		return "", 0, truncated
	}
	begin, length := int64(12), int64(binary.LittleEndian.Uint32(start[8:]))
	switch major, minor := start[6], start[7]; {
	case major < 1 || major > 3 || minor != 0:
		return "", 0, fmt.Errorf(".npy format version %d.%d is not supported; versions 1.0 to 3.0 are", major, minor)
	case major == 1:
		begin, length = 10, length&0xFFFF
	}
	if length > maxHeaderBytes {
		return "", 0, fmt.Errorf("the header claims %d bytes; the limit is %d", length, maxHeaderBytes)
	}
	if begin+length > size {
		return "", 0, truncated
	}
	header := make([]byte, length)
	_, err = io.ReadFull(io.MultiReader(bytes.NewReader(start[begin:]), r), header)
	return string(header), begin + length, err
}

// The header is a Python dictionary with three keys, in any order.
var (
	descrEntry = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([^'"]*)['"]|\[)`)
	orderEntry = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	shapeEntry = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^()]*)\)`)
	descrParts = regexp.MustCompile(`^([<>|=]?)([biuf])([1248])$`)
)

func parseText(text string) (Header, error) {
	descr, order, shape := descrEntry.FindStringSubmatch(text), orderEntry.FindStringSubmatch(text), shapeEntry.FindStringSubmatch(text)
	damaged := fmt.Errorf("the header %.100q is damaged; save the file again", strings.TrimSpace(text))
	if descr == nil || order == nil || shape == nil {
		return Header{}, damaged
	}
	h := Header{Fortran: order[1] == "True"}
	if parts := descrParts.FindStringSubmatch(descr[1]); parts != nil {
		h.BigEndian, h.Type = parts[1] == ">", Type{parts[2][0], int(parts[3][0] - '0')}
	}
	if !slices.Contains(types, h.Type) {
		return Header{}, fmt.Errorf("it holds %s; save an array of floats, integers or booleans", describe(descr[1]))
	}
	for field := range strings.FieldsFuncSeq(shape[1], func(r rune) bool { return r == ',' || r == ' ' }) {
		// Python 2 wrote long integers with an L.
		length, err := strconv.ParseUint(strings.TrimSuffix(field, "L"), 10, 64)
		if err != nil || len(h.Shape) == MaxAxes {
			return Header{}, damaged
		}
		h.Shape = append(h.Shape, length)
	}
	return h, nil
}

func describe(descr string) string {
	kind := strings.TrimLeft(descr, "<>|=")
	if kind == "" {
		return "records (a structured dtype)"
	}
	names := map[byte]string{'O': "pickled Python objects", 'U': "text", 'S': "text", 'c': "complex numbers", 'M': "dates", 'm': "durations", 'V': "raw bytes"}
	if name, ok := names[kind[0]]; ok {
		return fmt.Sprintf("%s (dtype %.20q)", name, descr)
	}
	return fmt.Sprintf("the dtype %.20q", descr)
}

// WriteHeader starts a file as numpy.save does. Little-endian data in C order must follow.
func WriteHeader(w io.Writer, t Type, shape []uint64) error {
	lengths := make([]string, len(shape))
	for i, length := range shape {
		lengths[i] = strconv.FormatUint(length, 10)
	}
	tuple, order := strings.Join(lengths, ", "), '<'
	if len(shape) == 1 {
		tuple += ","
	}
	if t.Size == 1 {
		order = '|'
	}
	text := fmt.Sprintf("{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%s), }", order, t.Kind, t.Size, tuple)
	start := []byte(magic + "\x01\x00")
	text += strings.Repeat(" ", 63-(len(start)+2+len(text))%64) + "\n"
	_, err := w.Write(append(binary.LittleEndian.AppendUint16(start, uint16(len(text))), text...))
	return err
}
