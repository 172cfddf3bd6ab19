package sass

import (
	"errors"
	"fmt"
	"slices"
)

const (
	maxRegisters = 255
	// The fewest cycles that ptxas leaves between a fixed-latency result and its use.
	registerLatency       = 4
	shortLatency          = 2 // uniform results, and staggered pairs
	branchPredicateCycles = 12
	scoreboardLatency     = 2
)

// check holds a decoded program to the rules that span instructions.
func (a *Architecture) check(program []Instruction) *InstructionError {
	if len(program) == 0 {
		return &InstructionError{0, errors.New("the program is empty")}
	}
	uses := registerUses(program)
	hazards, complete := findHazards(program, uses)
	if !complete {
		return &InstructionError{0, errors.New("too many results stay in flight over too many paths to check; wait for scoreboards sooner")}
	}
	stalls, loaded := a.findShortStalls(program, uses), map[location]bool{}
	for _, u := range uses {
		for _, l := range u.writes {
			loaded[l] = true
		}
	}
	for i := range program {
		for _, err := range []error{checkAlone(program, i, loaded), hazards[i], stalls[i]} {
			if err != nil {
				return &InstructionError{i, err}
			}
		}
	}
	return nil
}

func checkAlone(program []Instruction, i int, loaded map[location]bool) error {
	in := &program[i]
	target, descriptor := in.Operand('t'), in.Operand('m').Descriptor
	switch {
	case in.Registers() > maxRegisters:
		return fmt.Errorf("the hardware keeps two of a thread's %d registers, so the last usable one is R%d", maxRegisters, maxRegisters-3)
	case in.Control.Reuse != 0 && !in.Control.Yield:
		return errors.New("reuse flags need the yield bit")
	case target.Kind == Target && (target.Value%InstructionBytes != 0 || target.Value < 0 || target.Value >= int64(len(program))*InstructionBytes):
		return fmt.Errorf("the target %#x is no instruction of this program", target.Value)
	case descriptor != nil && descriptor.Number != Zero && !loaded[locate(*descriptor)]:
		return fmt.Errorf("nothing loads the descriptor %s; load it from constant bank 0, or leave desc[…] out", descriptor.registerName())
	case i == len(program)-1 && runsOffEnd(program):
		return errors.New("the program can run past its last instruction; end it with EXIT")
	}
	return nil
}

func runsOffEnd(program []Instruction) bool {
	for i := len(program) - 1; i >= 0; i-- {
		if program[i].form.name != "NOP" {
			return program[i].Continues()
		}
	}
	return true
}

// Continues reports whether the instruction after a decoded one can run next.
func (in *Instruction) Continues() bool {
	switch in.Mnemonic {
	case "EXIT", "BRA", "BRX", "BRXU", "RET.REL.NODEC":
		p := in.Operand('p')
		return in.Guarded() || p.Number != True || p.Negate
	}
	return in.Mnemonic != "BPT.TRAP" || in.Guarded()
}

// findShortStalls finds, by index, the instructions that come too soon after one that they depend on.
func (a *Architecture) findShortStalls(program []Instruction, uses []use) map[int]error {
	found := map[int]error{}
	// A path takes at most one branch: a second one outlasts every latency.
	var follow func(source, at, cycles int, branched bool)
	follow = func(source, at, cycles int, branched bool) {
		if cycles > 0 {
			if err := a.checkDistance(program, uses, source, at, cycles); err != nil {
				found[at] = err
			}
		}
		if cycles += max(1, program[at].Control.Stall); cycles >= branchPredicateCycles {
			return
		}
		if uses[at].jump >= 0 && !branched {
			follow(source, uses[at].jump, cycles, true)
		}
		if at+1 < len(program) && program[at].Continues() {
			follow(source, at+1, cycles, branched)
		}
	}
	for i := range program {
		follow(i, i, 0, false)
	}
	return found
}

func (a *Architecture) checkDistance(program []Instruction, uses []use, i, j, cycles int) error {
	source, user := &program[i], &program[j]
	if c := source.Control; cycles < scoreboardLatency && user.Control.Wait&(c.Write.Mask()|c.Read.Mask()) != 0 {
		return fmt.Errorf("this waits on a scoreboard that the previous instruction sets, so that one needs a stall of at least %d", scoreboardLatency)
	}
	if source.form.queue != 0 || opposite(source.Guard, user.Guard) {
		return nil
	}
	for _, l := range uses[i].writes {
		needed := registerLatency
		if l.kind == Predicate && (user.form.name == "EXIT" || user.form.name == "BRA") {
			needed = branchPredicateCycles
		} else if l.kind != Register && l.kind != Predicate || a.staggeredPairs && (user.wideProduct() || source.wideProduct()) {
			needed = shortLatency
		}
		if cycles < needed && slices.Contains(uses[j].reads, l) {
			return fmt.Errorf("%s is read %d cycles after %s writes it, and needs at least %d; raise the stall counts between them",
				l, cycles, source.form.name, needed)
		}
	}
	return nil
}

func (in *Instruction) wideProduct() bool {
	return in.Has("WIDE") || in.form.name == "IMAD" && in.Has("HI")
}

// MissedWaits finds, by index, the instructions that some path reaches with one
// of their registers still in flight. Instructions that did not decode end a path.
func MissedWaits(program []Instruction) map[int]error {
	hazards, _ := findHazards(program, registerUses(program))
	return hazards
}
