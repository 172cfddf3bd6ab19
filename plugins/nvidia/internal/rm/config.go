// Package rm is the one host path from a launch to a card: it drives NVIDIA's resource manager (RM)
// and unified memory driver (UVM) by ioctl, and then the card by push buffer and doorbell.
package rm

import (
	"github.com/sched/sched/plugins/nvidia/internal/arena"
)

// Lifecycle says who maps memory into the card's address space.
type Lifecycle int

const (
	UVM      Lifecycle = iota // the unified memory driver, with each region an external range
	DirectRM                  // the resource manager alone
)

func (l Lifecycle) String() string {
	if l == DirectRM {
		return "direct-rm"
	}
	return "uvm"
}

// Config says which card to open, and how.
type Config struct {
	// UUID names the card as NVML does ("GPU-…"). Empty takes the first card that can be opened.
	UUID      string
	Lifecycle Lifecycle
	Plan      arena.Plan
	Options   Options
	// Trace, if set, sees every ioctl once it has returned.
	Trace func(Call)
}

// Options switch the values that no source settles for Hopper. The zero value is the best guess.
type Options struct {
	// FlipQMDType writes the other of the two QMD types, 0 and 2.
	FlipQMDType bool `json:"flip_qmd_type,omitempty"`
	// GroupID replaces the QMD group id 0x3F.
	GroupID *uint8 `json:"group_id,omitempty"`
	// Prefetch launches with action 9 (prefetch, schedule) instead of 3 (invalidate, copy, schedule).
	Prefetch bool `json:"prefetch,omitempty"`
	// BAR1Doorbell asks for the doorbell through BAR1, on Hopper and later.
	BAR1Doorbell bool `json:"bar1_doorbell,omitempty"`
}

// Variant is a named set of options.
type Variant struct {
	Name    string
	Options Options
}

// Variants lists the default options, each doubtful value switched alone, and the pair that Mesa uses on Hopper.
func Variants() []Variant {
	return []Variant{
		{"default", Options{}},
		{"other-qmd-type", Options{FlipQMDType: true}},
		{"group-0x1f", Options{GroupID: new(uint8(0x1F))}},
		{"group-0", Options{GroupID: new(uint8(0))}},
		{"mesa", Options{FlipQMDType: true, GroupID: new(uint8(0))}},
		{"prefetch", Options{Prefetch: true}},
		{"bar1-doorbell", Options{BAR1Doorbell: true}},
	}
}

// Call is one traced ioctl. It holds no parameters, so no UUID, serial number or host address.
type Call struct {
	Node    string `json:"node"`             // "ctl", "card" or "uvm"
	Name    string `json:"name"`             // such as "ALLOC" or "UVM_REGISTER_GPU"
	Request uint32 `json:"request"`          // the ioctl number
	Detail  uint32 `json:"detail,omitempty"` // the class of an allocation, or the command of a control
	Bytes   int    `json:"bytes"`            // the size of the innermost parameters
	Errno   int    `json:"errno,omitempty"`
	Status  uint32 `json:"status,omitempty"`
}
