package sass

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/cockroachdb/datadriven"
	"github.com/google/go-cmp/cmp"
)

// TestListings assembles each input. "list" shows the result, and "each" takes
// every line as a program of its own, with "|>" for a line break and an EXIT added.
func TestListings(t *testing.T) {
	datadriven.Walk(t, "testdata/listings", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			instructionSet := 0
			d.MaybeScanArgs(t, "sm", &instructionSet)
			if d.Cmd == "list" {
				return list(t, d.Input, instructionSet)
			}
			var verdicts strings.Builder
			for line := range strings.SplitSeq(d.Input, "\n") {
				if _, err := Assemble("k", []byte(strings.ReplaceAll(line, "|>", "\n")+"\nEXIT"), instructionSet); err != nil {
					fmt.Fprintln(&verdicts, err)
				} else {
					fmt.Fprintln(&verdicts, "ok")
				}
			}
			return verdicts.String()
		})
	})
}

func list(t *testing.T, text string, instructionSet int) string {
	l, err := Assemble("k", []byte(text), instructionSet)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%sparameters %v, shared %d, stack %d\n%+v", relist(t, l), l.Parameters, l.SharedBytes, l.StackBytes, l.Telemetry)
}

// relist disassembles a program, and checks that the text gives the same bytes again.
func relist(t *testing.T, l *Listing) string {
	a, _ := Lookup(l.InstructionSet)
	text, err := a.Disassemble(l.Code)
	if err != nil {
		t.Fatal(err)
	}
	if again, err := Assemble("again", []byte(text), 0); err != nil || !bytes.Equal(again.Code, l.Code) {
		t.Fatalf("this does not give the same bytes again: %v\n%s", err, text)
	}
	return text
}

func TestFilesThatAreNoListings(t *testing.T) {
	for text, want := range map[string]string{
		"\x7fELF\x02\x01\x00":                  "k: this is no UTF-8 text",
		"\xff\xfeE\x00":                        "k: this is no UTF-8 text",
		"":                                     "k: the listing has no instructions",
		strings.Repeat(" ", MaxListingBytes+1): "k: the listing has 8388609 bytes",
		strings.Repeat("NOP\n", maxInstructions+1):    "k:65537: a listing holds at most",
		".params " + strings.Repeat("16 ", 256) + "1": "k:1: the parameters exceed 4096 bytes",
	} {
		if _, err := Assemble("k", []byte(text), 86); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := Assemble("k", []byte("\ufeffNOP\r\nEXIT\r\n"), 86); err != nil {
		t.Errorf("a listing saved on Windows: %v", err)
	}
}

func TestEveryControlFieldHasItsBits(t *testing.T) {
	a, _ := Lookup(86)
	rng := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		stall, yield, write, read, wait, reuse := 1+rng.IntN(11), rng.IntN(2), rng.IntN(6), rng.IntN(6), rng.IntN(64), rng.IntN(16)
		c := Control{Stall: stall, Yield: yield == 1, Write: SB0 + Scoreboard(write), Read: SB0 + Scoreboard(read), Wait: wait, Reuse: reuse}
		w, err := a.encode(Instruction{Mnemonic: "NOP", Control: c}, 0)
		if want := uint64(stall|yield<<4|write<<5|read<<8|wait<<11|reuse<<17) << 41; err != nil || w[1] != want {
			t.Fatalf("%+v gives %#x, want %#x: %v", c, w[1], want, err)
		}
		if in, err := a.Decode(w.appendTo(nil), 0); err != nil || in.Control != c {
			t.Fatalf("%+v comes back as %+v: %v", c, in.Control, err)
		}
	}
}

func TestFailureGivesIndexCauseAndTelemetry(t *testing.T) {
	a, _ := Lookup(86)
	move := func(register int, v int64) Instruction {
		return Instruction{Mnemonic: "MOV", Operands: []Operand{{Kind: Register, Number: register}, {Kind: Immediate, Value: v}}, Control: Control{Stall: 6}}
	}
	got, err := a.Encode([]Instruction{move(0, 1), move(9, 2), move(20, 1<<32), {Mnemonic: "EXIT"}})
	failed, ok := errors.AsType[*InstructionError](err)
	if !ok || failed.Index != 2 || !strings.Contains(failed.Cause.Error(), "4294967296") {
		t.Errorf("got %v", err)
	}
	if diff := cmp.Diff(Encoding{Telemetry: Telemetry{Instructions: 2, Bytes: 32, Registers: 12, StallCycles: 12}}, got); diff != "" {
		t.Error(diff)
	}
}

func TestDecodeAccountsForEveryBit(t *testing.T) {
	a, _ := Lookup(86)
	for w, want := range map[word]string{
		{}:                                       "opcode 0 is no instruction",
		{0x000000040c0c723c, 0x000fde000000180c}: "lacks HMMA",
		{0x00000000000073ff, 0x000fde0000000000}: "lacks opcode 0x3ff",
		{0x0000010001007824, 0x000fde0007800200}: "lacks this form of IMAD", // which would clear P0
		{0x0000000000007918, 0x000f9e0000000000}: "no scoreboard 6",
	} {
		if _, err := a.Decode(w.appendTo(nil), 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%#x: got %v, want %s", w, err, want)
		}
	}
}

func TestPadEndsAsPtxasDoes(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, a *Architecture) {
		spin := word{0xfffffffc00fc7947, 0x000fc0000383ffff}
		if a.InstructionSet == 86 {
			spin[0] = 0xfffffff000007947
		}
		for size := InstructionBytes; size <= 256; size += InstructionBytes {
			padded := a.Pad(make([]byte, size))
			nops := (len(padded)-size)/InstructionBytes - 1
			want := slices.Concat(spin.appendTo(nil), bytes.Repeat(word{0x7918, 0x000fc00000000000}.appendTo(nil), nops))
			if len(padded)%128 != 0 || nops < 8 || nops > 15 || !bytes.Equal(padded[size:], want) {
				t.Errorf("%d bytes get the ending %x", size, padded[size:])
			}
		}
	})
}

func FuzzAssemble(f *testing.F) {
	f.Add(".target sm_86\n.params 8, 4\ntop: S2R R0, SR_TID.X &write=0\n@!P0 BRA top &wait=0\nEXIT")
	for _, a := range architectures {
		rng := rand.New(rand.NewPCG(1, 2))
		for _, form := range a.allForms() {
			if in, err := a.Decode(randomWord(rng, form).appendTo(nil), 0); err == nil && rng.IntN(4) == 0 {
				f.Add(fmt.Sprintf(".target sm_%d\n%s%s;\nEXIT", a.InstructionSet, in.String(), in.Control))
			}
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		l, err := Assemble("k", []byte(text), 0)
		if err == nil {
			relist(t, l)
		} else if message := err.Error(); !strings.HasPrefix(message, "k:") || len(message) > 1000 || strings.ContainsFunc(message, unicode.IsControl) {
			t.Errorf("the error is unfit for a terminal: %q", message)
		}
	})
}
