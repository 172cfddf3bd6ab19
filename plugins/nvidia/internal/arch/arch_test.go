package arch

import (
	"strings"
	"testing"
)

func TestInstructionSetOf(t *testing.T) {
	for word, want := range map[uint32]int{0x86: 86, 0x89: 89, 0x90: 90, 0xC1: 121, 0xA4: 104} {
		if got := InstructionSetOf(word); got != want {
			t.Errorf("word %#x names %d, want %d", word, got, want)
		}
	}
}

func TestBySMVersion(t *testing.T) {
	for version, want := range map[uint32]int{0x806: 86, 0x809: 89, 0x900: 90, 0xA04: 120, 0xC00: 120, 0xC01: 121} {
		if a, err := BySMVersion(version); err != nil || a.SM != want {
			t.Errorf("version %#x gave %v, %v; want sm_%d", version, a, err, want)
		}
	}
	if _, err := BySMVersion(0x800); err == nil || !strings.Contains(err.Error(), "sm_80 is not supported") {
		t.Errorf("an A100 gave %v", err)
	}
}

func TestMaxThreads(t *testing.T) {
	for registers, want := range map[uint32]uint32{0: 1024, 17: 1024, 64: 1024, 65: 896, 80: 768, 128: 512, 129: 384, 255: 256, 256: 0} {
		if got := MaxThreads(registers); got != want {
			t.Errorf("%d registers allow %d threads, want %d", registers, got, want)
		}
	}
}

func TestLargestCarveOutHoldsTheLargestBlock(t *testing.T) {
	for _, a := range All() {
		if got, want := a.CarveOutKiB(1<<30)<<10, a.MaxSharedBytes+ReservedSharedBytes; got != want {
			t.Errorf("%s: the largest carve-out has %d bytes, want %d", a, got, want)
		}
	}
}

func TestCheck(t *testing.T) {
	for want, change := range map[string]func(*Shape){
		"grid x is 0":       func(s *Shape) { s.Grid[0] = 0 },
		"grid y is 65536":   func(s *Shape) { s.Grid[1] = 65536 },
		"block z is 65":     func(s *Shape) { s.Block[2] = 65 },
		"has 2048 threads":  func(s *Shape) { s.Block[1] = 2 },
		"allow only 896":    func(s *Shape) { s.Registers = 65 },
		"256 registers":     func(s *Shape) { s.Registers = 256 },
		"17 barriers":       func(s *Shape) { s.Barriers++ },
		"but sm_86 offers ": func(s *Shape) { s.SharedBytes++ },
	} {
		s := Shape{Grid: [3]uint32{1<<31 - 1, 65535, 65535}, Block: [3]uint32{1024, 1, 1}, Registers: 64, Barriers: 16, SharedBytes: 101376}
		if err := rows[0].Check(s); err != nil {
			t.Fatal(err)
		}
		change(&s)
		if err := rows[0].Check(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
