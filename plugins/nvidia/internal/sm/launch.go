// Package sm is the CPU model of a card's streaming multiprocessors. It fetches
// encoded instructions from a device address space and runs them a warp at a
// time. Whatever it computes or times is modelled, not measured.
package sm

// Memory is a device address space. It must not change during a launch, and is
// read from many goroutines.
type Memory interface {
	// Span returns the host bytes from a device address to the end of its
	// mapping, or nil if the address is not mapped. Host and device addresses
	// must agree modulo 8, so that atomic operations stay aligned.
	Span(address uint64) []byte
}

// BankCount is the number of constant banks that a launch can bind.
const BankCount = 8

// Bank is a constant bank. A size of zero leaves it unbound.
type Bank struct {
	Address uint64
	Size    uint32
}

// Launch is what the hardware learns from a launch descriptor and from the
// channel's state. Like the hardware, the model fills nothing in bank 0.
type Launch struct {
	InstructionSet int    // 86, 90 or 121
	Program        uint64 // device address of the first instruction
	Grid, Block    [3]uint32
	Registers      int // per thread, with the two that the hardware keeps
	Barriers       int
	SharedBytes    int // per block, with any reserved bytes
	// LocalBytes is the size of each thread's stack, which ends at the stack
	// pointer that bank 0 holds.
	LocalBytes int
	Banks      [BankCount]Bank
	// Generic addresses in the 16 MiB from a window's base reach shared or local
	// memory. Zero means that there is no window.
	SharedWindow, LocalWindow uint64
	// Flip is the bits that a sick card inverts in each word that it stores to global memory.
	Flip uint32
}

// Stats counts the work of a launch.
type Stats struct {
	Blocks           uint64
	Threads          uint64
	WarpInstructions uint64
}
