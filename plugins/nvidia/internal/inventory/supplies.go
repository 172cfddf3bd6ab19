// Package inventory describes real and modelled cards as devices with supplies, and keeps their health up to date.
package inventory

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/program"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
	"github.com/sched/sched/protocol/schedv1"
)

// VisibilityVariable lists the cards that a CUDA process may use.
const VisibilityVariable = "CUDA_VISIBLE_DEVICES"

// sharedWithoutOptIn is what a block may have on every card, also one for which we have no row.
const sharedWithoutOptIn = 48 << 10

// facts are what supplies are made from.
type facts struct {
	sm            int
	memoryBytes   uint64
	driverVersion string
	// direct is false where the direct path refuses the card, as under MIG.
	direct, uvm, libcuda bool
	// The evidence for what was asked of the card, and for what follows from its architecture.
	found, limits, classes contract.Evidence
}

func (f facts) supplies() []*schedv1.Supply {
	var all []contract.Supply
	add := func(name string, amount uint64, text string, evidence contract.Evidence) {
		all = append(all, contract.Supply{Name: name, Amount: amount, Text: text, Evidence: evidence})
	}
	a, unknown := arch.Lookup(f.sm)
	shared := uint64(sharedWithoutOptIn)
	if unknown == nil {
		shared = uint64(a.MaxSharedBytes)
	}
	branch, _, _ := strings.Cut(f.driverVersion, ".")
	version, _ := strconv.ParseUint(branch, 10, 32)

	add(program.InstructionSet, uint64(f.sm), fmt.Sprintf("sm_%d", f.sm), f.found)
	add(program.RegistersPerThread, arch.MaxRegistersPerThread, "", f.limits)
	add(program.ThreadsPerBlock, arch.MaxThreadsPerBlock, "", f.limits)
	add(program.SharedBytes, shared, jobspec.FormatBytes(shared), f.limits)
	add(program.VideoMemory, f.memoryBytes, jobspec.FormatBytes(f.memoryBytes), f.found)
	// A few releases lack the layouts of their own branch, and must not pass for it.
	listed := slices.ContainsFunc(abi.Branches(), func(b *abi.Branch) bool { return b.Number == int(version) })
	if _, odd := abi.ForVersion(f.driverVersion); odd == nil || !listed {
		add(program.DriverBranch, contract.TextWord(f.driverVersion), branch, f.found)
	}
	if unknown == nil && f.direct {
		add(program.ComputeClass, uint64(a.ComputeClass), program.ClassText(a), f.classes)
	}
	if f.uvm {
		add(program.UnifiedMemory, 1, "", f.found)
	}
	add(program.RegistersPerBlock, arch.RegistersPerBlock, "", f.limits)
	add(program.DriverVersion, version, f.driverVersion, f.found)
	if f.libcuda {
		add(program.CUDALibrary, 1, "", f.found)
	}
	return schedv1.FromSupplies(all)
}

// Supply finds a device's supply by name. It is nil if the device has none.
func Supply(d *schedv1.Device, name string) *schedv1.Supply {
	for _, s := range d.GetSupplies() {
		if s.GetName() == name {
			return s
		}
	}
	return nil
}
