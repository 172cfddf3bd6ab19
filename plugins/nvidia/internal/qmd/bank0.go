package qmd

import (
	"encoding/binary"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
)

// Bank0 is what compiled kernels expect in constant bank 0. The host fills it; the hardware does not.
type Bank0 struct {
	Grid, Block               [3]uint32
	SharedWindow, LocalWindow uint64
	DynamicShared, SMCount    uint32
	Params                    []byte
}

// Bank0Bytes is the size of a bank with so many bytes of parameters, padded to Alignment.
func Bank0Bytes(a *arch.Arch, paramBytes int) int {
	return (a.Bank0.Params + paramBytes + Alignment - 1) / Alignment * Alignment
}

// Encode returns the bank. The global memory descriptor stays zero, which
// selects the default cache policy.
func (b Bank0) Encode(a *arch.Arch) []byte {
	at, le := a.Bank0, binary.LittleEndian
	out := make([]byte, Bank0Bytes(a, len(b.Params)))
	for i := range 3 {
		le.PutUint32(out[at.Block+4*i:], b.Block[i])
		le.PutUint32(out[at.Grid+4*i:], b.Grid[i])
	}
	le.PutUint64(out[at.SharedWindow:], b.SharedWindow)
	le.PutUint64(out[at.LocalWindow:], b.LocalWindow)
	le.PutUint32(out[at.StackPointer:], arch.StackPointer)
	le.PutUint32(out[at.DynamicShared:], b.DynamicShared)
	le.PutUint32(out[at.SMCount:], b.SMCount)
	copy(out[at.Params:], b.Params)
	return out
}
