package sm

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// program is machine code decoded once into closures.
type program struct {
	arch *sass.Architecture
	code []byte
	ops  []op
	rows int // in a warp's register file
}

type op struct {
	run       action
	guard     predicate
	registers int
	in        *sass.Instruction // nil if it is illegal
}

// action executes an instruction for the lanes in a mask, which is never empty.
type action func(w *warp, mask uint32)

// recent spares a training loop from decoding its few kernels at every step.
var recent struct {
	sync.Mutex
	programs []*program
}

func load(arch *sass.Architecture, code []byte) (*program, error) {
	const kept = 64
	recent.Lock()
	defer recent.Unlock()
	for _, p := range recent.programs {
		if p.arch == arch && bytes.HasPrefix(code, p.code) {
			return p, nil
		}
	}
	p, err := compile(arch, code)
	// A program that its mapping cuts short may go on in another.
	if err == nil && len(code)-len(p.code) >= sass.InstructionBytes {
		recent.programs = append([]*program{p}, recent.programs[:min(kept-1, len(recent.programs))]...)
	}
	return p, err
}

// fetch decodes up to the last instruction that can be reached, since nothing
// tells the hardware where a program ends.
func fetch(arch *sass.Architecture, code []byte) (program []sass.Instruction, illegal map[int]error, err error) {
	illegal = map[int]error{}
	indirect := false // a jump table can lead anywhere before the padding
	for at, reach := 0, 0; at <= reach && at+sass.InstructionBytes <= len(code); at += sass.InstructionBytes {
		in, err := arch.Decode(code, at)
		if unknown, ok := errors.AsType[*sass.UnknownError](err); ok {
			return nil, nil, &UnsupportedError{arch.InstructionSet, uint64(at), unknown.Name}
		}
		if err != nil {
			illegal[len(program)], in = err, sass.Instruction{}
		} else if indirect = indirect || strings.HasPrefix(in.Name(), "BRX"); in.Continues() || indirect && !startsPadding(&in, at) {
			reach = max(reach, at+sass.InstructionBytes)
		}
		if target := in.Operand('t'); target.Value < windowBytes {
			reach = max(reach, int(target.Value))
		}
		program = append(program, in)
	}
	return program, illegal, nil
}

func startsPadding(in *sass.Instruction, offset int) bool {
	return in.Name() == "BRA" && in.Operand('t').Value == int64(offset)
}

func compile(arch *sass.Architecture, code []byte) (*program, error) {
	instructions, illegal, err := fetch(arch, code)
	if err != nil {
		return nil, err
	}
	p := &program{arch: arch, code: slices.Clone(code[:len(instructions)*sass.InstructionBytes])}
	missed := sass.MissedWaits(instructions)
	c := compiler{rows: map[[2]int]int{}}
	for i := range instructions {
		if illegal[i] != nil {
			p.ops = append(p.ops, op{run: faulting(IllegalInstruction, illegal[i].Error()), guard: always})
			continue
		}
		c.Instruction, c.scratch = &instructions[i], 0
		o := op{in: c.Instruction, guard: predicateOf(c.Guard), registers: c.Registers()}
		if build := builders[c.operation()]; build != nil {
			o.run = build(&c)
		}
		if o.run == nil {
			return nil, &UnsupportedError{arch.InstructionSet, uint64(i * sass.InstructionBytes), c.Mnemonic}
		}
		if run := o.run; c.Uniform() {
			o.run = func(w *warp, _ uint32) { run(w, allLanes) }
		}
		if missed[i] != nil {
			o.run = faulting(MissedWait, missed[i].Error())
		}
		p.ops = append(p.ops, o)
	}
	p.rows = firstRegisterRow + len(c.rows)
	return p, nil
}

func faulting(kind FaultKind, detail string) action {
	return func(w *warp, mask uint32) { w.fault(kind, lowest(mask), 0, "%s", detail) }
}

// builders turn an instruction into its action, or into nil if the model lacks that variant.
var builders = map[string]func(*compiler) action{
	"MOV": move, "R2UR": toUniform, "SEL": choose, "FSEL": choose, "PRMT": permute, "S2R": special, "S2UR": special, "CS2R": special, "CS2UR": special,
	"P2R": packPredicates, "R2P": unpackPredicates,

	"IADD3": add, "IADD": add, "VIADD": add, "IMAD": multiplyAdd, "LEA": shiftAdd, "LOP3": logic, "PLOP3": predicateLogic,
	"SHF": funnelShift, "SGXT": extend, "BMSK": bitMask, "IABS": absolute, "ISETP": compareIntegers, "IDP": dotProduct,
	"VABSDIFF": distance, "VABSDIFF4": distance,
	"IMNMX": extreme, "VIMNMX": extreme, "VIMNMX3": extreme, "VIADDMNMX": extreme, "POPC": countBits, "BREV": reverseBits, "FLO": findBit,

	"FADD": arithmetic32, "FMUL": arithmetic32, "FFMA": arithmetic32, "DADD": arithmetic64, "DMUL": arithmetic64, "DFMA": arithmetic64,
	"FMNMX": extremeReal, "FSET": compareReals, "FSETP": compareReals, "DSETP": compareReals, "FCHK": checkDivision, "MUFU": function,
	"HADD2": arithmetic16, "HMUL2": arithmetic16, "HFMA2": arithmetic16, "HMNMX2": arithmetic16, "HSET2": compareHalves, "HSETP2": compareHalves,
	"I2F": integerToReal, "I2FP": integerToReal, "F2I": realToInteger, "F2IP": realToInteger, "F2F": resize, "FRND": roundToIntegral, "F2FP": packHalves,

	"LDG": loadMemory, "LD": loadMemory, "LDS": loadMemory, "LDL": loadMemory, "LDC": loadMemory, "LDCU": loadMemory,
	"STG": storeMemory, "ST": storeMemory, "STS": storeMemory, "STL": storeMemory,
	"ATOM": atomicUpdate, "ATOMG": atomicUpdate, "ATOMS": atomicUpdate, "RED": atomicUpdate, "REDG": atomicUpdate, "MEMBAR": fence, "QSPC": querySpace,

	"SHFL": shuffle, "VOTE": vote, "VOTEU": vote, "MATCH": match, "REDUX": reduce, "BAR": barrier, "B2R": barrierResult,

	"EXIT": exit, "BRA": branch, "CALL": branch, "RET": jumpIndirect, "BRX": jumpIndirect, "BRXU": jumpIndirect,
	"BSSY": openRegion, "BSYNC": closeRegion, "BREAK": leaveRegion,
	"BMOV": moveRegion, "WARPSYNC": syncWarp, "YIELD": yield, "NANOSLEEP": yield, "BPT": trap,
	"NOP": nothing, "CCTL": nothing, "ERRBAR": nothing, "CGAERRBAR": nothing, "DEPBAR": nothing, "ENDCOLLECTIVE": nothing,
}
