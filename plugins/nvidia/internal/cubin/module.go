// Package cubin reads and writes the ELF files that hold compiled NVIDIA kernels.
package cubin

import (
	"fmt"
	"strconv"
	"strings"
)

// MaxBytes is the size of the largest file that Parse reads.
const MaxBytes = 256 << 20

// Module is a cubin's contents. Its byte slices alias the parsed file.
type Module struct {
	InstructionSet int
	// Specific marks a target such as sm_90a, which runs on that SM number alone.
	Specific bool
	Kernels  []Kernel
}

// Kernel is an entry point with everything that a launch of it needs.
type Kernel struct {
	Name           string
	InstructionSet int
	Code           []byte // with end padding
	Registers      int
	Barriers       int
	// SharedBytes is the static shared memory, without the bytes that the hardware
	// reserves at its start, on every architecture.
	SharedBytes int
	StackBytes  int
	// MaxBlock and RequiredBlock are zero unless the source declares them.
	// MaxBlock bounds the product of the block's sizes.
	MaxBlock, RequiredBlock [3]uint32

	ParameterBase  int // offset of the parameters in constant bank 0
	ParameterBytes int
	Parameters     []Parameter
	// Banks holds the contents of the constant banks other than 0, by number.
	Banks map[int][]byte

	// NeedsLoader names what only the CUDA driver can set up for this kernel, such
	// as a module global or a call to printf. It is empty for a kernel that runs
	// from Code and Banks alone.
	NeedsLoader string
	// Globals is set if they are all that NeedsLoader stands for. Any host can then
	// run the kernel: it places them once for the module, and links the banks.
	Globals *Globals
}

// Parameter is one kernel argument. Its offset counts from Kernel.ParameterBase.
type Parameter struct {
	Offset, Size int
}

// sourceName reads the name, such as "layers::scale", in a C++ function's symbol.
func sourceName(symbol string) string {
	rest, mangled := strings.CutPrefix(symbol, "_Z")
	rest, nested := strings.CutPrefix(rest, "N")
	var parts []string
	for mangled && (nested || parts == nil) {
		rest = strings.TrimPrefix(rest, "L") // static
		text := strings.TrimLeft(rest, "0123456789")
		length, err := strconv.Atoi(rest[:len(rest)-len(text)])
		if err != nil || length > len(text) {
			break
		}
		parts, rest = append(parts, text[:length]), text[length:]
	}
	return strings.Join(parts, "::")
}

// Kernel finds an entry point by its symbol, or by its name in C++ if no other has that. An empty name picks the only one.
func (m *Module) Kernel(name string) (Kernel, error) {
	var alike []Kernel
	for _, k := range m.Kernels {
		if k.Name == name || name == "" && len(m.Kernels) == 1 {
			return k, nil
		} else if name != "" && strings.HasSuffix("::"+sourceName(k.Name), "::"+name) {
			alike = append(alike, k)
		}
	}
	listed := m.Kernels
	if len(alike) == 1 {
		return alike[0], nil
	} else if alike != nil {
		listed = alike
	}
	names := make([]string, len(listed))
	for i, k := range listed {
		names[i] = fmt.Sprintf("%.200q", k.Name)
	}
	const shown = 12
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	list := strings.Join(names, ", ")
	switch {
	case len(names) == 0:
		return Kernel{}, fmt.Errorf("the cubin has no kernel; declare one __global__")
	case alike != nil:
		return Kernel{}, fmt.Errorf("the cubin has several kernels called %q; name one by its symbol: %s", name, list)
	case name == "":
		return Kernel{}, fmt.Errorf("the cubin has several kernels; name one as the entry: %s", list)
	}
	return Kernel{}, fmt.Errorf("the cubin has no kernel %q; it has %s", name, list)
}
