package cubin

import (
	"debug/elf"
	"regexp"
	"slices"
	"strconv"
)

// Identity is what decides where a cubin loads.
type Identity struct {
	InstructionSet int
	Specific       bool
	// Toolkit is the major version of the CUDA release that wrote it, or 0 if it does not say.
	Toolkit    int
	HasKernels bool
}

var release = regexp.MustCompile(`release (\d\d)\.\d`)

// Identify reads a cubin, linked or not, without looking at its kernels. The data is untrusted.
func Identify(data []byte) (id Identity, err error) {
	f, err := readFile(data)
	if err != nil {
		return id, err
	}
	if id.InstructionSet, id.Specific, err = f.target(); err != nil {
		return id, err
	}
	id.HasKernels = slices.ContainsFunc(f.symbols, symbol.isKernel)
	if f.header.Ident[elf.EI_ABIVERSION] == 7 && f.header.Version < 1000 {
		id.Toolkit = int(f.header.Version / 10)
	}
	if note := slices.IndexFunc(f.sections, func(s section) bool { return string(s.name) == ".note.nv.tkinfo" }); note >= 0 {
		if found := release.FindSubmatch(f.sections[note].data); found != nil {
			id.Toolkit, err = strconv.Atoi(string(found[1]))
		}
	}
	return id, err
}

func (s symbol) isKernel() bool {
	return elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Other&entryPoint != 0
}

func (f *file) target() (instructionSet int, specific bool, err error) {
	if flags := f.header.Flags; f.header.Ident[elf.EI_ABIVERSION] == 7 {
		instructionSet, specific = int(flags&0xff), flags&0x800 != 0
	} else {
		instructionSet, specific = int(flags>>8&0xff), flags&8 != 0
	}
	for i := 0; i < len(f.sections) && err == nil; i++ {
		if s := &f.sections[i]; string(s.name) == ".nv.compat" {
			err = s.records(func(attribute byte, words [3]uint32) {
				specific = specific || attribute == specificTarget && words[0] == 1
			})
		}
	}
	return instructionSet, specific, err
}
