// Package contract decides what can run where. A job states demands, a host
// and its devices state supplies with the evidence behind each, and admission
// refuses a mismatch by name. The package is pure: no clock, lock or I/O.
package contract

import (
	"fmt"
	"strconv"
)

// Kind says what sort of thing a demand assumes.
type Kind string

// The kinds of demand.
const (
	ABI      Kind = "abi"      // an interface that the job was built against
	Feature  Kind = "feature"  // something that the job uses
	Resource Kind = "resource" // something that the job needs enough of
)

// Bound says how a supply's amount must compare with a demand's.
type Bound string

// The bounds of a demand.
const (
	Exactly Bound = "exactly"
	AtLeast Bound = "at_least"
)

// EvidenceKind says how an amount is known.
type EvidenceKind string

// The kinds of evidence.
const (
	Architectural EvidenceKind = "architectural" // the source is the document that defines it
	Measured      EvidenceKind = "measured"      // the source is the record of a run
	Modelled      EvidenceKind = "modelled"      // the source is the model that gave it
)

// Evidence backs the amount of a supply.
type Evidence struct {
	Kind   EvidenceKind
	Source string
}

func (e Evidence) String() string { return fmt.Sprintf("%s: %s", e.Kind, e.Source) }

// Demand is one thing that a job assumes. Only Name, Bound, Amount and Evidence take
// part in admission; the rest is for the person who reads a refusal.
type Demand struct {
	Name   string
	Kind   Kind
	Bound  Bound
	Amount uint64
	Text   string // the amount as people write it, such as "2 GiB"
	Origin string // what in the job gave rise to the demand
	Remedy string // what to do if it is refused
	// Evidence, if set, is the only kind that can meet the demand.
	Evidence EvidenceKind
}

// MetBy reports whether s has the demand's name, an amount within its bound, and evidence that it accepts.
func (d Demand) MetBy(s Supply) bool {
	if s.Name != d.Name || d.Evidence != "" && s.Evidence.Kind != d.Evidence {
		return false
	}
	return s.Amount == d.Amount || d.Bound == AtLeast && s.Amount > d.Amount
}

// Quantity words the amount without its bound, and any evidence that it insists on.
func (d Demand) Quantity() string {
	if d.Evidence != "" {
		return quantity(d.Text, d.Amount) + " " + string(d.Evidence)
	}
	return quantity(d.Text, d.Amount)
}

// Supply is one thing that a host or a device offers. Several may share a
// name; any one of them can meet a demand.
type Supply struct {
	Name     string
	Amount   uint64
	Text     string // the amount as people write it
	Evidence Evidence
	// Noisy marks a measurement that differs between like devices, such as
	// bandwidth. It filters single devices and is no part of their class.
	Noisy bool
}

// Quantity words the amount.
func (s Supply) Quantity() string { return quantity(s.Text, s.Amount) }

func quantity(text string, amount uint64) string {
	if text != "" {
		return text
	}
	return strconv.FormatUint(amount, 10)
}

// TextWord reads the first four bytes of text as a little-endian word, which
// is how a version's prefix such as "580." becomes an amount. Such words do
// not sort as the versions do, so they serve the bound Exactly only.
func TextWord(text string) uint64 {
	var word uint64
	for i := range min(len(text), 4) {
		word |= uint64(text[i]) << (8 * i)
	}
	return word
}
