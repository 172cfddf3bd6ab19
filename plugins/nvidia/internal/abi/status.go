package abi

import "fmt"

// Status is the driver's answer to a call. A refused call usually still returns zero from ioctl.
type Status uint32

// The answers that the host path tells apart, or that the model gives.
const (
	OK              Status = 0
	GPULost         Status = 0x0F
	DuplicateHandle Status = 0x19
	NoResources     Status = 0x1A
	NoPermission    Status = 0x1B
	BadAddress      Status = 0x1E
	BadArgument     Status = 0x1F
	BadChannel      Status = 0x21
	BadClass        Status = 0x22
	BadClient       Status = 0x23
	BadDevice       Status = 0x26
	BadFlags        Status = 0x29
	BadLimit        Status = 0x2E
	BadHandle       Status = 0x33
	BadParent       Status = 0x36
	BadOwner        Status = 0x39
	BadState        Status = 0x40
	NoMemory        Status = 0x51
	Unsupported     Status = 0x56
	NotFound        Status = 0x57
	ResetRequired   Status = 0x62
	InUse           Status = 0x63
	AddressInUse    Status = 0x68
	NothingToDo     Status = 0x10006
)

var statusText = map[Status]string{
	OK: "ok", GPULost: "the card is lost", DuplicateHandle: "duplicate handle", NoResources: "out of resources",
	NoPermission: "no permission", BadAddress: "bad address", BadArgument: "bad argument", BadChannel: "bad channel",
	BadClass: "bad class", BadClient: "bad client", BadDevice: "bad device", BadFlags: "bad flags", BadLimit: "bad limit",
	BadHandle: "bad handle", BadParent: "bad parent", BadOwner: "bad owner", BadState: "bad state",
	NoMemory: "out of memory", Unsupported: "not supported", NotFound: "not found",
	ResetRequired: "the card needs a reset", InUse: "in use", AddressInUse: "address in use", NothingToDo: "nothing to do",
}

func (s Status) String() string {
	if text, ok := statusText[s]; ok {
		return fmt.Sprintf("%s (status %#x)", text, uint32(s))
	}
	return fmt.Sprintf("status %#x", uint32(s))
}

// The Xids that a job's own work can cause.
const (
	XidTimeout    = 8
	XidException  = 13
	XidPageFault  = 31
	XidPushBuffer = 32
	XidStopped    = 43
	XidClassError = 69
)
