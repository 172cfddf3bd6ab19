package cubin

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

const (
	maxBankBytes   = 64 << 10
	bankCount      = 8
	reservedShared = 1024 // counted in a kernel's shared section from sm_90 on
)

type parser struct {
	*file
	Module
	owned            map[uint32][]*section // by the text section that they describe
	banks            map[int][]byte        // that all kernels share
	patched          map[uint32]string     // by section: a symbol whose address a loader must write there
	bankRelocations  []*section
	globals          *Globals
	registers, stack map[uint32]uint32 // by symbol
}

// Parse reads a cubin. The data is untrusted.
func Parse(data []byte) (*Module, error) {
	f, err := readFile(data)
	if err != nil {
		return nil, err
	}
	if elf.Type(f.header.Type) != elf.ET_EXEC {
		return nil, errors.New("the cubin is not linked; compile it without -rdc, or link it with nvlink")
	}
	p := parser{file: f, owned: map[uint32][]*section{}, banks: map[int][]byte{}, patched: map[uint32]string{},
		registers: map[uint32]uint32{}, stack: map[uint32]uint32{}}
	if p.InstructionSet, p.Specific, err = f.target(); err != nil {
		return nil, err
	}
	for i := range f.sections {
		if err := p.classify(&f.sections[i]); err != nil {
			return nil, err
		}
	}
	if err := p.readGlobals(); err != nil {
		return nil, err
	}
	taken, nameBytes := map[uint16]bool{}, 0
	for i, s := range f.symbols {
		if !s.isKernel() {
			continue
		}
		if nameBytes += len(s.name); int(s.Shndx) >= len(f.sections) || taken[s.Shndx] || nameBytes > len(data) {
			return nil, damaged("kernel %.80q has no code or name of its own", s.name)
		}
		taken[s.Shndx] = true
		k, err := p.kernel(uint32(i), s)
		if err != nil {
			return nil, err
		}
		p.Kernels = append(p.Kernels, k)
	}
	return &p.Module, nil
}

func (s *section) bank() (int, bool) {
	rest, ok := bytes.CutPrefix(s.name, []byte(".nv.constant"))
	if !ok || len(rest) == 0 || rest[0] < '1' || rest[0] >= '0'+bankCount || len(rest) > 1 && rest[1] != '.' {
		return 0, false
	}
	return int(rest[0] - '0'), true
}

func (p *parser) classify(s *section) error {
	bank, isBank := s.bank()
	switch kind := elf.SectionType(s.Type); {
	case isBank && len(s.data) > maxBankBytes:
		return damaged("constant bank %d has %d bytes", bank, len(s.data))
	case kind == elf.SHT_REL || kind == elf.SHT_RELA: //nolint:misspell // ELF's own name
		if len(s.data) < 16 {
			return nil
		}
		index := binary.LittleEndian.Uint32(s.data[12:])
		if int(index) >= len(p.symbols) || int(s.Info) >= len(p.sections) {
			return damaged("a relocation names nothing")
		}
		p.patched[s.Info] = fmt.Sprintf("the address of %.80q", p.symbols[index].name)
		if _, ok := p.sections[s.Info].bank(); ok && p.sections[s.Info].Info == 0 {
			p.bankRelocations = append(p.bankRelocations, s)
		}
	case string(s.name) == ".nv.info":
		return s.records(func(attribute byte, words [3]uint32) {
			switch attribute {
			case registerCount:
				p.registers[words[0]] = words[1]
			case frameSize, stackSize:
				p.stack[words[0]] = max(p.stack[words[0]], words[1])
			}
		})
	case isBank && s.Info == 0:
		p.banks[bank] = s.data
	default:
		p.owned[s.Info] = append(p.owned[s.Info], s)
	}
	return nil
}

func (p *parser) kernel(index uint32, entry symbol) (Kernel, error) {
	text := &p.sections[entry.Shndx]
	k := Kernel{
		Name: string(entry.name), InstructionSet: p.InstructionSet, Code: text.data, Banks: maps.Clone(p.banks),
		Registers: int(cmp.Or(p.registers[index], text.Info>>24)), StackBytes: int(p.stack[index]), NeedsLoader: p.patched[uint32(entry.Shndx)],
	}
	if p.header.Ident[elf.EI_ABIVERSION] == 7 {
		k.Barriers = int(text.Flags >> 20 & 0x1f)
	}
	if arch, err := sass.Lookup(p.InstructionSet); err == nil {
		k.ParameterBase = arch.ParameterBase
	}
	if p.stack[index] == math.MaxUint32 {
		k.StackBytes, k.NeedsLoader = 0, "a stack of unknown size, for recursion"
	}
	for _, s := range p.owned[uint32(entry.Shndx)] {
		if bank, ok := s.bank(); ok {
			k.Banks[bank] = s.data
		} else if bytes.HasPrefix(s.name, []byte(".nv.shared.")) {
			k.SharedBytes = int(min(s.Size, math.MaxInt32))
		} else if bytes.HasPrefix(s.name, []byte(".nv.info.")) {
			if err := k.readAttributes(s, p.symbols); err != nil {
				return k, err
			}
		}
	}
	if p.InstructionSet >= 90 {
		k.SharedBytes = max(0, k.SharedBytes-reservedShared)
	}
	p.globals.findAddresses(&k)
	return k, k.validate()
}

func (k *Kernel) readAttributes(s *section, symbols []symbol) error {
	byOrdinal := map[int]Parameter{}
	err := s.records(func(attribute byte, words [3]uint32) {
		switch attribute {
		case maxBlock:
			k.MaxBlock = words
		case requiredBlock:
			k.RequiredBlock = words
		case parameterBank:
			k.ParameterBase = int(words[1] & 0xffff)
		case parameterBytes:
			k.ParameterBytes = int(words[0])
		case parameter:
			byOrdinal[int(words[1]&0xffff)] = Parameter{int(words[1] >> 16), int(words[2] >> 18)}
		case largeParameter:
			byOrdinal[int(words[1]&0xffff)] = Parameter{int(words[1] >> 16), int(words[2])}
		case barrierCount:
			k.Barriers = int(words[0] & 0xff)
		case externs:
			// Code finds such a function's slot through a register, so its instructions do not show which one it reads.
			if int(words[0]) < len(symbols) {
				k.NeedsLoader = fmt.Sprintf("the function %.80q", symbols[words[0]].name)
			}
		case clusterSize, explicitCluster:
			k.NeedsLoader = "a launch in thread block clusters"
		}
	})
	k.Parameters = nil
	for ordinal := range len(byOrdinal) {
		k.Parameters = append(k.Parameters, byOrdinal[ordinal])
	}
	return err
}

func (k *Kernel) validate() error {
	outside := func(p Parameter) bool { return p.Size <= 0 || p.Offset < 0 || p.Offset+p.Size > k.ParameterBytes }
	switch {
	case len(k.Code) == 0 || len(k.Code)%sass.InstructionBytes != 0 && k.InstructionSet >= 70:
		return damaged("kernel %.80q has %d bytes of code", k.Name, len(k.Code))
	case k.Registers < 1 || k.Registers > 255 || k.Barriers > 16:
		return damaged("kernel %.80q declares %d registers and %d barriers", k.Name, k.Registers, k.Barriers)
	case k.ParameterBase+k.ParameterBytes > maxBankBytes || slices.ContainsFunc(k.Parameters, outside):
		return damaged("the parameters of kernel %.80q do not fit their %d bytes", k.Name, k.ParameterBytes)
	}
	return nil
}
