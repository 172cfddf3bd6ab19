package fatbin

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/sched/sched/plugins/internal/testkit"
)

// cubinOf is the least cubin of CUDA 12 for an SM number, with one kernel or none.
func cubinOf(sm int, kernel bool) []byte {
	symbol := elf.Sym64{Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC)}
	if kernel {
		symbol.Other = 0x10
	}
	header := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1, 0x33, 7}, Machine: uint16(elf.EM_CUDA), Version: 124, Flags: uint32(sm),
		Shoff: 64 + 8 + 24, Shentsize: 64, Shnum: 2,
	}
	return testkit.Pack(header, uint64(0), symbol,
		elf.Section64{Type: uint32(elf.SHT_STRTAB), Off: 64, Size: 8}, elf.Section64{Type: uint32(elf.SHT_SYMTAB), Off: 72, Size: 24})
}

func ptxOf(sm int) []byte {
	return fmt.Appendf(nil, "// made for a test\n.version 8.4\n.target sm_%d\n.visible .entry k() {%s}\n", sm, strings.Repeat(" ", 200))
}

// image is an entry whose payload is packed as its flags say.
func image(kind uint16, sm int, flags uint64, payload []byte) []byte {
	stored, packedBytes, unpackedBytes := payload, 0, 0
	if flags&zstdFrame != 0 {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
		stored = encoder.EncodeAll(payload, nil)
	} else if flags&lz4Block != 0 {
		stored = make([]byte, lz4.CompressBlockBound(len(payload)))
		n, _ := lz4.CompressBlock(payload, stored, nil)
		stored = stored[:n]
	}
	if flags&(zstdFrame|lz4Block) != 0 {
		packedBytes, unpackedBytes = len(stored), len(payload)
	}
	stored = slices.Concat(stored, make([]byte, -len(stored)&7))
	return testkit.Pack(kind, uint16(0x101), uint32(64), uint64(len(stored)), uint64(packedBytes), uint16(4), uint16(8), uint32(sm),
		uint64(0), flags, uint64(0), uint64(unpackedBytes), stored)
}

func sass(sm int, flags uint64) []byte { return image(2, sm, flags, cubinOf(sm, true)) }
func ptx(sm int, flags uint64) []byte  { return image(1, sm, flags, ptxOf(sm)) }

func containerOf(images ...[]byte) []byte {
	body := slices.Concat(images...)
	return testkit.Pack([]byte(containerMagic), uint16(1), uint16(16), uint64(len(body)), body)
}

func describe(b *Binary) string {
	var units []string
	for _, unit := range b.Units {
		var targets []string
		for _, t := range unit {
			targets = append(targets, fmt.Sprint(t.Kind, ":", t))
		}
		units = append(units, strings.Join(targets, " "))
	}
	images := 0
	for _, i := range b.Images {
		images += i.Count
	}
	return fmt.Sprintf("%d images, CUDA %d: %s", images, b.Toolkit, strings.Join(units, " | "))
}

var (
	stub    = containerOf(image(2, 80, 0, cubinOf(80, false)))
	library = testkit.ELF{Fatbin: slices.Concat(stub, containerOf(sass(80, zstdFrame), ptx(80, lz4Block)), make([]byte, 16), containerOf(sass(90, specificOnly)))}.Bytes()
	samples = []struct {
		name string
		data []byte
		want string
	}{
		{"cubin", cubinOf(86, true), "1 images, CUDA 12: sass:sm_86"},
		{"PTX", ptxOf(75), "1 images, CUDA 0: ptx:sm_75"},
		{"PTX from Windows", []byte("\uFEFF/* a\r\nb */\r\n.version 8.0\r\n.target sm_90a, debug\r\n"), "1 images, CUDA 0: ptx:sm_90a"},
		{"LZ4", containerOf(sass(90, lz4Block), sass(80, lz4Block)), "2 images, CUDA 12: sass:sm_80 sass:sm_90"},
		{"zstd", containerOf(ptx(100, zstdFrame|familyOnly)), "1 images, CUDA 0: ptx:sm_100f"},
		{"link-time IR", containerOf(image(8, 90, 0, []byte("opaque"))), "1 images, CUDA 0: ir:sm_90"},
		{"like units count once", slices.Concat(containerOf(sass(80, 0)), containerOf(sass(80, 0))), "2 images, CUDA 12: sass:sm_80"},
		{"a stub hides no later unit", slices.Concat(stub, containerOf(sass(80, 0))), "2 images, CUDA 12: sass:sm_80"},
		{"library with a link stub", library, "4 images, CUDA 12: sass:sm_80 ptx:sm_80 | sass:sm_90a"},
		{"shared runtime", testkit.ELF{Needed: []string{"libc.so.6", "libcudart-9335f6a2.so.13"}}.Bytes(), "0 images, CUDA 13: "},
		{"plain library", testkit.ELF{}.Bytes(), "0 images, CUDA 0: "},
		{"script that quotes PTX", slices.Concat([]byte("ptx = '''\n"), ptxOf(90)), "0 images, CUDA 0: "},
		{"empty", nil, "0 images, CUDA 0: "},
	}
)

