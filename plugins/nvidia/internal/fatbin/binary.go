// Package fatbin finds the device code in a cubin, a PTX file, a fatbin, or a host's executable or library.
// Files are untrusted, and may have gigabytes: it reads their headers, and a few small payloads.
package fatbin

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"

	"github.com/sched/sched/plugins/internal/hostelf"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
)

// Kind is a form of device code.
type Kind string

// The kinds.
const (
	SASS Kind = "sass"
	PTX  Kind = "ptx"
	// IR is any other input to a compiler, such as that of link-time optimisation.
	IR Kind = "ir"
)

// Target is what one image is built for.
type Target struct {
	Kind Kind
	SM   int
	// Suffix is "a" for that SM number alone, "f" for its family, or empty.
	Suffix string
	// Version is that of the PTX language, as 10 × major + minor.
	Version int
}

func (t Target) String() string { return fmt.Sprintf("sm_%d%s", t.SM, t.Suffix) }

// Compare orders targets: machine code first, and then by SM number.
func (t Target) Compare(u Target) int {
	return cmp.Or(cmp.Compare(u.Kind, t.Kind), cmp.Compare(t.SM, u.SM), cmp.Compare(t.Suffix, u.Suffix), cmp.Compare(t.Version, u.Version))
}

// Unit is the targets of one source file. A card needs any one of them to run that file's kernels.
type Unit []Target

// Images counts a file's images for one target, also those with no kernel.
type Images struct {
	Target
	Count int
}

// Revision names what Read finds. It must change whenever that does, since results are cached.
const Revision = "fatbin 1"

// Binary is the device code in one file.
type Binary struct {
	// Format says what holds the code, in words that "of CUDA 13" can follow.
	Format string
	Images []Images // in order of target
	// Units lists each distinct unit that has kernels.
	Units []Unit
	// Relocatable lists the units that were linked into those. The driver may link them again for another card.
	Relocatable []Unit
	// Toolkit is the major version of the CUDA that built it or that it links to, or 0 if that is unknown.
	Toolkit int
	// Machine and RunPath are set for a host's file.
	Machine elf.Machine
	RunPath []string
}

// Read gives a Binary with no images and no toolkit for a file that has nothing of CUDA.
func Read(file *io.SectionReader) (*Binary, error) {
	b := &Binary{}
	start := make([]byte, min(file.Size(), 20))
	if _, err := io.ReadFull(io.NewSectionReader(file, 0, file.Size()), start); err != nil {
		return nil, err
	}
	const machineOffset = 18
	var err error
	switch {
	case bytes.HasPrefix(start, []byte(containerMagic)):
		b.Format = "fatbin"
		b.Units, err = newWalker(b).units(file)
		if err == nil && len(b.Images) == 0 {
			err = errors.New("the fatbin holds no code")
		}
	case !bytes.HasPrefix(start, []byte(elf.ELFMAG)):
		err = b.readPTX(file)
	case bytes.HasPrefix(start[min(machineOffset, len(start)):], []byte{byte(elf.EM_CUDA), 0}):
		err = b.readCubin(file)
	default:
		err = b.readHost(file)
	}
	return b, err
}

func (b *Binary) count(t Target) {
	i, found := slices.BinarySearchFunc(b.Images, t, Images.Compare)
	if !found {
		b.Images = slices.Insert(b.Images, i, Images{Target: t})
	}
	b.Images[i].Count++
}

func (b *Binary) only(t Target, hasKernels bool) {
	if b.count(t); hasKernels {
		b.Units = []Unit{{t}}
	}
}

func (b *Binary) readCubin(file *io.SectionReader) error {
	const most = 64 << 20 // it is read whole
	if file.Size() > most {
		return fmt.Errorf("the cubin has %d bytes, and the limit is %d", file.Size(), most)
	}
	data := make([]byte, file.Size())
	if _, err := file.ReadAt(data, 0); err != nil {
		return err
	}
	id, err := cubin.Identify(data)
	if err != nil {
		return err
	}
	t := Target{Kind: SASS, SM: id.InstructionSet}
	if id.Specific {
		t.Suffix = "a"
	}
	b.Format, b.Toolkit = "cubin", id.Toolkit
	b.only(t, id.HasKernels)
	return nil
}

const ptxGap = `(?:\s|//[^\n]*\n|/\*(?s:.*?)\*/)*`

// A script that only quotes some PTX is none, so the directives must come first.
var ptxStart = regexp.MustCompile(`^\x{FEFF}?` + ptxGap + `\.version\s+(\d\d?)\.(\d)(?:` + ptxGap + `\.target\s+(?:\w+\s*,\s*)*(?:sm|compute)_(\d{2,3})([af]?)\W)?`)

func (b *Binary) readPTX(file *io.SectionReader) error {
	start, err := io.ReadAll(io.NewSectionReader(file, 0, 16<<10))
	found := ptxStart.FindStringSubmatch(string(start))
	if err != nil || found == nil {
		return err
	} else if found[3] == "" {
		return errors.New("the PTX is truncated or damaged: no .target such as sm_90 follows its .version")
	}
	version, _ := strconv.Atoi(found[1] + found[2])
	sm, _ := strconv.Atoi(found[3])
	b.Format = "PTX"
	b.only(Target{PTX, sm, found[4], version}, true)
	return nil
}

// Wheels rename the libraries that they bundle, as in libcudart-9335f6a2.so.12.
var runtimeLibrary = regexp.MustCompile(`^libcudart(?:-\w+)?\.so\.(\d\d)\b`)

func (b *Binary) readHost(file *io.SectionReader) error {
	f, err := hostelf.Open(file)
	if errors.Is(err, hostelf.ErrOtherFormat) {
		return nil
	} else if err != nil {
		return err
	}
	b.Machine = f.Machine
	w := newWalker(b)
	for _, s := range []struct {
		name string
		into *[]Unit
	}{{".nv_fatbin", &b.Units}, {"__nv_relfatbin", &b.Relocatable}} {
		section, err := f.Section(s.name)
		if err != nil {
			return err
		}
		if *s.into, err = w.units(section); err != nil {
			return err
		}
	}
	if len(b.Units) == 0 {
		b.Units, b.Relocatable = b.Relocatable, nil
	}
	if b.Format = "with device code"; len(b.Images) == 0 {
		b.Format = "linked to the runtime"
	}
	needed, neededErr := f.Dynamic(elf.DT_NEEDED)
	for _, library := range needed {
		if found := runtimeLibrary.FindStringSubmatch(library); found != nil {
			major, _ := strconv.Atoi(found[1])
			b.Toolkit = max(b.Toolkit, major)
		}
	}
	b.RunPath, err = f.RunPath()
	return cmp.Or(neededErr, err)
}
