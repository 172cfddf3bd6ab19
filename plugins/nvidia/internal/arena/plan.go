// Package arena plans a job's memory: its buffers within one range of video memory, and the host
// path's own regions around that range, in the card's address space and in the process.
package arena

import (
	"fmt"
	"math/bits"
)

const (
	// Alignment holds for an arena's base and size, not for offsets inside it.
	Alignment = 2 << 20
	// BufferAlignment holds for the address of every buffer.
	BufferAlignment = 256

	base = 0x9_0000_0000
	// MaxBytes keeps an arena below the addresses that the card's command processor can reach.
	MaxBytes = commandLimit - base
)

// Plan fixes a job's addresses and sizes. The arena runs from Base for Bytes: persistent buffers
// up to PersistentEnd, then workspace buffers up to WorkspaceEnd.
type Plan struct {
	Name                        string
	Base, Bytes                 uint64
	PersistentEnd, WorkspaceEnd uint64 // offsets from Base

	ProgramBytes uint64
	// QMDBytes holds launch descriptors. What lies past QMDPrimaryBytes is mapped only when needed.
	QMDBytes, QMDPrimaryBytes uint64
	RingBytes                 uint64 // the GPFIFO's entries, then one page of USERD
	// Outputs and checkpoints take turns in one staging window, which holds the larger.
	OutputStagingBytes, CheckpointStagingBytes uint64

	// AllowedHostFallbacks is how many kernels may run on the CPU instead. Only zero is certified.
	AllowedHostFallbacks int
}

// Coppelius is the fixed plan of the Coppelius training artifact.
func Coppelius() Plan {
	return Plan{
		Name: "coppelius", Base: base, Bytes: 2_147_483_648,
		PersistentEnd: 1_038_630_912, WorkspaceEnd: 1_207_205_888,
		ProgramBytes: 4 << 20, QMDBytes: 8 << 20, QMDPrimaryBytes: 4 << 20, RingBytes: 266_240,
		OutputStagingBytes: 4 << 20, CheckpointStagingBytes: 4 << 20,
	}
}

// End is the first address past the arena.
func (p Plan) End() uint64 { return p.Base + p.Bytes }

// Request asks for one buffer.
type Request struct {
	Name       string
	Bytes      uint64
	Persistent bool
}

// Buffer is a request with its device address.
type Buffer struct {
	Request
	Address uint64
}

// TooLargeError names the first buffer that its region cannot hold.
type TooLargeError struct {
	Buffer      Request
	Arena       string
	Region      string
	Free, Total uint64
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("buffer %q needs %d bytes, but the %s region of the %s arena has %d of its %d bytes free",
		e.Buffer.Name, e.Buffer.Bytes, e.Region, e.Arena, e.Free, e.Total)
}

// Fit makes the smallest plan that holds the requests, with Coppelius's figures for all else.
func Fit(requests []Request) (Plan, error) {
	p := Coppelius()
	p.Name = "largest"
	var used uint64
	for _, persistent := range []bool{true, false} {
		start := used
		for _, r := range requests {
			if r.Persistent != persistent {
				continue
			}
			if r.Bytes > MaxBytes-used {
				return Plan{}, &TooLargeError{r, p.Name, regionName(persistent), MaxBytes - used, MaxBytes - start}
			}
			used = alignUp(used+r.Bytes, BufferAlignment)
		}
		if persistent {
			p.PersistentEnd = used
		}
	}
	p.Name, p.WorkspaceEnd, p.Bytes = "fitted", used, alignUp(max(used, 1), Alignment)
	return p, nil
}

// Allocate places the requests in order, each in its region, and returns them in the same order.
func (p Plan) Allocate(requests []Request) ([]Buffer, error) {
	type span struct{ start, next, end uint64 }
	persistent, workspace := span{0, 0, p.PersistentEnd}, span{p.PersistentEnd, p.PersistentEnd, p.WorkspaceEnd}
	buffers := make([]Buffer, len(requests))
	for i, r := range requests {
		s := &workspace
		if r.Persistent {
			s = &persistent
		}
		at := min(alignUp(s.next, BufferAlignment), s.end)
		if r.Bytes > s.end-at {
			return nil, &TooLargeError{r, p.Name, regionName(r.Persistent), s.end - at, s.end - s.start}
		}
		buffers[i], s.next = Buffer{r, p.Base + at}, at+r.Bytes
	}
	return buffers, nil
}

// RingEntries is how many 8-byte entries the GPFIFO has.
func (p Plan) RingEntries() uint32 { return uint32((p.RingBytes - PageBytes) / 8) }

func regionName(persistent bool) string {
	if persistent {
		return "persistent"
	}
	return "workspace"
}

func alignUp(n, to uint64) uint64 { return (n + to - 1) / to * to }

func powerOfTwo(n uint64) bool { return bits.OnesCount64(n) == 1 }
