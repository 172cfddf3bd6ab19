package place

import (
	"fmt"
	"math"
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

	label string            // the model, as people see it and gangs tell it apart
	noisy []string          // names whose amounts differ among members
	best  []contract.Supply // what a member would supply if its measurements were perfect
}

// Classes gives equal classes one value.
type Classes map[string]*Class

// Of returns the class of a host or device that has these traits.
func (cs Classes) Of(model string, modelled bool, users []string, supplies []contract.Supply) *Class {
	class := &Class{Model: model, Modelled: modelled, Users: users, label: model}
	if modelled && !strings.Contains(model, "modelled") {
		class.label += " (modelled)"
	}
	traits := make([]string, 0, len(supplies))
	for _, s := range supplies {
		if s.Noisy {
			class.noisy, s.Amount = append(class.noisy, s.Name), math.MaxUint64
		}
		class.best = append(class.best, s)
		traits = append(traits, fmt.Sprintf("%q=%d,%t", s.Name, s.Amount, s.Noisy))
	}
	slices.Sort(traits)
	key := fmt.Sprintf("%q %t %q %s", model, modelled, users, strings.Join(traits, " "))
	if known, ok := cs[key]; ok {
		return known
	}
	cs[key] = class
	return class
}

// Device is one card.
type Device struct {
	ID       string
	Class    *Class
	Supplies []contract.Supply // its own and its host's
	Faulty   bool              // it takes no work
	Slow     bool              // it would set the pace of a job with several cards
	Links    map[string]uint32 // the strength of its link to each peer, by id
}

// Node is one host. Once a cluster has it, only the cluster may change it.
type Node struct {
	Name     string
	Ready    bool // it takes new work
	Class    *Class
	Supplies []contract.Supply
	Labels   map[string]string
	Devices  []Device
	CPUMilli int64
	Memory   int64

	free       Room
	freeMilli  int64     // on healthy cards
	wholeCards int       // healthy and wholly free
	bookings   []booking // by their ends
	models     []string
	windows    []*Maintenance

	slot         int // among the nodes by name
	changed      uint64
	newer, older *Node // by when they last changed
}

// Room is an amount of a node's capacity.
type Room struct {
	CPUMilli, Memory int64
	Cards            []int64 // thousandths, by device
}

// Free is what is not booked. The caller must not change it.
func (n *Node) Free() Room { return n.free }

// booking is a run's share of one node.
type booking struct {
	run   *run
	cards []int
}

// give adds what a share takes, or with a negative sign subtracts it.
func (r *Room) give(s *Shape, cards []int, sign int64) {
	r.CPUMilli += sign * s.CPUMilli
	r.Memory += sign * s.Memory
	for _, card := range cards {
		r.Cards[card] += sign * s.CardMilli
	}
}

func (r *Room) set(to *Room) *Room {
	r.CPUMilli, r.Memory, r.Cards = to.CPUMilli, to.Memory, append(r.Cards[:0], to.Cards...)
	return r
}

// holdsHost leaves the cards aside.
func (r *Room) holdsHost(s *Shape) bool {
	return r.CPUMilli >= s.CPUMilli && (s.Memory == 0 || r.Memory >= s.Memory)
}

func (n *Node) empty() {
	n.free, n.bookings, n.models = Room{n.CPUMilli, n.Memory, slices.Repeat([]int64{WholeCard}, len(n.Devices))}, nil, nil
	for _, d := range n.Devices {
		if !slices.Contains(n.models, d.Class.label) {
			n.models = append(n.models, d.Class.label)
		}
	}
	n.count()
}

func (n *Node) book(r *run, cards []int) {
	at, _ := slices.BinarySearchFunc(n.bookings, r, func(b booking, r *run) int { return b.run.compareEnds(r) })
	n.bookings = slices.Insert(n.bookings, at, booking{r, cards})
	n.free.give(r.job.Shape, cards, -1)
	n.count()
}

func (n *Node) release(r *run) (cards []int) {
	at := slices.IndexFunc(n.bookings, func(b booking) bool { return b.run == r })
	cards = n.bookings[at].cards
	n.bookings = slices.Delete(n.bookings, at, at+1)
	n.free.give(r.job.Shape, cards, +1)
	n.count()
	return cards
}

func (n *Node) count() {
	n.freeMilli, n.wholeCards = 0, 0
	for i, free := range n.free.Cards {
		if free > 0 && !n.Devices[i].Faulty {
			n.freeMilli += free
			n.wholeCards += int(free / WholeCard)
		}
	}
}

// roomAt fills in what is free once the runs that end by then have done so.
func (n *Node) roomAt(then instant, room *Room) *Room {
	room.set(&n.free)
	for _, b := range n.bookings {
		if b.run.end > then {
			break
		}
		room.give(b.run.job.Shape, b.cards, +1)
	}
	return room
}

// cardsNamed leaves out the devices that the node no longer has.
func (n *Node) cardsNamed(ids []string) (cards []int) {
	for i := range n.Devices {
		if slices.Contains(ids, n.Devices[i].ID) {
			cards = append(cards, i)
		}
	}
	return cards
}

func (n *Node) namesOf(cards []int) (ids []string) {
	for _, card := range cards {
		ids = append(ids, n.Devices[card].ID)
	}
	return ids
}
