package qmd

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/nvidia/internal/arch"
)

// sample sets the top bit of most fields, so that one of the wrong width or place shows.
var sample = QMD{
	Type: TypeGrid, Group: 0x3F, ArchitectureWord: 0x86, Program: 0x1_2345_6789_AB80,
	Grid: [3]uint64{0x7FFFFFFD, 0xFFFB, 0x8003}, Block: [3]uint64{1021, 515, 63},
	Registers: 253, Barriers: 16, SharedBytes: 0x38F00, LocalBytes: 0x80240, CarveOuts: [3]uint64{9, 17, 58},
	Banks: [8]Bank{0: {0x1_8765_4321_0F00, 0x200}, 7: {0xF0F0_F0F0_F100, 0x10000}},
}

// sampleWords are the words of sample that are not zero, by version. They were packed, without this
// package, by the bit ranges in NVIDIA's clc7c0qmd.h, clc9c0qmd.h, clcbc0qmd.h and clcec0qmd.h.
var sampleWords = map[int]map[int]uint32{
	3: {
		4: 0x7f, 5: 0x3c000000, 11: 0x4010000, 12: 0x7ffffffd, 13: 0xfffb, 14: 0x8003, 17: 0x74278f00,
		18: 0x3fd0030, 19: 0x3f0203, 20: 0x22fd81, 23: 0x80000000, 32: 0x43210f00, 33: 0x1058765, 46: 0xf0f0f100,
		47: 0x8000f0f0, 48: 0x6789ab80, 49: 0x12345, 50: 0x80240, 51: 0x86000000,
	},
	4: {
		0: 0x13f0000, 13: 0x10000009, 16: 0x86000000, 17: 0x1080240, 18: 0x3f8f0040, 19: 0x11e89, 32: 0x7ffffffd,
		33: 0xfffb, 34: 0x8003, 35: 0x10000, 36: 0x20303fd, 37: 0x80fd003f, 38: 0x6789ab80, 39: 0x12345,
		48: 0x950c843c, 49: 0x100061d, 62: 0xc3c3c3c4, 63: 0x800003c3,
	},
	5: {
		4: 0x13f0000, 14: 0xf500186, 19: 0x10000, 32: 0x56789ab8, 33: 0x1234, 34: 0x20303fd, 35: 0x20fd3f,
		36: 0x8f44f1e, 37: 0x80240000, 39: 0x7ffffffd, 40: 0xfffb, 41: 0x8003, 42: 0x950c843c, 43: 0x100061d,
		56: 0xc3c3c3c4, 57: 0x800003c3, 58: 0x10000009,
	},
}

func TestEncodeMatchesNVIDIAsHeaders(t *testing.T) {
	for _, a := range arch.All() {
		encoded, err := sample.Encode(a)
		if err != nil {
			t.Fatal(err)
		}
		for i := range len(encoded) / 4 {
			if got, want := binary.LittleEndian.Uint32(encoded[4*i:]), sampleWords[a.QMDVersion][i]; got != want {
				t.Errorf("%s: word %d is %#x, want %#x", a, i, got, want)
			}
		}
		want := sample
		if a.QMDVersion == 3 {
			want.Type = 0
		}
		if got, err := Decode(a, encoded); err != nil || got != want {
			t.Errorf("%s: decoded as %+v, %v", a, got, err)
		}
	}
}

func TestEncodeNeverCutsAValueToFit(t *testing.T) {
	blackwell, _ := arch.Lookup(121)
	for want, change := range map[string]func(*QMD){
		"block size is 0x100": func(q *QMD) { q.Block[2] = 256 },
		"multiples of 128":    func(q *QMD) { q.SharedBytes++ },
		"multiples of 64":     func(q *QMD) { q.Banks[3].Address = 32 },
	} {
		q := sample
		change(&q)
		if _, err := q.Encode(blackwell); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDecodeRefusesAnotherVersion(t *testing.T) {
	hopper, _ := arch.Lookup(90)
	blackwell, _ := arch.Lookup(121)
	encoded, _ := sample.Encode(hopper)
	if _, err := Decode(blackwell, encoded); err == nil || !strings.Contains(err.Error(), "major version") {
		t.Errorf("got %v", err)
	}
}

func TestBank0(t *testing.T) {
	b := Bank0{Grid: [3]uint32{4, 5, 6}, Block: [3]uint32{1, 2, 3}, DynamicShared: 7, Params: []byte{8, 0, 0, 0}}
	for sm, words := range map[int]map[int]uint32{
		86:  {0x0: 1, 0x8: 3, 0xC: 4, 0x14: 6, 0x28: 0xFFFDC0, 0x2C: 7, 0x160: 8},
		90:  {0x0: 1, 0xC: 4, 0x28: 0xFFFDC0, 0x210: 8},
		121: {0x360: 1, 0x370: 4, 0x378: 6, 0x37C: 0xFFFDC0, 0x380: 8},
	} {
		a, _ := arch.Lookup(sm)
		bank := b.Encode(a)
		for offset, want := range words {
			if got := binary.LittleEndian.Uint32(bank[offset:]); got != want || len(bank)%Alignment != 0 {
				t.Errorf("%s: %#x at %#x of %d bytes, want %#x", a, got, offset, len(bank), want)
			}
		}
	}
}
