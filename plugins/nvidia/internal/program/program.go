// Package program turns a plan into what a card of one instruction set runs: kernels,
// launches and an arena. It also derives the demands that those make.
package program

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/cubin"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
	"github.com/sched/sched/plugins/sdk/plan"
)

// Dialect is this backend's part of the plan format.
var Dialect = plan.Dialect{
	Keys:     []string{"instruction_set", "lifecycle", "arena"},
	Kernels:  []string{"target-gather"},
	CodeKeys: []string{"cubin", "sass"},
}

// Lifecycle says how the host reaches the card.
type Lifecycle string

// The lifecycles, as a plan names them.
const (
	UVM      Lifecycle = "uvm"
	DirectRM Lifecycle = "direct-rm"
	CUDA     Lifecycle = "cuda"
)

const addressBytes = 8

// Program is a plan for one instruction set.
type Program struct {
	InstructionSet int
	Lifecycle      Lifecycle
	Arena          arena.Plan
	Buffers        []arena.Buffer // in the plan's order
	Launches       []Launch

	// Where the plan settles these, for the origins of demands.
	setOrigin, arenaOrigin, lifecycleOrigin string
	// tooLargeElsewhere says why another instruction set has no program, though its kernels exist.
	tooLargeElsewhere error
}

// Kernel is code with its resources. Launches of the same kernel share one.
type Kernel struct {
	cubin.Kernel
	// File is the cubin that it came from, or nil for code that we encoded.
	File *File
}

// File is a parsed cubin.
type File struct {
	*cubin.Module
	Image []byte
}

// Launch is one run of a kernel.
type Launch struct {
	Kernel        *Kernel
	Place         string // in the job file
	Grid, Block   [3]uint32
	DynamicShared uint32
	Args          []Arg
}

// Arg is a number's bytes, or else the address of the buffer with that index.
type Arg struct {
	Scalar []byte
	Buffer int
}

// Values gives the bytes of each argument, once the buffers have addresses.
func (l Launch) Values(addresses []uint64) [][]byte {
	values := make([][]byte, len(l.Args))
	for i, arg := range l.Args {
		if values[i] = arg.Scalar; arg.Scalar == nil {
			values[i] = binary.LittleEndian.AppendUint64(nil, addresses[arg.Buffer])
		}
	}
	return values
}

func (l Launch) String() string { return fmt.Sprintf("%s at %s", l.Kernel.Name, l.Place) }

// Compile checks a plan, and returns a program for each instruction set that it can run on, oldest first.
func Compile(p *plan.Plan) ([]*Program, error) {
	c := newCompiler(p)
	lifecycle, arenaName := string(UVM), "fitted"
	err := cmp.Or(
		p.Own["lifecycle"].Text(&lifecycle, string(UVM), string(DirectRM), string(CUDA)),
		p.Own["arena"].Text(&arenaName, "fitted", arena.Coppelius().Name),
		readInstructionSet(p.Own["instruction_set"], &c.wanted))
	if err != nil {
		return nil, err
	}
	c.lifecycle = Lifecycle(lifecycle)

	builds := make([][]Launch, len(p.Launches))
	for i, l := range p.Launches {
		if builds[i], err = c.builds(l); err != nil {
			return nil, err
		}
	}
	common := Program{
		Lifecycle:       c.lifecycle,
		setOrigin:       origin(p.Own["instruction_set"], "instruction_set", ""),
		arenaOrigin:     origin(p.Own["arena"], "arena: "+arenaName, "the plan's buffers"),
		lifecycleOrigin: origin(p.Own["lifecycle"], "lifecycle: "+lifecycle, "the default lifecycle, uvm"),
	}
	if common.Arena, common.Buffers, err = place(p, arenaName); err != nil {
		return nil, err
	}
	if err := c.checkTargets(); err != nil {
		return nil, err
	}
	return c.choose(common, builds)
}

func origin(v *plan.Value, given, otherwise string) string {
	if v == nil {
		return otherwise
	}
	return given + " at " + v.Place()
}

var instructionSetForm = regexp.MustCompile(`^(?:sm_?)?([1-9]\d?)\.?(\d)$`)

// ParseInstructionSet reads 86, 8.6, sm86 or sm_86.
func ParseInstructionSet(text string) (int, error) {
	parts := instructionSetForm.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return 0, fmt.Errorf("%.40q is not an instruction set such as 86 or sm_90", text)
	}
	return strconv.Atoi(parts[1] + parts[2])
}

func readInstructionSet(v *plan.Value, into *int) (err error) {
	var text string
	if err := v.Text(&text); err != nil || v == nil {
		return err
	}
	if *into, err = ParseInstructionSet(text); err != nil {
		return v.Errorf("instruction_set: %w", err)
	}
	return nil
}

