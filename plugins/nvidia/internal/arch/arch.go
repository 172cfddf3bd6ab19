// Package arch describes each supported GPU architecture as one row of figures.
package arch

import (
	"fmt"
	"slices"
	"strings"
)

// Limits that every supported architecture shares.
const (
	MaxRegistersPerThread = 255
	RegistersPerBlock     = 65536
	MaxThreadsPerBlock    = 1024
	MaxBarriers           = 16
	// ReservedSharedBytes is the shared memory that the system adds to each block's own.
	ReservedSharedBytes = 1024
	// ConstantBanks is how many banks a launch can bind, and BankBytes the most that one holds.
	ConstantBanks = 8
	BankBytes     = 65536
	// StackPointer is what a thread finds in bank 0 as the top of its stack.
	StackPointer = 0xFFFDC0
)

// Arch is one architecture. Rows are shared: do not change them.
type Arch struct {
	SM int // the instruction set, 10 × major + minor
	// Encoding is the instruction set, among those that we can encode and interpret, whose instructions have the same bits.
	Encoding int

	ComputeClass, ChannelClass, UsermodeClass, CopyClass uint32

	// SMVersions are the values by which the driver may report this architecture.
	SMVersions []uint32
	QMDVersion int
	Bank0      Bank0

	MaxSharedBytes uint32 // per block, without the reserved bytes
	ThreadsPerSM   uint32
	CarveOutsKiB   []uint32 // the sizes that an SM's shared memory can take, rising
	// Integrated parts have no video memory: everything lives in system memory.
	Integrated bool
}

// Bank0 gives the byte offsets at which kernels expect launch facts in constant bank 0.
type Bank0 struct {
	Block, Grid   int // three uint32 each
	SharedWindow  int // uint64
	LocalWindow   int // uint64
	StackPointer  int
	DynamicShared int
	SMCount       int
	Descriptor    int // uint64
	Params        int
}

var (
	ampereBank0    = Bank0{0x0, 0xC, 0x18, 0x20, 0x28, 0x2C, 0x10C, 0x118, 0x160}
	hopperBank0    = Bank0{0x0, 0xC, 0x18, 0x20, 0x28, 0x2C, 0x10C, 0x208, 0x210}
	blackwellBank0 = Bank0{0x360, 0x370, 0x2F0, 0x2F8, 0x37C, 0x2AC, 0x2D0, 0x358, 0x380}

	smallCarveOuts = []uint32{0, 8, 16, 32, 64, 100}
	largeCarveOuts = []uint32{0, 8, 16, 32, 64, 100, 132, 164, 196, 228}
)

var rows = []*Arch{
	{
		SM: 86, Encoding: 86, ComputeClass: 0xC7C0, ChannelClass: 0xC56F, UsermodeClass: 0xC461, CopyClass: 0xC7B5,
		SMVersions: []uint32{0x806}, QMDVersion: 3, Bank0: ampereBank0,
		MaxSharedBytes: 101376, ThreadsPerSM: 1536, CarveOutsKiB: smallCarveOuts,
	},
	{
		SM: 89, Encoding: 86, ComputeClass: 0xC9C0, ChannelClass: 0xC56F, UsermodeClass: 0xC461, CopyClass: 0xC7B5,
		SMVersions: []uint32{0x809}, QMDVersion: 3, Bank0: ampereBank0,
		MaxSharedBytes: 101376, ThreadsPerSM: 1536, CarveOutsKiB: smallCarveOuts,
	},
	{
		SM: 90, Encoding: 90, ComputeClass: 0xCBC0, ChannelClass: 0xC86F, UsermodeClass: 0xC661, CopyClass: 0xC8B5,
		SMVersions: []uint32{0x900}, QMDVersion: 4, Bank0: hopperBank0,
		MaxSharedBytes: 232448, ThreadsPerSM: 2048, CarveOutsKiB: largeCarveOuts,
	},
	{
		SM: 120, Encoding: 121, ComputeClass: 0xCEC0, ChannelClass: 0xC96F, UsermodeClass: 0xC661, CopyClass: 0xCAB5,
		SMVersions: []uint32{0xA04, 0xC00}, QMDVersion: 5, Bank0: blackwellBank0,
		MaxSharedBytes: 101376, ThreadsPerSM: 1536, CarveOutsKiB: smallCarveOuts,
	},
	{
		SM: 121, Encoding: 121, ComputeClass: 0xCEC0, ChannelClass: 0xC96F, UsermodeClass: 0xC661, CopyClass: 0xCAB5,
		SMVersions: []uint32{0xC01}, QMDVersion: 5, Bank0: blackwellBank0,
		MaxSharedBytes: 101376, ThreadsPerSM: 1536, CarveOutsKiB: smallCarveOuts, Integrated: true,
	},
}

