package abi

import "fmt"

// Device nodes.
const (
	ControlNode = "/dev/nvidiactl"
	UVMNode     = "/dev/nvidia-uvm"
)

// CardNode is the device node of the card with the given minor number.
func CardNode(minor int) string { return fmt.Sprintf("/dev/nvidia%d", minor) }

// Op is one kind of ioctl: an escape of the resource manager, or a command of the unified memory driver.
type Op struct {
	Name   string
	Number uint32
	Struct Struct
	UVM    bool
}

// The ioctls that the host path makes.
var (
	OpVersion     = Op{"CHECK_VERSION_STR", 0xD2, Version, false}
	OpCardInfo    = Op{"CARD_INFO", 0xC8, CardInfo, false}
	OpRegisterFD  = Op{"REGISTER_FD", 0xC9, RegisterFD, false}
	OpAllocMemory = Op{"ALLOC_MEMORY", 0x27, AllocMemory, false}
	OpFree        = Op{"FREE", 0x29, Free, false}
	OpControl     = Op{"CONTROL", 0x2A, Control, false}
	OpAlloc       = Op{"ALLOC", 0x2B, Alloc, false}
	OpMapMemory   = Op{"MAP_MEMORY", 0x4E, MapMemory, false}
	OpUnmapMemory = Op{"UNMAP_MEMORY", 0x4F, UnmapMemory, false}
	OpMapDMA      = Op{"MAP_MEMORY_DMA", 0x57, MapDMA, false}
	OpUnmapDMA    = Op{"UNMAP_MEMORY_DMA", 0x58, UnmapDMA, false}

	OpUVMInitialize        = Op{"UVM_INITIALIZE", 0x30000001, UVMInitialize, true}
	OpUVMInitializeMM      = Op{"UVM_MM_INITIALIZE", 75, UVMInitializeMM, true}
	OpUVMRegisterGPU       = Op{"UVM_REGISTER_GPU", 37, UVMRegisterGPU, true}
	OpUVMUnregisterGPU     = Op{"UVM_UNREGISTER_GPU", 38, UVMUnregisterGPU, true}
	OpUVMRegisterSpace     = Op{"UVM_REGISTER_GPU_VASPACE", 25, UVMRegisterSpace, true}
	OpUVMUnregisterSpace   = Op{"UVM_UNREGISTER_GPU_VASPACE", 26, UVMUnregisterSpace, true}
	OpUVMRegisterChannel   = Op{"UVM_REGISTER_CHANNEL", 27, UVMRegisterChannel, true}
	OpUVMUnregisterChannel = Op{"UVM_UNREGISTER_CHANNEL", 28, UVMUnregisterChannel, true}
	OpUVMCreateRange       = Op{"UVM_CREATE_EXTERNAL_RANGE", 73, UVMCreateRange, true}
	OpUVMMap               = Op{"UVM_MAP_EXTERNAL_ALLOCATION", 33, UVMMap, true}
	OpUVMFree              = Op{"UVM_FREE", 34, UVMFree, true}
)

// Request is the ioctl number for an argument of so many bytes. A UVM number holds no size.
func (o Op) Request(size int) uint32 {
	if o.UVM {
		return o.Number
	}
	return 0xC0004600 | uint32(size)<<16 | o.Number
}

// Classes that are the same on every architecture.
const (
	ClassClient       = 0x41
	ClassSystemMemory = 0x3E
	ClassVideoMemory  = 0x40
	ClassVirtual      = 0x70
	ClassOwnPages     = 0x71
	ClassDevice       = 0x80
	ClassSubdevice    = 0x2080
	ClassShare        = 0x9067
	ClassVASpace      = 0x90F1
	ClassGroup        = 0xA06C
	ClassConfidential = 0xCB33

	// ClassHopperUsermode is the first usermode class that takes parameters.
	ClassHopperUsermode = 0xC661
)

// Command is a control, with the struct that it takes.
type Command struct {
	Number uint32
	Struct Struct
}

// The controls that the host path makes.
var (
	GetIDInfo       = Command{0x205, IDInfo}
	GetClassList    = Command{0x800201, ClassList}
	GetGPUInfo      = Command{0x20800102, GPUInfo}
	GetGIDInfo      = Command{0x2080014A, GIDInfo}
	GetGRInfo       = Command{0x20801201, GRInfo}
	GetFBInfo       = Command{0x20801303, FBInfo}
	GetCapabilities = Command{0xCB330101, Capabilities}
	GetToken        = Command{0xC36F0108, Token}
	SetSchedule     = Command{0xA06C0101, Schedule}
)

// Indexes into the info lists.
const (
	GRSMVersion  = 0x0C
	GRWarpsPerSM = 0x0D
	GRGPCs       = 0x14
	GRTPCsPerGPC = 0x17
	GRSMsPerTPC  = 0x20
	FBHeapKiB    = 0x09
	FBFreeKiB    = 0x16
	GPUMIGMode   = 0x2A
)

// Values of fields.
const (
	MaxCards     = 32
	VersionQuery = '2'
	GIDBinary    = 2
	NoFD         = 0xFFFFFFFF

	MIGEnabled        = 1
	MIGDisabled       = 2
	MIGDisablePending = 4

	EngineGraphics = 1 // which also runs compute
	ShareAsync     = 1

	SpaceExternal = 0x08 // UVM owns the page tables
	SpaceFaulting = 0x40

	OwnPagesScattered = 0x10
	OwnPagesCached    = 0x1000
	OwnPagesNoMap     = 0x40000000

	DMASnoop      = 0x10
	DMASmallPages = 0x100
	DMAFixed      = 0x8000

	UVMNoHMM           = 1
	UVMReadWriteAtomic = 1

	// NotifierDead in the status of the first notification says that the channel has faulted.
	NotifierDead = 0xFFFF
)

// Bits of MemoryParams.
const (
	TypeNotifier = 13
	FormatPitch  = 6

	// AllocPlain forces our alignment, ignores bank placement and asks for no mapping.
	AllocPlain = 0xC101
	// AllocPersistent keeps video memory through a suspend.
	AllocPersistent = 0x10000

	AttrHugePages  = 3 << 23
	AttrSystem     = 1 << 25
	AttrContiguous = 2 << 27
	AttrAnyPages   = 3 << 27

	Attr2Cached   = 0x5 // by the card
	Attr2Uncached = 0x9
	Attr2Huge2MiB = 1 << 20
)

// Offsets in the usermode page, and in a channel's USERD.
const (
	UsermodeBytes = 0x10000
	Doorbell      = 0x90
	USERDBytes    = 512
	GPPut         = 0x8C
)