// choose makes a program for each instruction set for which every launch has a build.
func (c *compiler) choose(common Program, builds [][]Launch) ([]*Program, error) {
	possible := map[int][]Launch{}
	for _, a := range arch.All() {
		possible[a.SM] = nil
	}
	if c.lifecycle == CUDA {
		// The CUDA driver also knows the cards for which we have no row.
		for _, build := range slices.Concat(builds...) {
			possible[build.Kernel.InstructionSet] = nil
		}
	}
	if c.wanted != 0 {
		if _, err := arch.Lookup(c.wanted); err != nil && c.lifecycle != CUDA {
			return nil, c.plan.Own["instruction_set"].Errorf("%w, or lifecycle: cuda with a cubin", err)
		}
		possible = map[int][]Launch{c.wanted: nil}
	}
	for i, options := range builds {
		before := slices.Sorted(maps.Keys(possible))
		for _, set := range before {
			if build, ok := c.newest(options, set); ok {
				possible[set] = append(possible[set], build)
			} else {
				delete(possible, set)
			}
		}
		if len(possible) == 0 {
			return nil, c.plan.Launches[i].At.Errorf("%w", c.misfit(options, before))
		}
	}
	return c.thatFit(common, possible)
}

// misfit says why none of a launch's builds runs on the instruction sets that are still possible.
func (c *compiler) misfit(builds []Launch, possible []int) error {
	var built, direct []int
	for _, build := range builds {
		built = append(built, build.Kernel.InstructionSet)
	}
	usable := c.lifecycle == CUDA
	for _, a := range arch.All() {
		_, runs := c.newest(builds, a.SM)
		direct, usable = append(direct, a.SM), usable || runs
	}
	k := builds[0].Kernel
	has := fmt.Sprintf("%s is built for %s", k.Name, setNames(built, " and "))
	switch {
	case !usable:
		return fmt.Errorf("%s, but lifecycle %s drives only %s; build it for one of those (nvcc -cubin -arch=%s), or add lifecycle: cuda",
			has, c.lifecycle, setNames(direct, ", "), setName(direct[0]))
	case k.File == nil:
		return fmt.Errorf("%s, but the rest of the plan needs %s; for other cards give the kernel as a cubin", has, setNames(possible, " or "))
	}
	return fmt.Errorf("%s, but the rest of the plan needs %s; build it for that", has, setNames(possible, " or "))
}

// thatFit leaves out the instruction sets on which a step is too large. Newer ones take more room for a launch.
func (c *compiler) thatFit(common Program, possible map[int][]Launch) (programs []*Program, err error) {
	var tooLarge error
	for _, set := range slices.Sorted(maps.Keys(possible)) {
		p := common
		p.InstructionSet, p.Launches = set, possible[set]
		if launch, err := p.checkRoom(); err == nil {
			programs = append(programs, &p)
		} else if tooLarge == nil {
			tooLarge = c.plan.Launches[launch].At.Errorf("%w", err)
		}
	}
	if len(programs) == 0 {
		return nil, tooLarge
	}
	for _, p := range programs {
		p.tooLargeElsewhere = tooLarge
	}
	return programs, nil
}

// loads is CUDA's rule: a card takes code of its own major version, and no higher minor.
func loads(card, built int) bool { return built/10 == card/10 && built <= card }

// Encoding picks the instruction set in which to encode a built-in kernel for a card.
func Encoding(card int, lifecycle Lifecycle) (set int, ok bool) {
	if a, err := arch.Lookup(card); err == nil && lifecycle != CUDA {
		return a.Encoding, true
	}
	for _, set := range sass.InstructionSets() {
		if loads(card, set) {
			return set, true
		}
	}
	return 0, false
}

// newest picks the newest build that a card runs.
func (c *compiler) newest(builds []Launch, card int) (best Launch, ok bool) {
	encoding, _ := Encoding(card, c.lifecycle)
	for _, build := range builds {
		k := build.Kernel
		runs := k.InstructionSet == encoding
		if k.File != nil {
			runs = k.InstructionSet == card || loads(card, k.InstructionSet) && !k.File.Specific
		}
		if runs && (!ok || k.InstructionSet > best.Kernel.InstructionSet) {
			best, ok = build, true
		}
	}
	return best, ok
}

func setName(set int) string { return fmt.Sprintf("sm_%d", set) }

func setNames(sets []int, separator string) string {
	names := make([]string, len(sets))
	for i, set := range sets {
		names[i] = setName(set)
	}
	return strings.Join(names, separator)
}
