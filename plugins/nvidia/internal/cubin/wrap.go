package cubin

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// FromListing describes assembled code as a kernel: padded, with its parameters
// naturally aligned from the architecture's base.
func FromListing(name string, listing *sass.Listing) (Kernel, error) {
	arch, err := sass.Lookup(listing.InstructionSet)
	if err != nil {
		return Kernel{}, err
	}
	k := Kernel{
		Name: name, InstructionSet: listing.InstructionSet, Code: arch.Pad(listing.Code), ParameterBase: arch.ParameterBase,
		Registers: listing.Telemetry.Registers, Barriers: listing.Telemetry.Barriers,
		SharedBytes: listing.SharedBytes, StackBytes: listing.StackBytes,
	}
	for _, size := range listing.Parameters {
		offset := roundUp(k.ParameterBytes, size)
		k.Parameters, k.ParameterBytes = append(k.Parameters, Parameter{offset, size}), offset+size
	}
	return k, nil
}

func roundUp(n, to int) int { return (n + to - 1) / to * to }

// pack lays fixed-size values end to end.
func pack(values ...any) (data []byte) {
	for _, v := range values {
		var err error
		if data, err = binary.Append(data, binary.LittleEndian, v); err != nil {
			panic(err) // a value of no fixed size is a mistake in this file
		}
	}
	return data
}

func record(attribute byte, words ...uint32) []byte {
	return pack([]byte{sizedValue, attribute}, uint16(4*len(words)), words)
}

func shortRecord(format, attribute byte, value int) []byte {
	return pack([]byte{format, attribute}, uint16(value))
}

// The sections and symbols of a wrapped kernel, by index.
const (
	namesSection = iota + 1
	symbolsSection
	moduleInfoSection
	kernelInfoSection
	constantsSection
	textSection
	sharedSection
	toolSection
	targetSection
	compatSection

	constantsSymbol = 2
	kernelSymbol    = 4
)

type wrapper struct {
	Kernel
	arch     *sass.Architecture
	modern   bool // ABI 8; drivers before 570 read only 7, which cannot describe later cards
	toolkit  uint32
	names    []byte
	sections []section
}

// Wrap writes a minimal cubin that holds one kernel, for the CUDA driver to load.
func Wrap(k Kernel) ([]byte, error) {
	arch, err := sass.Lookup(k.InstructionSet)
	switch {
	case err != nil:
		return nil, err
	case k.Name == "" || len(k.Name) > 1024 || strings.ContainsRune(k.Name, 0):
		return nil, fmt.Errorf("%.80q cannot name a kernel", k.Name)
	case len(k.Banks) > 0 || k.NeedsLoader != "":
		return nil, fmt.Errorf("kernel %q depends on its module; load the cubin that it came from", k.Name)
	}
	if err := k.validate(); err != nil {
		return nil, err
	}
	w := wrapper{Kernel: k, arch: arch, modern: k.InstructionSet >= 100, toolkit: 120, names: []byte{0}, sections: make([]section, 1)}
	if w.modern {
		w.toolkit = 129
	}
	w.addSections()
	return w.file(), nil
}

func (w *wrapper) name(text string) uint32 {
	w.names = append(append(w.names, text...), 0)
	return uint32(len(w.names) - len(text) - 1)
}

func (w *wrapper) add(name string, kind elf.SectionType, flags elf.SectionFlag, link, info uint32, align uint64, data []byte) *section {
	w.sections = append(w.sections, section{data: data, Section64: elf.Section64{
		Name: w.name(name), Type: uint32(kind), Flags: uint64(flags), Link: link, Info: info, Addralign: align, Size: uint64(len(data)),
	}})
	return &w.sections[len(w.sections)-1]
}

