package sm

import "fmt"

// FaultKind says which rule of the hardware a kernel broke.
type FaultKind string

// The ways in which a kernel can fault. A card reports StrayAddress as a page
// fault, and the others as an engine exception, a hang or a wrong result.
const (
	StrayAddress       FaultKind = "stray address"
	MisalignedAddress  FaultKind = "misaligned address"
	OutOfRange         FaultKind = "address out of range" // shared, local or constant memory
	MissedWait         FaultKind = "missed scoreboard wait"
	UndeclaredRegister FaultKind = "register beyond the declared count"
	UndeclaredBarrier  FaultKind = "barrier beyond the declared count"
	IllegalInstruction FaultKind = "illegal instruction"
	Trap               FaultKind = "trap"
	Deadlock           FaultKind = "deadlock"
)

// Fault is the error that stops a launch when its kernel breaks a rule.
type Fault struct {
	Kind          FaultKind
	PC            uint64 // byte offset from the start of the program
	Instruction   string // as a listing shows it
	Block, Thread [3]uint32
	Address       uint64 // for the kinds that concern an address
	Detail        string
}

func (f *Fault) Error() string {
	return fmt.Sprintf("%s at offset %#x (%s) in block %d, thread %d: %s",
		f.Kind, f.PC, f.Instruction, f.Block, f.Thread, f.Detail)
}

// UnsupportedError names an instruction that the model cannot interpret. A card
// may well run it.
type UnsupportedError struct {
	InstructionSet int
	PC             uint64
	Name           string // the mnemonic, with a modifier if that is what is missing
}

func (e *UnsupportedError) Error() string {
	return fmt.Sprintf("the CPU model does not interpret %s (sm_%d, offset %#x); run this kernel on a card",
		e.Name, e.InstructionSet, e.PC)
}
