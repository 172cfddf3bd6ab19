// Package hostelf reads what a 64-bit little-endian executable or library asks of its host.
// Unlike debug/elf it trusts no size in the file, and reads only the few bytes that it needs.
package hostelf

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

const (
	sectionHeaderBytes = 64
	maxTableBytes      = 1 << 20
	maxStringBytes     = 1 << 14
	maxListed          = 1024 // libraries or versions
)

// ErrOtherFormat says that a file is no 64-bit little-endian ELF file.
var ErrOtherFormat = errors.New("not a 64-bit little-endian ELF file")

// File is an open ELF file. One that was stripped of its section table asks for nothing.
type File struct {
	Machine elf.Machine
	Type    elf.Type

	whole    *io.SectionReader
	sections []elf.Section64
	names    []byte
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the ELF file is truncated or damaged: "+format, args...)
}

// Open reads the header and the section table.
func Open(whole *io.SectionReader) (*File, error) {
	var start [64]byte
	n, err := whole.ReadAt(start[:], 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case !bytes.HasPrefix(start[:n], []byte(elf.ELFMAG)):
		return nil, ErrOtherFormat
	case n < len(start):
		return nil, damaged("it has only %d bytes", n)
	case elf.Class(start[elf.EI_CLASS]) != elf.ELFCLASS64 || elf.Data(start[elf.EI_DATA]) != elf.ELFDATA2LSB:
		return nil, ErrOtherFormat
	}
	var h elf.Header64
	if _, err := binary.Decode(start[:], binary.LittleEndian, &h); err != nil {
		return nil, err
	}
	f := &File{Machine: elf.Machine(h.Machine), Type: elf.Type(h.Type), whole: whole, sections: make([]elf.Section64, h.Shnum)}
	if h.Shnum == 0 {
		return f, nil
	}
	table, ok := f.part(h.Shoff, uint64(h.Shnum)*sectionHeaderBytes)
	if !ok || h.Shentsize != sectionHeaderBytes || h.Shstrndx >= h.Shnum {
		return nil, damaged("its section table does not lie within its %d bytes", whole.Size())
	}
	if err := binary.Read(table, binary.LittleEndian, f.sections); err != nil {
		return nil, err
	}
	names, err := f.contents(f.sections[h.Shstrndx])
	if err != nil {
		return nil, err
	}
	f.names, err = io.ReadAll(io.LimitReader(names, maxTableBytes))
	return f, err
}

func (f *File) part(offset, size uint64) (*io.SectionReader, bool) {
	if total := uint64(f.whole.Size()); offset > total || size > total-offset {
		return nil, false
	}
	return io.NewSectionReader(f.whole, int64(offset), int64(size)), true
}

func (f *File) contents(s elf.Section64) (*io.SectionReader, error) {
	if elf.SectionType(s.Type) == elf.SHT_NOBITS {
		s.Off, s.Size = 0, 0
	}
	r, ok := f.part(s.Off, s.Size)
	if !ok {
		return nil, damaged("a section of %d bytes at offset %d does not lie within its %d bytes", s.Size, s.Off, f.whole.Size())
	}
	return r, nil
}

// Section gives the contents of a section. They are empty if the file has none of that name.
func (f *File) Section(name string) (*io.SectionReader, error) {
	wanted := append([]byte(name), 0)
	for _, s := range f.sections {
		if int64(s.Name) < int64(len(f.names)) && bytes.HasPrefix(f.names[s.Name:], wanted) {
			return f.contents(s)
		}
	}
	return f.contents(elf.Section64{})
}

// table reads a small section whole.
func (f *File) table(name string) ([]byte, error) {
	r, err := f.Section(name)
	if err != nil {
		return nil, err
	} else if r.Size() > maxTableBytes {
		return nil, damaged("its section %s has %d bytes", name, r.Size())
	}
	return io.ReadAll(r)
}

func (f *File) text(section string, offset uint64) (string, error) {
	r, err := f.Section(section)
	if err != nil {
		return "", err
	}
	for size := 256; size <= maxStringBytes && offset < uint64(r.Size()); size *= 8 {
		buffer := make([]byte, size)
		n, err := r.ReadAt(buffer, int64(offset))
		if text, _, ended := bytes.Cut(buffer[:n], []byte{0}); ended {
			return string(text), nil
		} else if err != nil {
			break
		}
	}
	return "", damaged("a name lies outside %s, or has no end", section)
}

// Interpreter names the dynamic loader. It is empty for a library or a static executable.
func (f *File) Interpreter() (string, error) {
	data, err := f.table(".interp")
	path, _, _ := bytes.Cut(data, []byte{0})
	return string(path), err
}

// Dynamic lists the values of a tag that names a string, such as DT_NEEDED.
func (f *File) Dynamic(tag elf.DynTag) (values []string, err error) {
	data, err := f.table(".dynamic")
	for ; err == nil && len(data) >= 16 && len(values) < maxListed; data = data[16:] {
		if binary.LittleEndian.Uint64(data) == uint64(tag) {
			var value string
			value, err = f.text(".dynstr", binary.LittleEndian.Uint64(data[8:]))
			values = append(values, value)
		}
	}
	return values, err
}

// RunPath lists the folders that the file names for its libraries, as it spells them.
func (f *File) RunPath() ([]string, error) {
	old, oldErr := f.Dynamic(elf.DT_RPATH)
	current, err := f.Dynamic(elf.DT_RUNPATH)
	return strings.FieldsFunc(strings.Join(append(old, current...), ":"), func(r rune) bool { return r == ':' }), cmp.Or(oldErr, err)
}

// Expand fills in the folder of the file at path, wherever its run path refers to that.
func Expand(runPath []string, path string) (folders []string) {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(path), "${ORIGIN}", filepath.Dir(path))
	for _, folder := range runPath {
		folders = append(folders, origin.Replace(folder))
	}
	return folders
}

// Need is a symbol version without which the loader refuses a file.
type Need struct{ Library, Version string }

// Needs lists the versions that are not weak.
func (f *File) Needs() (needs []Need, err error) {
	const recordBytes, weak = 16, 2
	data, err := f.table(".gnu.version_r")
	if err != nil || len(data) == 0 {
		return nil, err
	}
	le, records := binary.LittleEndian, 0
	// Both kinds of record end with the distance to the next of their kind.
	chain := func(at uint64, visit func(at uint64, record []byte) error) error {
		for {
			if records++; records > maxListed || at+recordBytes > uint64(len(data)) {
				return damaged("its list of symbol versions has no end")
			}
			next := le.Uint32(data[at+12:])
			if err := visit(at, data[at:]); err != nil || next == 0 {
				return err
			}
			at += uint64(next)
		}
	}
	err = chain(0, func(at uint64, library []byte) error {
		name, err := f.text(".dynstr", uint64(le.Uint32(library[4:])))
		if err != nil {
			return err
		}
		return chain(at+uint64(le.Uint32(library[8:])), func(_ uint64, version []byte) error {
			text, err := f.text(".dynstr", uint64(le.Uint32(version[8:])))
			if le.Uint16(version[4:])&weak == 0 {
				needs = append(needs, Need{name, text})
			}
			return err
		})
	})
	return needs, err
}

// IsOwnLoader reports whether an interpreter comes with system libraries other than the host's, as under Nix.
func IsOwnLoader(interpreter string) bool {
	return interpreter != "" && !strings.HasPrefix(strings.TrimPrefix(interpreter, "/usr"), "/lib")
}
