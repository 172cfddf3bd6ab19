package program

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/protocol/contract"
	"github.com/sched/sched/protocol/jobspec"
)

// The names of demands and supplies.
const (
	InstructionSet     = "instruction-set"
	RegistersPerThread = "registers-per-thread"
	ThreadsPerBlock    = "threads-per-block"
	SharedBytes        = "shared-bytes-per-block"
	VideoMemory        = "video-memory-bytes"
	DriverBranch       = "driver-branch"
	ComputeClass       = "compute-class"
	UnifiedMemory      = "unified-memory"
	RegistersPerBlock  = "registers-per-block"
	DriverVersion      = "driver-version"
	CUDALibrary        = "cuda-library"
)

// Alternatives lists a program's demands in the order of admission, once for each driver branch that can host it.
func (p *Program) Alternatives() [][]contract.Demand {
	first := p.Launches[0]
	own := []contract.Demand{
		{
			Name: InstructionSet, Kind: contract.Feature, Bound: contract.Exactly,
			Amount: uint64(p.InstructionSet), Text: setName(p.InstructionSet), Origin: cmp.Or(p.setOrigin, first.String()),
			Remedy: p.instructionSetRemedy(),
		},
		p.most(RegistersPerThread, func(l Launch) uint64 { return uint64(l.Kernel.Registers) },
			"Compile the kernel with fewer registers (ptxas --maxrregcount)."),
		p.most(ThreadsPerBlock, func(l Launch) uint64 { return threads(l.Block) },
			"Use a smaller block and a larger grid."),
		p.most(SharedBytes, Launch.sharedBytes,
			"Use less shared memory in each block, such as smaller tiles."),
		{
			Name: VideoMemory, Kind: contract.Resource, Bound: contract.AtLeast, Amount: p.Arena.Bytes, Origin: p.arenaOrigin,
			Remedy: p.memoryRemedy(),
		},
	}
	for i, d := range own {
		if d.Name == SharedBytes || d.Name == VideoMemory {
			own[i].Text = jobspec.FormatBytes(d.Amount)
		}
	}
	registerFile := p.most(RegistersPerBlock, registersPerBlock,
		"Registers and threads limit each other: use a smaller block, or compile with fewer registers (ptxas --maxrregcount).")

	var alternatives [][]contract.Demand
	for _, host := range p.hostDemands() {
		alternatives = append(alternatives, slices.Concat(own, host, []contract.Demand{registerFile}))
	}
	return alternatives
}

func (p *Program) instructionSetRemedy() string {
	switch {
	case p.setOrigin != "":
		return "Change instruction_set, or leave it out to allow every one that the kernels exist for."
	case p.tooLargeElsewhere != nil:
		return fmt.Sprintf("On other cards the step is too large: %v.", p.tooLargeElsewhere)
	case !slices.ContainsFunc(p.Launches, func(l Launch) bool { return l.Kernel.File != nil }):
		return "For other cards give each kernel as a cubin, with lifecycle: cuda if the direct path does not know them."
	case p.Lifecycle != CUDA:
		return "Add a cubin for the cards' instruction set to each launch's list, and lifecycle: cuda if the direct path does not know them."
	}
	return "Add a cubin for the cards' instruction set to each launch's list."
}

func (p *Program) memoryRemedy() string {
	if p.Arena.Name == arena.Coppelius().Name {
		return "Leave out arena, to have one sized to fit the buffers."
	}
	return "Use smaller buffers, or shard the plan over nodes with {rank}."
}

// most demands the largest amount of any launch.
func (p *Program) most(name string, amount func(Launch) uint64, remedy string) contract.Demand {
	l := slices.MaxFunc(p.Launches, func(a, b Launch) int { return cmp.Compare(amount(a), amount(b)) })
	return contract.Demand{Name: name, Kind: contract.Resource, Bound: contract.AtLeast, Amount: amount(l), Origin: l.String(), Remedy: remedy}
}

