package testkit

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// Pack lays fixed-size values end to end, little-endian.
func Pack(values ...any) (data []byte) {
	for _, v := range values {
		var err error
		if data, err = binary.Append(data, binary.LittleEndian, v); err != nil {
			panic(err) // a value of no fixed size is a mistake in the test
		}
	}
	return data
}

// Reader reads data as a file.
func Reader(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Write makes an executable file, with its folder, and returns its path.
func Write[T string | []byte](t testing.TB, path string, data T) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(data), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

// ELF describes a host's file that can be read, but not run.
type ELF struct {
	Machine         elf.Machine // x86-64 by default
	Loader, RunPath string
	Needed          []string
	Versions        []string // that it needs of libc
	Fatbin          []byte
}

// Bytes builds the file.
func (e ELF) Bytes() []byte {
	names := []byte{0}
	name := func(text string) uint32 {
		names = append(append(names, text...), 0)
		return uint32(len(names) - len(text) - 1)
	}
	sections := map[string][]byte{".interp": []byte(e.Loader), ".nv_fatbin": e.Fatbin, ".dynstr": nil}
	sections[".dynamic"] = Pack(uint64(elf.DT_RUNPATH), uint64(name(e.RunPath)))
	for _, library := range e.Needed {
		sections[".dynamic"] = Pack(sections[".dynamic"], uint64(elf.DT_NEEDED), uint64(name(library)))
	}
	if len(e.Versions) > 0 {
		list := Pack(uint16(1), uint16(len(e.Versions)), name("libc.so.6"), uint32(16), uint32(0))
		for i, version := range e.Versions {
			list = Pack(list, uint64(0), name(version), uint32(min(len(e.Versions)-1-i, 1)*16))
		}
		sections[".gnu.version_r"] = list
	}
	order := slices.Sorted(maps.Keys(sections))
	table := make([]elf.Section64, len(order))
	for i, section := range order {
		table[i].Name = name(section)
	}
	sections[".dynstr"] = names
	const headerBytes = 64
	var body []byte
	for i, section := range order {
		table[i].Type, table[i].Off, table[i].Size = uint32(elf.SHT_PROGBITS), uint64(headerBytes+len(body)), uint64(len(sections[section]))
		body = append(body, sections[section]...)
	}
	header := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_DYN), Machine: uint16(max(e.Machine, elf.EM_X86_64)),
		Shoff: uint64(headerBytes + len(body)), Shentsize: 64, Shnum: uint16(len(table)), Shstrndx: uint16(slices.Index(order, ".dynstr")),
	}
	return Pack(header, body, table)
}