func (w *wrapper) addSections() {
	sectionSymbol := func(name string, index uint16) elf.Sym64 {
		return elf.Sym64{Name: w.name(name + w.Name), Info: elf.ST_INFO(elf.STB_LOCAL, elf.STT_SECTION), Shndx: index}
	}
	symbols := pack(elf.Sym64{}, sectionSymbol(".text.", textSection), sectionSymbol(".nv.constant0.", constantsSection), sectionSymbol(".nv.shared.", sharedSection),
		elf.Sym64{Name: w.name(w.Name), Info: elf.ST_INFO(elf.STB_GLOBAL, elf.STT_FUNC), Other: entryPoint, Shndx: textSection, Size: uint64(len(w.Code))})
	moduleInfo := slices.Concat(record(registerCount, kernelSymbol, uint32(w.Registers)),
		record(frameSize, kernelSymbol, uint32(w.StackBytes)), record(stackSize, kernelSymbol, uint32(w.StackBytes)))
	textFlags, textInfo := elf.SHF_ALLOC|elf.SHF_EXECINSTR, uint32(kernelSymbol)
	if !w.modern {
		textFlags, textInfo = textFlags|elf.SectionFlag(w.Barriers<<20), textInfo|uint32(w.Registers)<<24
	}
	w.add(".shstrtab", elf.SHT_STRTAB, 0, 0, 0, 1, nil)
	w.add(".symtab", elf.SHT_SYMTAB, 0, namesSection, kernelSymbol, 8, symbols).Entsize = symbolBytes
	w.add(".nv.info", elf.SHT_LOPROC, 0, symbolsSection, 0, 4, moduleInfo)
	w.add(".nv.info."+w.Name, elf.SHT_LOPROC, elf.SHF_INFO_LINK, symbolsSection, textSection, 4, w.attributes())
	w.add(".nv.constant0."+w.Name, elf.SHT_PROGBITS, elf.SHF_ALLOC|elf.SHF_INFO_LINK, 0, textSection, 4, make([]byte, w.ParameterBase+w.ParameterBytes))
	w.add(".text."+w.Name, elf.SHT_PROGBITS, textFlags, symbolsSection, textInfo, 128, w.Code)
	shared := w.add(".nv.shared."+w.Name, elf.SHT_NOBITS, elf.SHF_WRITE|elf.SHF_ALLOC|elf.SHF_INFO_LINK, 0, textSection, 16, nil)
	if w.SharedBytes > 0 {
		shared.Size = uint64(w.SharedBytes + w.arch.ReservedShared)
	}
	if w.modern {
		const toolNote, targetNote = 2000, 1000
		note := func(kind uint32, body []byte) []byte {
			return pack(uint32(12), uint32(len(body)), kind, []byte("NVIDIA Corp\x00"), body)
		}
		// A version, then the offsets of the object's name and the tool's name, version, branch and arguments.
		tool := pack([]uint32{2, 0, 1, 0, 0, 0}, []byte("\x00sched\x00\x00"))
		w.add(".note.nv.tkinfo", elf.SHT_NOTE, 0x2000000, 0, 0, 4, note(toolNote, tool))
		w.add(".note.nv.cuinfo", elf.SHT_NOTE, 0x1000000|elf.SHF_INFO_LINK, toolSection, compatSection, 4, note(targetNote, pack(uint16(2), uint16(w.InstructionSet), w.toolkit)))
		w.add(".nv.compat", elf.SHT_LOPROC+0x86, 0, 0, 0, 4, slices.Concat(shortRecord(byteValue, specificTarget, 0), shortRecord(byteValue, isaClass, 1)))
	}
	w.sections[namesSection].data, w.sections[namesSection].Size = w.names, uint64(len(w.names))
}

func (w *wrapper) attributes() []byte {
	info := slices.Concat(record(toolkitVersion, w.toolkit),
		record(parameterBank, constantsSymbol, uint32(w.ParameterBytes<<16|w.ParameterBase)), shortRecord(shortValue, parameterBytes, w.ParameterBytes))
	for ordinal, p := range slices.Backward(w.Parameters) {
		const inConstantBank = 0x1f000
		info = append(info, record(parameter, 0, uint32(p.Offset<<16|ordinal), uint32(p.Size<<18|inConstantBank))...)
	}
	info = append(info, shortRecord(shortValue, registerCap, 255)...)
	if w.modern && w.Barriers > 0 {
		info = append(info, shortRecord(byteValue, barrierCount, w.Barriers)...)
	}
	var exits []uint32
	for offset := 0; offset < len(w.Code) && len(exits) < 0xffff/4; offset += sass.InstructionBytes {
		if in, err := w.arch.Decode(w.Code, offset); err == nil && in.Name() == "EXIT" {
			exits = append(exits, uint32(offset))
		}
	}
	info = append(info, record(exitOffsets, exits...)...)
	if w.MaxBlock[0] != 0 {
		info = append(info, record(maxBlock, w.MaxBlock[:]...)...)
	}
	if w.RequiredBlock[0] != 0 {
		info = append(info, record(requiredBlock, w.RequiredBlock[:]...)...)
	}
	return info
}

func (w *wrapper) file() []byte {
	const headerBytes, segmentBytes = 64, 56
	out := make([]byte, headerBytes)
	align := func(to int) uint64 {
		out = append(out, make([]byte, roundUp(len(out), to)-len(out))...)
		return uint64(len(out))
	}
	for i := 1; i < len(w.sections); i++ {
		w.sections[i].Off = align(int(w.sections[i].Addralign))
		out = append(out, w.sections[i].data...)
	}
	h := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), 1, 0x33, 7},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(elf.EM_CUDA), Version: w.toolkit, Flags: uint32(w.InstructionSet<<16 | 0x500 | w.InstructionSet),
		Ehsize: headerBytes, Phentsize: segmentBytes, Phnum: 4, Shentsize: sectionHeaderBytes,
		Shoff: align(8), Shnum: uint16(len(w.sections)), Shstrndx: namesSection,
	}
	if w.modern {
		h.Ident[elf.EI_OSABI], h.Ident[elf.EI_ABIVERSION], h.Version, h.Flags = 0x41, 8, 1, uint32(0x06000002|w.InstructionSet<<8)
	}
	for _, s := range w.sections {
		out = append(out, pack(s.Section64)...)
	}
	h.Phoff = align(8)
	segment := func(kind elf.ProgType, flags elf.ProgFlag, offset, stored, size uint64) elf.Prog64 {
		return elf.Prog64{Type: uint32(kind), Flags: uint32(flags), Off: offset, Filesz: stored, Memsz: size, Align: 8}
	}
	constants, text, shared := w.sections[constantsSection], w.sections[textSection], w.sections[sharedSection]
	loaded, table := text.Off+text.Size-constants.Off, uint64(h.Phnum)*segmentBytes
	out = append(out, pack(
		segment(elf.PT_PHDR, elf.PF_R|elf.PF_X, h.Phoff, table, table),
		segment(elf.PT_LOAD, elf.PF_R|elf.PF_X, constants.Off, loaded, loaded),
		segment(elf.PT_LOAD, elf.PF_R|elf.PF_W, shared.Off, 0, shared.Size),
		segment(elf.PT_LOAD, elf.PF_R|elf.PF_X, h.Phoff, table, table))...)
	copy(out, pack(h))
	return out
}
