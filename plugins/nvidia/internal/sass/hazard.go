package sass

import (
	"fmt"
	"slices"
)

// location is one register or predicate.
type location struct {
	kind   Kind
	number int
}

func locate(o Operand) location { return location{o.Kind, o.Number} }

func (l location) String() string { return (&Operand{Kind: l.kind, Number: l.number}).registerName() }

type use struct {
	reads, writes []location
	waits         int
	jump          int // the index of a branch's target, or -1
	joined        bool
}

func registerUses(program []Instruction) []use {
	uses := make([]use, len(program))
	for i := range program {
		in, u := &program[i], &uses[i]
		u.waits, u.jump = in.Control.Wait, -1
		if in.form == nil {
			continue
		}
		in.registers(func(o Operand) {
			for n := range o.Width {
				if l := (location{o.Kind, o.Number + n}); o.Written {
					u.writes = append(u.writes, l)
				} else {
					u.reads = append(u.reads, l)
				}
			}
		})
		switch in.form.name {
		case "DEPBAR":
			u.waits |= 1 << in.Operand('i').Value
		case "BRA", "CALL":
			if to := in.Operand('t').Value / InstructionBytes; to >= 0 && to < int64(len(program)) {
				u.jump, uses[to].joined = int(to), true
			}
		}
	}
	return uses
}

func opposite(a, b Operand) bool { return locate(a) == locate(b) && a.Negate != b.Negate }

// flight is a register that an instruction has yet to write, or yet to read.
type flight struct {
	at       int // the instruction that the path has reached
	location location
	reading  bool
	queue    trait
	landsOn  int  // waiting on any of these scoreboards ends it
	follows  bool // it lands before any later result of its queue
	guard    location
	negated  bool
}

// inOrder are the queues whose results arrive in the order of issue. All queues read operands in order.
const inOrder = viaShared | viaMath | viaDouble

type hazardSearch struct {
	program []Instruction
	uses    []use
	seen    map[flight]bool
	found   map[int]error
	budget  int
}

// findHazards follows each result and operand of a varying-latency instruction
// along every path, until a wait covers it or something touches it too early.
func findHazards(program []Instruction, uses []use) (hazards map[int]error, complete bool) {
	s := hazardSearch{program, uses, map[flight]bool{}, map[int]error{}, 1 << 26}
	for i := range program {
		in := &program[i]
		if in.form == nil || in.form.queue == 0 {
			continue
		}
		f := flight{at: i + 1, queue: in.form.queue, landsOn: in.Control.Write.Mask(), guard: locate(in.Guard), negated: in.Guard.Negate}
		f.follows = f.queue&inOrder != 0 || f.landsOn == 0 && f.queue != viaGlobal
		for _, f.location = range uses[i].writes {
			result := f
			if in.form.name == "ATOM" && f.location.kind == Predicate { // known once the address is read
				result.landsOn |= in.Control.Read.Mask()
			}
			s.follow(result, in)
		}
		f.reading, f.landsOn = true, f.landsOn|in.Control.Read.Mask()
		for _, f.location = range uses[i].reads {
			if f.location.kind == Register && f.queue&(viaGlobal|viaShared) != 0 && !slices.Contains(uses[i].writes, f.location) {
				s.follow(f, in)
			}
		}
	}
	return s.found, s.budget > 0
}

func (s *hazardSearch) follow(start flight, source *Instruction) {
	const rememberCost = 256 // keeps the map within tens of megabytes
	for paths := []flight{start}; len(paths) > 0; {
		f := paths[len(paths)-1]
		paths = paths[:len(paths)-1]
		for ; f.at < len(s.program) && s.budget > 0; f.at++ {
			s.budget--
			in, u := &s.program[f.at], &s.uses[f.at]
			if u.joined {
				if s.seen[f] {
					break
				}
				s.seen[f] = true
				s.budget -= rememberCost
			}
			if in.form == nil || u.waits&f.landsOn != 0 || s.touches(&f, source) {
				break
			}
			if u.jump >= 0 {
				taken := f
				taken.at = u.jump
				paths = append(paths, taken)
			}
			if !in.Continues() || in.form.name == "CALL" && !in.Guarded() {
				break
			}
		}
	}
}

// touches applies one instruction to a flight, and reports whether the path ends there.
func (s *hazardSearch) touches(f *flight, source *Instruction) bool {
	in, u := &s.program[f.at], &s.uses[f.at]
	reads, writes := slices.Contains(u.reads, f.location), slices.Contains(u.writes, f.location)
	if locate(in.Guard) == f.guard && in.Guard.Negate != f.negated {
		reads, writes = false, false
	}
	if slices.Contains(u.writes, f.guard) { // the opposite guard no longer rules the source out
		f.guard, f.negated = location{Predicate, True}, false
	}
	switch {
	case f.reading && in.form.queue != 0:
		f.landsOn |= in.Control.Read.Mask() | in.Control.Write.Mask()
		return writes || reads && in.form.queue == f.queue
	case f.reading && writes:
		s.found[f.at] = fmt.Errorf("%s is overwritten while %s may still have to read it; %s", f.location, source.form.name, remedy("read", source.Control.Read))
		return true
	case f.reading:
	case reads, writes && in.form.queue != f.queue:
		s.found[f.at] = fmt.Errorf("%s is used before %s has delivered it; %s", f.location, source.form.name, remedy("write", source.Control.Write))
		return true
	case writes:
		return true
	case in.form.queue == f.queue && f.follows:
		f.landsOn |= in.Control.Write.Mask()
	}
	return false
}

func remedy(annotation string, s Scoreboard) string {
	if s == NoScoreboard {
		return fmt.Sprintf("give that instruction a scoreboard (&%s=0) and wait on it (&wait=0)", annotation)
	}
	return fmt.Sprintf("wait on its scoreboard (&wait=%d)", s-SB0)
}
