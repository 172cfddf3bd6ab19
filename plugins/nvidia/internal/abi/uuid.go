package abi

import (
	"encoding/hex"
	"fmt"
	"strings"
)

// UUID identifies a card to the resource manager, UVM, NVML and CUDA alike.
type UUID [16]byte

// ParseUUID reads the form that NVML prints.
func ParseUUID(text string) (UUID, error) {
	digits, ok := strings.CutPrefix(text, "GPU-")
	b, err := hex.DecodeString(strings.ReplaceAll(digits, "-", ""))
	if !ok || err != nil || len(b) != len(UUID{}) {
		return UUID{}, fmt.Errorf("%q does not name a whole card; write GPU- and 32 hex digits, as nvidia-smi -L prints them", text)
	}
	return UUID(b), nil
}

func (u UUID) String() string {
	return fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}