// registersPerBlock counts as the card does: a warp takes registers in units of
// 256, and each quarter of the register file serves every fourth warp.
func registersPerBlock(l Launch) uint64 {
	perWarp := (uint64(max(l.Kernel.Registers, 1))*32 + 255) / 256 * 256
	return perWarp * ((threads(l.Block) + 127) / 128 * 4)
}

func (p *Program) hostDemands() (hosts [][]contract.Demand) {
	if p.Lifecycle == CUDA {
		return [][]contract.Demand{{
			{
				Name: CUDALibrary, Kind: contract.Feature, Bound: contract.AtLeast, Amount: 1, Origin: p.lifecycleOrigin,
				Remedy: "This lifecycle needs a real card and libcuda.so.1. Leave out lifecycle to run on the kernel driver alone, or on a modelled card.",
			},
			p.leastDriver(),
		}}
	}
	a, _ := arch.Lookup(p.InstructionSet) // only the cuda lifecycle has programs without a row
	for _, branch := range abi.Branches() {
		host := []contract.Demand{
			{
				Name: DriverBranch, Kind: contract.ABI, Bound: contract.Exactly,
				Amount: contract.TextWord(branch.Text()), Text: strconv.Itoa(branch.Number), Origin: p.lifecycleOrigin,
				Remedy: "The direct path knows the ioctl layouts of these branches only. Add lifecycle: cuda to the plan.",
			},
			{
				Name: ComputeClass, Kind: contract.Feature, Bound: contract.Exactly,
				Amount: uint64(a.ComputeClass), Text: ClassText(a), Origin: p.lifecycleOrigin,
				Remedy: "A card offers none under MIG or confidential computing. Add lifecycle: cuda to the plan.",
			},
		}
		if p.Lifecycle == UVM {
			host = append(host, contract.Demand{
				Name: UnifiedMemory, Kind: contract.Feature, Bound: contract.AtLeast, Amount: 1, Origin: p.lifecycleOrigin,
				Remedy: "Load the nvidia-uvm module on the node (nvidia-modprobe -u -c 0), or add lifecycle: direct-rm to the plan.",
			})
		}
		hosts = append(hosts, host)
	}
	return hosts
}

// ClassText words an architecture's compute class.
func ClassText(a *arch.Arch) string { return fmt.Sprintf("0x%X", a.ComputeClass) }

// leastDriver is the oldest driver that loads every kernel: that of CUDA 12.0, of 12.8 for
// Blackwell, and of 13.0 where an older architecture's cubin has the ELF layout that came with it.
func (p *Program) leastDriver() contract.Demand {
	const abiVersionOffset, newLayout = 8, 8
	d := p.most(DriverVersion, func(l Launch) uint64 {
		switch k := l.Kernel; {
		case k.InstructionSet >= 100:
			return 570
		case k.File != nil && k.File.Image[abiVersionOffset] >= newLayout:
			return 580
		}
		return 525
	}, "Build the cubin with an older toolkit, or upgrade the driver.")
	d.Kind = contract.ABI
	return d
}

// Needs gathers the demands of a job's ranks. Any rank may land on any of the job's cards,
// so an alternative holds only if every rank has it, and then with the largest amounts.
type Needs struct {
	Alternatives [][]contract.Demand
	started      bool
}

// Add takes in the programs of one more rank.
func (n *Needs) Add(programs []*Program) error {
	var merged [][]contract.Demand
	for _, p := range programs {
		for _, next := range p.Alternatives() {
			i := slices.IndexFunc(n.Alternatives, func(earlier []contract.Demand) bool { return sameCards(earlier, next) })
			if n.started && i < 0 {
				continue
			}
			for j := range next {
				if i >= 0 && n.Alternatives[i][j].Amount >= next[j].Amount {
					next[j] = n.Alternatives[i][j]
				}
			}
			merged = append(merged, next)
		}
	}
	if n.Alternatives, n.started = merged, true; len(merged) == 0 {
		return errors.New("the ranks' kernels have no instruction set in common; build them all for the same cards")
	}
	return nil
}

func sameCards(a, b []contract.Demand) bool {
	return slices.EqualFunc(a, b, func(x, y contract.Demand) bool { return x.Bound == contract.AtLeast || x.Amount == y.Amount })
}
