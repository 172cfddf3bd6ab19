// Package nvml reads a host's cards and their health from NVIDIA's management
// library. It binds no call that changes a card.
package nvml

import (
	"errors"
	"fmt"
	"time"

	"github.com/sched/sched/plugins/internal/dl"
)

// Library is the name under which the driver installs NVML.
const Library = "libnvidia-ml.so.1"

// ErrNoDriver is wrapped by the error for a host that lacks NVML or the kernel driver.
var ErrNoDriver = errors.New("no NVIDIA driver")

// status is what a call returned.
type status int32

const (
	noPermission    status = 4
	driverNotLoaded status = 9
	timeout         status = 10
	lost            status = 15
	resetRequired   status = 16
	blocked         status = 17
	versionMismatch status = 18
)

func (s status) Error() string {
	cause, ok := map[status]string{
		3:               "not supported",
		noPermission:    "no permission",
		8:               "a power cable is not attached",
		driverNotLoaded: "the kernel driver is not loaded",
		lost:            "the card has fallen off the bus",
		resetRequired:   "the card needs a reset",
		blocked:         "the operating system blocks the card",
		versionMismatch: "the library and the kernel driver differ in version; reboot, or reinstall the driver",
	}[s]
	if !ok {
		return fmt.Sprintf("NVML error %d", int32(s))
	}
	return fmt.Sprintf("%s (NVML error %d)", cause, int32(s))
}

type handle uintptr

// Session is an initialised library, for one goroutine at a time.
type Session struct {
	library *dl.Library
	events  uintptr
	watched map[handle]string // to UUID
}

// Open loads and initialises the library.
func Open(library string) (*Session, error) {
	l, err := dl.Open(library)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoDriver, err)
	}
	s := &Session{library: l, watched: map[handle]string{}}
	if err := s.call("nvmlInit_v2"); errors.Is(err, driverNotLoaded) {
		return nil, fmt.Errorf("%w: %w", ErrNoDriver, err)
	} else if err != nil {
		return nil, err
	}
	// A sandbox may offer no events. Surveys still show lasting faults.
	_ = s.call("nvmlEventSetCreate", &s.events)
	return s, nil
}

// Close lets go of the cards.
func (s *Session) Close() {
	if s.events != 0 {
		_ = s.call("nvmlEventSetFree", s.events)
	}
	_ = s.call("nvmlShutdown")
}

func (s *Session) call(function string, args ...any) error {
	code, err := s.library.Call(function, args...)
	if code != 0 {
		return fmt.Errorf("%s: %w", function, status(code))
	}
	return err
}

// has makes a call that some cards or drivers lack, and reports whether it answered.
func (s *Session) has(function string, args ...any) bool { return s.call(function, args...) == nil }

// EventKind is a bit of NVML's event mask.
type EventKind uint64

// The events that a session watches.
const (
	DoubleBitECC   EventKind = 0x2
	Xid            EventKind = 0x8
	Unavailable    EventKind = 0x4000
	RecoveryAction EventKind = 0x8000
)

// Event is something that happened to a card.
type Event struct {
	UUID string
	Kind EventKind
	Xid  uint64
}

func (s *Session) watch(h handle, uuid string) {
	var supported EventKind
	if s.events == 0 || s.watched[h] != "" || !s.has("nvmlDeviceGetSupportedEventTypes", h, &supported) {
		return
	}
	// Asking for one kind that the card lacks would register none.
	if s.has("nvmlDeviceRegisterEvents", h, supported&(DoubleBitECC|Xid|Unavailable|RecoveryAction), s.events) {
		s.watched[h] = uuid
	}
}

// Wait returns the next event of a card that Survey has seen, or false after the limit.
func (s *Session) Wait(limit time.Duration) (Event, bool) {
	var data struct {
		device                       handle
		kind                         EventKind
		xid                          uint64
		gpuInstance, computeInstance uint32
	}
	err := errors.ErrUnsupported
	if len(s.watched) > 0 {
		err = s.call("nvmlEventSetWait_v2", s.events, &data, limit.Milliseconds())
	}
	if err != nil && !errors.Is(err, timeout) {
		time.Sleep(limit) // the failure may last, and the caller loops
	}
	return Event{s.watched[data.device], data.kind, data.xid}, err == nil
}