func TestRead(t *testing.T) {
	for _, s := range samples {
		if b, err := Read(testkit.Reader(s.data)); err != nil {
			t.Errorf("%s: %v", s.name, err)
		} else if got := describe(b); got != s.want {
			t.Errorf("%s: got %q, want %q", s.name, got, s.want)
		}
	}
}

func TestEveryTruncationIsAnError(t *testing.T) {
	for _, whole := range [][]byte{library, cubinOf(90, true), containerOf(sass(80, zstdFrame), ptx(80, 0))} {
		for size := 4; size < len(whole); size++ {
			if _, err := Read(testkit.Reader(whole[:size])); err == nil || !strings.Contains(err.Error(), "truncated or damaged") {
				t.Fatalf("%d of %d bytes: %v", size, len(whole), err)
			}
		}
	}
}

func TestDamageIsNamed(t *testing.T) {
	with := func(data []byte, offset int, value uint64) []byte {
		binary.LittleEndian.PutUint64(data[offset:], value)
		return data
	}
	var manyTargets [][]byte
	for sm := range maxTargets + 1 {
		manyTargets = append(manyTargets, image(8, sm, 0, nil))
	}
	for want, data := range map[string][]byte{
		"claims 18446744073709551615 bytes": with(containerOf(sass(80, 0)), 8, 1<<64-1),
		"an entry claims 64 and":            containerOf(with(sass(80, 0), 8, 1<<64-32)),
		"to hold 70000 bytes":               containerOf(with(sass(80, lz4Block), 16, 70000)),
		"for sm_5000":                       containerOf(sass(5000, 0)),
		"sm_80 does not unpack":             containerOf(with(sass(80, zstdFrame), 64, 0)),
		"sm_86 does not unpack":             containerOf(with(image(2, 86, zstdFrame, make([]byte, 1<<20)), 56, 100)),
		"no container starts at offset":     append(containerOf(sass(80, 0)), "trailing rubbish"...),
		"more than 256 targets":             containerOf(manyTargets...),
		"holds no code":                     containerOf(),
		"no .target":                        []byte(".version 8.0\n.tar"),
	} {
		if _, err := Read(testkit.Reader(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAHugePayloadIsNotUnpacked(t *testing.T) {
	bomb := sass(90, zstdFrame)
	binary.LittleEndian.PutUint64(bomb[56:], 1<<50)
	if b, err := Read(testkit.Reader(containerOf(bomb))); err != nil || describe(b) != "1 images, CUDA 0: sass:sm_90" {
		t.Fatal(b, err)
	}
}

func TestWhatNVCCBuilds(t *testing.T) {
	folder := t.TempDir()
	testkit.Write(t, filepath.Join(folder, "k.cu"), "__global__ void k(int *p) { *p = 1; }\nint main() { k<<<1, 1>>>(0); }\n")
	testkit.Write(t, filepath.Join(folder, "k.ptx"), ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }\n")
	cases := [][2]string{
		{"ptxas -arch sm_90a k.ptx -o out", "1 images, CUDA 13: sass:sm_90a"},
		{"nvcc -fatbin -gencode arch=compute_100f,code=sm_100f -Xfatbin -compress-all --compress-mode speed k.ptx -o out", "1 images, CUDA 13: sass:sm_100f"},
		{"nvcc -arch sm_80 k.cu -o out", "3 images, CUDA 13: sass:sm_80 ptx:sm_80"},
	}
	if testkit.Long() {
		cases = append(cases, [2]string{"nvcc -dc -gencode arch=compute_90,code=sm_90 k.cu -o out", "1 images, CUDA 13: sass:sm_90"})
	}
	for _, c := range cases {
		words := strings.Fields(c[0])
		testkit.Run(t, folder, words[0], words[1:]...)
		data, err := os.ReadFile(filepath.Join(folder, "out"))
		if err != nil {
			t.Fatal(err)
		}
		if b, err := Read(testkit.Reader(data)); err != nil || describe(b) != c[1] {
			t.Errorf("%s: got %q, %v; want %q", c[0], describe(b), err, c[1])
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, s := range samples {
		f.Add(s.data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b, err := Read(testkit.Reader(data))
		if err != nil {
			return
		}
		if !slices.IsSortedFunc(b.Images, func(a, b Images) int { return a.Compare(b.Target) }) || len(b.Images) > maxTargets {
			t.Fatalf("the images are %v", b.Images)
		}
		for _, target := range slices.Concat(slices.Concat(b.Units, b.Relocatable)...) {
			if !slices.ContainsFunc(b.Images, func(i Images) bool { return i.Target == target }) {
				t.Fatalf("a unit has %v, which is not among the images %v", target, b.Images)
			}
		}
		if !bytes.HasPrefix(data, []byte(containerMagic)) {
			return
		}
		if linked, err := Read(testkit.Reader(testkit.ELF{Fatbin: data}.Bytes())); err != nil || describe(linked) != describe(b) {
			t.Fatalf("alone it has %q, and in a library %q, %v", describe(b), describe(linked), err)
		}
	})
}