// All lists the supported architectures, oldest first.
func All() []*Arch { return slices.Clone(rows) }

// Lookup finds an architecture by its instruction set, such as 86.
func Lookup(sm int) (*Arch, error) {
	names := make([]string, len(rows))
	for i, a := range rows {
		if a.SM == sm {
			return a, nil
		}
		names[i] = a.String()
	}
	return nil, fmt.Errorf("sm_%d is not supported; use one of %s", sm, strings.Join(names, ", "))
}

// BySMVersion finds an architecture by the value that the driver reports for a card.
func BySMVersion(version uint32) (*Arch, error) {
	for _, a := range rows {
		if slices.Contains(a.SMVersions, version) {
			return a, nil
		}
	}
	return Lookup(InstructionSetOf(QMDWordOf(version)))
}

func (a *Arch) String() string { return fmt.Sprintf("sm_%d", a.SM) }

// QMDWordOf is the architecture word that a QMD carries on a card of the given SM version.
func QMDWordOf(smVersion uint32) uint32 { return smVersion>>8<<4 | smVersion&0xF }

// InstructionSetOf reads a QMD architecture word: 0x86 names 8.6, which is 86. Some sm_120 cards
// call themselves 0xA4, so identify a card with BySMVersion instead.
func InstructionSetOf(word uint32) int { return int(word/16*10 + word%16) }

// MaxThreads is the largest block that fits the register file when each thread has so many registers.
func MaxThreads(registers uint32) uint32 {
	if registers > MaxRegistersPerThread {
		return 0
	}
	// A warp takes registers in units of 256, from one of the four quarters of the file.
	perWarp := (max(registers, 1)*32 + 255) / 256 * 256
	return min(RegistersPerBlock/4/perWarp*4*32, MaxThreadsPerBlock)
}

// CarveOutKiB is the smallest shared-memory configuration that holds so many bytes, or else the largest.
func (a *Arch) CarveOutKiB(bytes uint32) (kib uint32) {
	for _, kib = range a.CarveOutsKiB {
		if kib*1024 >= bytes {
			break
		}
	}
	return kib
}

// Shape is what a launch asks of an SM.
type Shape struct {
	Grid, Block [3]uint32
	Registers   uint32
	Barriers    uint32
	SharedBytes uint64 // static and dynamic, without the reserved bytes
}

// Check reports the first limit of the architecture that a launch exceeds.
func (a *Arch) Check(s Shape) error {
	maxGrid, maxBlock := [3]uint32{1<<31 - 1, 65535, 65535}, [3]uint32{1024, 1024, 64}
	for i, axis := range "xyz" {
		if s.Grid[i] < 1 || s.Grid[i] > maxGrid[i] {
			return fmt.Errorf("grid %c is %d; it must be from 1 to %d", axis, s.Grid[i], maxGrid[i])
		}
		if s.Block[i] < 1 || s.Block[i] > maxBlock[i] {
			return fmt.Errorf("block %c is %d; it must be from 1 to %d", axis, s.Block[i], maxBlock[i])
		}
	}
	switch threads := s.Block[0] * s.Block[1] * s.Block[2]; {
	case s.Registers < 1 || s.Registers > MaxRegistersPerThread:
		return fmt.Errorf("the kernel declares %d registers per thread; it must be from 1 to %d", s.Registers, MaxRegistersPerThread)
	case threads > MaxThreadsPerBlock:
		return fmt.Errorf("the block has %d threads; the most is %d", threads, MaxThreadsPerBlock)
	case threads > MaxThreads(s.Registers):
		return fmt.Errorf("the block has %d threads, but %d registers per thread allow only %d; use a smaller block",
			threads, s.Registers, MaxThreads(s.Registers))
	case s.Barriers > MaxBarriers:
		return fmt.Errorf("the kernel declares %d barriers; the most is %d", s.Barriers, MaxBarriers)
	case s.SharedBytes > uint64(a.MaxSharedBytes):
		return fmt.Errorf("the block needs %d bytes of shared memory, but %s offers %d", s.SharedBytes, a, a.MaxSharedBytes)
	}
	return nil
}
