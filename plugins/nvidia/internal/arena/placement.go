package arena

// Device addresses.
const (
	PageBytes = 4096

	// SharedWindow and LocalWindow are where generic pointers reach shared and local memory.
	SharedWindow = 0x7294_0000_0000
	LocalWindow  = 0x7293_0000_0000
	windowBytes  = 4 << 30

	deviceOrigin    = 0x8_0000_0000
	deviceAlignment = 16 << 20
	localOrigin     = 0x4_0000_0000
	contextOrigin   = 0x7_0000_0000
	contextBytes    = 64 << 20
	pushBytes       = 2 << 20

	// Ring entries, semaphore methods and QMD pointers hold 40 bits of address.
	commandLimit = 1 << 40
	spaceLimit   = 1 << 49
)

// No fixed address is safe in a Go process, whose heap starts at random. Host addresses are
// therefore offsets into a window that is reserved at start, at HostOrigin if that is free.
const (
	HostOrigin      = 0x10_0000_0000
	HostWindowBytes = 64 << 20
	hostAlignment   = 2 << 20

	// The host's own mappings take the top of the window.
	hostOwnOrigin = HostWindowBytes - 2*hostAlignment
	registerBytes = 64 << 10
	scratchBytes  = 64 << 10
)

// Region is one range of memory, and where the card and the process see it.
type Region struct {
	Name             string
	Bytes            uint64
	Device           uint64 // an address, if OnDevice
	Host             uint64 // an offset into the host window, if OnHost
	OnDevice, OnHost bool
}

// Placement is every region of a plan.
type Placement struct {
	Ring, Notifier, Staging, Program  Region
	QMD, QMDOverflow, Push, Semaphore Region
	Arena                             Region
	// Local is the most that threads' local memory may take; the kernels' stacks decide how much it does.
	Local Region
	// The driver maps the channel's context in Context. Nothing may be mapped in the two windows.
	Context, SharedWindow, LocalWindow Region
	// The host's own mappings: the doorbell's page, and the memory in which ioctl parameters are built.
	Registers, Scratch Region
}

// Place lays a plan's regions out. Certify says whether the result is sound.
func (p Plan) Place() Placement {
	device, host := uint64(deviceOrigin), uint64(0)
	onHost := func(r Region) Region {
		r.OnHost, r.Host = true, host
		host = alignUp(host+r.Bytes, hostAlignment)
		return r
	}
	onBoth := func(name string, bytes uint64) Region {
		r := deviceRegion(name, device, bytes)
		device = alignUp(device+bytes, deviceAlignment)
		return onHost(r)
	}

	var l Placement
	l.Ring = onBoth("ring", p.RingBytes)
	l.Notifier = onHost(Region{Name: "error notifier", Bytes: PageBytes})
	l.Staging = onBoth("staging", max(p.OutputStagingBytes, p.CheckpointStagingBytes))
	l.Program = onBoth("program", p.ProgramBytes)
	l.QMD, l.QMDOverflow = onBoth("QMDs", p.QMDBytes).split(p.QMDPrimaryBytes, "QMD overflow")
	l.Push = onBoth("push buffer", pushBytes)
	l.Semaphore = onBoth("semaphores", PageBytes)

	l.Arena = deviceRegion("arena", p.Base, p.Bytes)
	l.Local = deviceRegion("local memory", localOrigin, contextOrigin-localOrigin)
	l.Context = deviceRegion("channel context", contextOrigin, contextBytes)
	l.SharedWindow = deviceRegion("shared window", SharedWindow, windowBytes)
	l.LocalWindow = deviceRegion("local window", LocalWindow, windowBytes)

	host = hostOwnOrigin
	l.Registers = onHost(Region{Name: "doorbell registers", Bytes: registerBytes})
	l.Scratch = onHost(Region{Name: "ioctl scratch", Bytes: scratchBytes})
	return l
}

// Regions lists every region.
func (l Placement) Regions() []Region {
	return []Region{
		l.Ring, l.Notifier, l.Staging, l.Program, l.QMD, l.QMDOverflow, l.Push, l.Semaphore,
		l.Arena, l.Local, l.Context, l.SharedWindow, l.LocalWindow, l.Registers, l.Scratch,
	}
}

func deviceRegion(name string, address, bytes uint64) Region {
	return Region{Name: name, Bytes: bytes, Device: address, OnDevice: true}
}

func (r Region) split(at uint64, name string) (head, tail Region) {
	head, tail = r, r
	head.Bytes = at
	tail.Name, tail.Bytes, tail.Device, tail.Host = name, r.Bytes-at, r.Device+at, r.Host+at
	return head, tail
}
