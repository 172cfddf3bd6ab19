package npy

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sched/sched/plugins/internal/testkit"
)

func decode(file []byte) (Header, []byte, error) {
	h, err := ReadHeader(bytes.NewReader(file), int64(len(file)))
	if err != nil {
		return h, nil, err
	}
	data, err := io.ReadAll(h.Data(bytes.NewReader(file)))
	return h, data, err
}

func withHeader(text string, dataBytes int) []byte {
	file := binary.LittleEndian.AppendUint16([]byte(magic+"\x01\x00"), uint16(len(text)))
	return append(append(file, text...), make([]byte, dataBytes)...)
}

func TestFilesAsNumPyWritesThem(t *testing.T) {
	folder := t.TempDir()
	testkit.NumPy(t, folder, `
import itertools
rng = np.random.default_rng(1)
dtypes, shapes = "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 b1".split(), [(), (5,), (3, 7), (2, 1, 3, 4)]
for i, (dtype, shape, order, end) in enumerate(itertools.product(dtypes, shapes, "CF", "<>")):
    a = rng.integers(0, 2 if dtype == "b1" else 120, size=shape).astype("<" + dtype)
    with open(f"{i}.in", "wb") as f:
        np.lib.format.write_array(f, np.asarray(a, dtype=end + dtype, order=order), version=(1 + i % 3, 0))
    np.save(f"{i}.npy", a)
`)
	inputs, _ := filepath.Glob(filepath.Join(folder, "*.in"))
	if len(inputs) != 192 {
		t.Fatalf("NumPy wrote %d files", len(inputs))
	}
	for _, input := range inputs {
		file, _ := os.ReadFile(input)
		want, _ := os.ReadFile(strings.TrimSuffix(input, ".in") + ".npy")
		h, data, err := decode(file)
		var got bytes.Buffer
		if err == nil {
			err = WriteHeader(&got, h.Type, h.Shape)
		}
		if got.Write(data); err != nil || !bytes.Equal(got.Bytes(), want) {
			t.Errorf("%q: %v\n got %q\nwant %q", file, err, got.Bytes(), want)
		}
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	array := func(descr, shape string, dataBytes int) []byte {
		return withHeader("{'descr': "+descr+", 'fortran_order': False, 'shape': "+shape+", }\n", dataBytes)
	}
	for want, file := range map[string][]byte{
		"after 0 bytes":          nil,
		"after 20 bytes":         array("'<f4'", "(3,)", 12)[:20],
		"12 bytes, but only 11":  array("'<f4'", "(3,)", 11),
		"one array per file":     array("'<f4'", "(3,)", 13),
		"not a .npy file":        []byte("1,2,3\n4,5,6\n"),
		"numpy.savez":            []byte("PK\x03\x04"),
		"git lfs pull":           []byte("version https://git-lfs.github.com/spec/v1\n"),
		"version 4.0":            []byte(magic + "\x04\x00\x00\x00\x00\x00"),
		"claims 4294967295":      []byte(magic + "\x02\x00\xff\xff\xff\xff"),
		"pickled Python objects": array("'|O'", "(3,)", 0),
		"complex numbers":        array("'<c8'", "(3,)", 24),
		"structured":             array("[('a', '<f4')]", "(3,)", 12),
		`"<f16"`:                 array("'<f16'", "(1,)", 16),
		"is damaged":             array("'<f4'", "(-3,)", 12),
		"too large":              array("'<f4'", "(4294967296, 4294967296)", 0),
	} {
		if _, _, err := decode(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFortranOrderWithAnyTile(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := Header{Type: Type{'u', 4}, Fortran: true, Shape: rapid.SliceOfN(rapid.Uint64Range(1, 9), 2, 5).Draw(t, "shape")}
		size, _ := Bytes(h.Type, h.Shape)
		// Each element holds its own place in C order.
		var file []byte
		for index := make([]uint64, len(h.Shape)); uint64(len(file)) < size; {
			var place uint64
			for axis, i := range index {
				place = place*h.Shape[axis] + i
			}
			file = binary.LittleEndian.AppendUint32(file, uint32(place))
			for axis := range index {
				if index[axis] = (index[axis] + 1) % h.Shape[axis]; index[axis] != 0 {
					break
				}
			}
		}
		data, err := io.ReadAll(h.data(bytes.NewReader(file), rapid.IntRange(4, 4000).Draw(t, "tile")))
		if err != nil || len(data) != len(file) {
			t.Fatalf("%d of %d bytes: %v", len(data), len(file), err)
		}
		for place := range len(data) / 4 {
			if got := binary.LittleEndian.Uint32(data[4*place:]); int(got) != place {
				t.Fatalf("element %d arrived at place %d", got, place)
			}
		}
	})
}

func TestConvertIsExactOrFails(t *testing.T) {
	for _, c := range []struct {
		value    int64
		from, to Type
		fits     bool
	}{
		{-1, Type{'i', 8}, Type{'i', 4}, true}, {-1, Type{'i', 1}, Type{'u', 4}, false},
		{1<<31 - 1, Type{'i', 8}, Type{'i', 4}, true}, {1 << 31, Type{'i', 8}, Type{'i', 4}, false},
		{-1 << 31, Type{'i', 8}, Type{'i', 4}, true}, {-1<<31 - 1, Type{'i', 8}, Type{'i', 4}, false},
		{1<<32 + 5, Type{'u', 8}, Type{'u', 4}, false}, {-1, Type{'u', 8}, Type{'i', 8}, false}, {-5, Type{'i', 2}, Type{'i', 8}, true},
	} {
		source := make([]byte, c.from.Size)
		c.from.Put(source, uint64(c.value))
		got, err := io.ReadAll(Convert(bytes.NewReader(source), c.from, c.to, 1))
		if (err == nil) != c.fits || c.fits && int64(c.to.Get(got)) != c.value {
			t.Errorf("%d from %s to %s: %v, %v", c.value, c.from, c.to, got, err)
		}
	}
}

// Whatever is accepted yields exactly the bytes that its header promises, and survives being written again.
func FuzzRead(f *testing.F) {
	f.Add(withHeader("{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }\n", 12))
	f.Add(withHeader("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3, 2), }\n", 24))
	f.Add(withHeader(`{"shape": (0L, 7L), "fortran_order": True, "descr": "|b1"}`, 0))
	f.Fuzz(func(t *testing.T, file []byte) {
		h, data, err := decode(file)
		if err != nil {
			return
		}
		var again bytes.Buffer
		if err := WriteHeader(&again, h.Type, h.Shape); err != nil {
			t.Fatal(err)
		}
		_, same, err := decode(append(again.Bytes(), data...))
		if err != nil || !bytes.Equal(same, data) {
			t.Fatalf("%+v does not survive: %v", h, err)
		}
	})
}

// BenchmarkRead streams Coppelius's logits in each layout. C order, a plain copy, is the baseline.
func BenchmarkRead(b *testing.B) {
	file := bytes.NewReader(make([]byte, 1024*12288*4))
	for _, layout := range []string{"c-order", "big-endian", "fortran"} {
		h := Header{Type: Type{'f', 4}, Shape: []uint64{1024, 12288}, BigEndian: layout == "big-endian", Fortran: layout == "fortran"}
		b.Run(layout, func(b *testing.B) {
			b.SetBytes(file.Size())
			b.ReportAllocs()
			for b.Loop() {
				if _, err := io.Copy(io.Discard, h.Data(file)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
