package rm

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
)

var (
	// ErrNoDriver says that the host has no NVIDIA kernel driver.
	ErrNoDriver = errors.New("the NVIDIA kernel driver is not loaded")
	// ErrClosed answers any use of a Host after Close, a fault or an abandoned wait.
	ErrClosed = errors.New("the card has been closed")
)

// CallError is an ioctl that the driver, or a sandbox in front of it, refused.
type CallError struct{ Call Call }

func (e *CallError) Error() string {
	name := e.Call.Name
	if e.Call.Detail != 0 {
		name += fmt.Sprintf(" %#x", e.Call.Detail)
	}
	if e.Call.Errno != 0 {
		return fmt.Sprintf("the driver refused %s: %v", name, syscall.Errno(e.Call.Errno))
	}
	return fmt.Sprintf("the driver refused %s: %v", name, abi.Status(e.Call.Status))
}

// statusOf is the driver's answer within an error, or OK if it holds none.
func statusOf(err error) abi.Status {
	if e, ok := errors.AsType[*CallError](err); ok {
		return abi.Status(e.Call.Status)
	}
	return abi.OK
}

// Fault is what the error notifier said of a dead channel. The Host has freed everything by then.
type Fault struct {
	Xid uint32
	// Detail is the model's account of the cause. A card gives none.
	Detail error
}

var xidText = map[uint32]string{
	abi.XidTimeout:    "the work timed out",
	abi.XidException:  "a kernel raised an exception",
	abi.XidPageFault:  "page fault, at an address that is not mapped",
	abi.XidPushBuffer: "bad push buffer",
	abi.XidStopped:    "the channel was stopped",
	abi.XidClassError: "bad method",
}

func (f *Fault) Error() string {
	text := fmt.Sprintf("the card reported Xid %d", f.Xid)
	if cause, ok := xidText[f.Xid]; ok {
		text += " (" + cause + ")"
	}
	if f.Detail == nil {
		return text + "; the host's kernel log has the details"
	}
	return text + ": " + f.Detail.Error()
}

func (f *Fault) Unwrap() error { return f.Detail }
