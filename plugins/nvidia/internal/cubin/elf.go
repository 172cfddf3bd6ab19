package cubin

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	sectionHeaderBytes = 64
	symbolBytes        = 24
	maxNameBytes       = 1 << 14
	maxSymbols         = 1 << 18
	entryPoint         = 0x10 // in a symbol's st_other
)

// ErrUnknownABI is wrapped by the error for a cubin whose layout is too old or too new.
var ErrUnknownABI = errors.New("only 7 and 8 are known")

// file is the ELF container. debug/elf is not hardened for untrusted input, and
// copies each name, which a hostile string table makes quadratic.
type file struct {
	header   elf.Header64
	sections []section
	symbols  []symbol
}

type section struct {
	elf.Section64
	name []byte
	data []byte
}

type symbol struct {
	elf.Sym64
	name []byte
}

func within(data []byte, offset, size uint64) ([]byte, bool) {
	if offset > uint64(len(data)) || size > uint64(len(data))-offset {
		return nil, false
	}
	return data[offset : offset+size : offset+size], true
}

func nameAt(table []byte, offset uint32) ([]byte, error) {
	rest := table[min(int(offset), len(table)):]
	end := bytes.IndexByte(rest[:min(len(rest), maxNameBytes)], 0)
	if end < 0 {
		return nil, damaged("a name lies outside its table, or is longer than %d bytes", maxNameBytes)
	}
	return rest[:end], nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the cubin is truncated or damaged: "+format+"; compile it again", args...)
}

func readHeader(data []byte) (h elf.Header64, err error) {
	const remedy = "; make one with nvcc -cubin -arch=sm_86 (or your card's architecture)"
	switch _, short := binary.Decode(data, binary.LittleEndian, &h); {
	case len(data) > MaxBytes:
		return h, fmt.Errorf("the cubin has %d bytes, and the limit is %d; compile only the kernels that you launch", len(data), MaxBytes)
	case bytes.HasPrefix(data, []byte{0x50, 0xed, 0x55, 0xba}):
		return h, errors.New("this is a fatbin, not a cubin; extract one with cuobjdump -xelf all")
	case !bytes.HasPrefix(data, []byte(elf.ELFMAG)):
		return h, errors.New("this is no cubin, since it is no ELF file" + remedy)
	case short != nil:
		return h, damaged("it has only %d bytes", len(data))
	case elf.Machine(h.Machine) != elf.EM_CUDA || elf.Class(h.Ident[elf.EI_CLASS]) != elf.ELFCLASS64:
		return h, fmt.Errorf("this is an ELF file for %v, not a 64-bit cubin"+remedy, elf.Machine(h.Machine))
	case h.Ident[elf.EI_ABIVERSION] != 7 && h.Ident[elf.EI_ABIVERSION] != 8:
		return h, fmt.Errorf("the cubin has ABI version %d, and %w; compile it with CUDA 12 or 13", h.Ident[elf.EI_ABIVERSION], ErrUnknownABI)
	}
	return h, nil
}

func readFile(data []byte) (*file, error) {
	h, err := readHeader(data)
	if err != nil {
		return nil, err
	}
	table, ok := within(data, h.Shoff, uint64(h.Shnum)*sectionHeaderBytes)
	if !ok || h.Shstrndx >= h.Shnum || h.Shentsize != sectionHeaderBytes {
		return nil, damaged("its section table does not lie within its %d bytes", len(data))
	}
	if _, ok := within(data, h.Phoff, uint64(h.Phnum)*uint64(h.Phentsize)); !ok {
		return nil, damaged("its segment table does not lie within its %d bytes", len(data))
	}
	f := &file{header: h, sections: make([]section, h.Shnum)}
	total := 0
	for i := range f.sections {
		s := &f.sections[i]
		if _, err := binary.Decode(table[i*sectionHeaderBytes:], binary.LittleEndian, &s.Section64); err != nil {
			return nil, err
		}
		if elf.SectionType(s.Type) == elf.SHT_NOBITS {
			continue
		}
		// Real cubins let a few sections overlap. Bounding the sum keeps work linear.
		s.data, ok = within(data, s.Off, s.Size)
		if total += len(s.data); !ok && s.Type < uint32(elf.SHT_LOPROC)+2 || total > 2*len(data) {
			return nil, damaged("section %d does not lie within its %d bytes", i, len(data))
		}
	}
	for i := range f.sections {
		s := &f.sections[i]
		if s.name, err = nameAt(f.sections[h.Shstrndx].data, s.Name); err != nil {
			return nil, err
		}
		if elf.SectionType(s.Type) == elf.SHT_SYMTAB && f.symbols == nil {
			if err := f.readSymbols(s); err != nil {
				return nil, err
			}
		}
	}
	return f, nil
}

func (f *file) readSymbols(table *section) (err error) {
	if int(table.Link) >= len(f.sections) || len(table.data)/symbolBytes > maxSymbols {
		return damaged("its symbol table has no names, or more than %d entries", maxSymbols)
	}
	f.symbols = make([]symbol, len(table.data)/symbolBytes)
	for i := range f.symbols {
		s := &f.symbols[i]
		if _, err := binary.Decode(table.data[i*symbolBytes:], binary.LittleEndian, &s.Sym64); err != nil {
			return err
		}
		if s.name, err = nameAt(f.sections[table.Link].data, s.Name); err != nil {
			return err
		}
	}
	return nil
}

// The formats of an attribute record.
const (
	byteValue  = 2
	shortValue = 3
	sizedValue = 4
)

// Attributes.
const (
	isaClass        = 0x02 // in .nv.compat
	maxBlock        = 0x05
	specificTarget  = 0x09 // in .nv.compat
	parameterBank   = 0x0a
	externs         = 0x0f
	requiredBlock   = 0x10
	frameSize       = 0x11
	stackSize       = 0x12
	parameter       = 0x17
	parameterBytes  = 0x19
	registerCap     = 0x1b
	exitOffsets     = 0x1c
	registerCount   = 0x2f
	toolkitVersion  = 0x37
	clusterSize     = 0x3d
	explicitCluster = 0x3e
	largeParameter  = 0x45
	barrierCount    = 0x4c
)

// records visits a section's attributes with the first three words of each value.
func (s *section) records(visit func(attribute byte, words [3]uint32)) error {
	for data := s.data; len(data) > 0; {
		size := 4
		if len(data) >= size && data[0] == sizedValue {
			size += int(binary.LittleEndian.Uint16(data[2:]))
		}
		if len(data) < size {
			return damaged("a record of %.80q is cut short", s.name)
		}
		value := data[2:4]
		if data[0] == sizedValue {
			value = data[4:size]
		}
		var words [3]uint32
		for i, b := range value[:min(len(value), 12)] {
			words[i/4] |= uint32(b) << (i % 4 * 8)
		}
		visit(data[1], words)
		data = data[size:]
	}
	return nil
}
