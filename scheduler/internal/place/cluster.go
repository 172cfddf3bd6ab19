// Package place makes pure decisions: which nodes could ever run a job, and
// where waiting jobs start now. It has no clock, lock or I/O.
package place

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sched/sched/protocol/contract"
)

// WholeCard is the capacity of one device, in thousandths.
const WholeCard = 1000

// Class is a host, or a host with one of its devices, by what admission can
// tell apart. Equal classes share one value, so admission runs once for all.
type Class struct {
	Model    string
	Modelled bool
	Users    []string // the only ones served; empty for all
	noisy    []string // names whose amounts differ among members
}

// Device is one card and its bookings.
type Device struct {
	ID        string
	Class     *Class
	Supplies  []contract.Supply // its own and its host's
	Faulty    bool
	FreeMilli int64
}

// Node is one host and its bookings.
type Node struct {
	Name     string
	Ready    bool // neither down nor drained
	Class    *Class
	Supplies []contract.Supply
	Devices  []Device

	CPUMilli, FreeCPUMilli int64
	Memory, FreeMemory     int64
}

// Shape is all that placement knows of a job. Jobs of one shape fit or fail alike.
type Shape struct {
	Owner              string
	Alternatives       [][]contract.Demand
	AllowModelled      bool
	MinNodes, MaxNodes int

	// Per node.
	Cards     int
	CardMilli int64 // of each card
	CPUMilli  int64
	Memory    int64
}

// Share is one node's part of an allocation.
type Share struct {
	Node    string
	Devices []string
}

// Book takes a share's capacity from the node.
func (n *Node) Book(s *Shape, devices []string) { n.adjust(s, devices, -1) }

// Release gives back what Book took.
func (n *Node) Release(s *Shape, devices []string) { n.adjust(s, devices, +1) }

func (n *Node) adjust(s *Shape, devices []string, sign int64) {
	n.FreeCPUMilli += sign * s.CPUMilli
	n.FreeMemory += sign * s.Memory
	for i := range n.Devices {
		if slices.Contains(devices, n.Devices[i].ID) {
			n.Devices[i].FreeMilli += sign * s.CardMilli
		}
	}
}

// Takes reports whether the node can run the shape on exactly these devices now.
func (n *Node) Takes(s *Shape, devices []string) bool {
	if !n.Ready || !n.hasRoom(s) || len(devices) != s.Cards {
		return false
	}
	a := newAdmission(s)
	if s.Cards == 0 {
		return a.admits(n.Class, n.Supplies)
	}
	usable := 0
	for _, d := range n.Devices {
		if slices.Contains(devices, d.ID) && !d.Faulty && d.FreeMilli >= s.CardMilli && a.admits(d.Class, d.Supplies) {
			usable++
		}
	}
	return usable == s.Cards
}

func (n *Node) hasRoom(s *Shape) bool {
	return n.FreeCPUMilli >= s.CPUMilli && (s.Memory == 0 || n.FreeMemory >= s.Memory)
}

func (n *Node) clone() *Node {
	c := *n
	c.Devices = slices.Clone(n.Devices)
	return &c
}

// Classes gives equal classes one value.
type Classes map[string]*Class

// Of returns the class of a host or device that has these traits.
func (cs Classes) Of(model string, modelled bool, users []string, supplies []contract.Supply) *Class {
	class := &Class{Model: model, Modelled: modelled, Users: users}
	traits := make([]string, 0, len(supplies))
	for _, s := range supplies {
		if s.Noisy {
			class.noisy = append(class.noisy, s.Name)
			traits = append(traits, fmt.Sprintf("%q", s.Name))
		} else {
			traits = append(traits, fmt.Sprintf("%q=%d", s.Name, s.Amount))
		}
	}
	slices.Sort(traits)
	key := fmt.Sprintf("%q %t %q %s", model, modelled, users, strings.Join(traits, " "))
	if known, ok := cs[key]; ok {
		return known
	}
	cs[key] = class
	return class
}
