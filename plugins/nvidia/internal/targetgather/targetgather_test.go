package targetgather

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia/internal/sass"
	"github.com/sched/sched/plugins/nvidia/internal/sm"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func eachInstructionSet(t *testing.T, test func(t *testing.T, coppelius Spec)) {
	for _, n := range sass.InstructionSets() {
		t.Run(fmt.Sprint("sm", n), func(t *testing.T) { test(t, must(Coppelius(n))) })
	}
}

// expected reads lines of a low word, a high word and nvdisasm's text.
func expected(s Spec) (code []byte, text []string) {
	for line := range strings.Lines(string(must(os.ReadFile(fmt.Sprintf("testdata/sm%d.txt", s.InstructionSet))))) {
		var low, high uint64
		must(fmt.Sscan(line, &low, &high))
		code = must(binary.Append(code, binary.LittleEndian, []uint64{low, high}))
		text = append(text, strings.TrimSpace(strings.SplitN(line, " ", 3)[2]))
	}
	return code, text
}

func TestCoppeliusHasTheExpectedBytes(t *testing.T) {
	eachInstructionSet(t, func(t *testing.T, s Spec) {
		code, text := expected(s)
		want := sass.Encoding{Code: code, Telemetry: sass.Telemetry{
			Instructions: len(text), Bytes: len(code), Registers: 17, Scoreboards: 3, StallCycles: 15 * len(text)}}
		if s.InstructionSet == 86 {
			want.Telemetry.Scoreboards = 2
		}
		if diff := cmp.Diff(want, must(s.Encode())); diff != "" {
			t.Error(diff)
		}
	})
}

func TestNvdisasmReadsCoppeliusBack(t *testing.T) {
	eachInstructionSet(t, func(t *testing.T, s Spec) {
		folder := t.TempDir()
		if err := os.WriteFile(filepath.Join(folder, "code"), must(s.Kernel()).Code, 0o644); err != nil {
			t.Fatal(err)
		}
		var got []string
		listing := testkit.Run(t, folder, "nvdisasm", "-b", fmt.Sprint("SM", s.InstructionSet), "code")
		for _, m := range regexp.MustCompile(`/\*\w{4}\*/\s+(.*?)\s*;`).FindAllStringSubmatch(listing, -1) {
			got = append(got, m[1]+" ;")
		}
		code, want := expected(s)
		want = append(want, fmt.Sprintf("BRA %#x ;", len(code)))
		for nops := 0; nops < 8 || len(want)%8 != 0; nops++ {
			want = append(want, "NOP ;")
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	})
}

// memory maps each buffer exactly, across a multiple of 4 GiB.
type memory [][]byte

func addressOf(buffer int) uint64 { return uint64(buffer+1)<<33 - 8 }

func (m memory) Span(address uint64) []byte {
	for i, buffer := range m {
		if offset := address - addressOf(i); offset < uint64(len(buffer)) {
			return buffer[offset:]
		}
	}
	return nil
}

func TestAnyInstanceGathersOnTheModel(t *testing.T) {
	eachInstructionSet(t, func(t *testing.T, s Spec) {
		source := rand.NewChaCha8([32]byte{byte(s.InstructionSet)})
		rng, base := rand.New(source), s.OutputOffset
		for range 100 {
			slots := rng.Perm(maxParameters / addressBytes)
			s.OutputOffset, s.LogitsOffset, s.TargetsOffset = base+8*slots[0], base+8*slots[1], base+8*slots[2]
			s.Rows, s.Vocabulary, s.BlockWidth = 1+rng.Uint64N(1<<rng.IntN(12)), 1+rng.Uint64N(1<<rng.IntN(9)), 1+rng.Uint64N(1<<rng.IntN(11))
			output, logits := make([]byte, s.Rows*wordBytes), make([]byte, s.Rows*s.Vocabulary*wordBytes)
			must(source.Read(logits)) // any bits, NaN payloads among them
			var targets, want []byte
			for row := range s.Rows {
				target := rng.Uint64N(s.Vocabulary)
				targets = binary.LittleEndian.AppendUint32(targets, uint32(target))
				want = append(want, logits[4*(row*s.Vocabulary+target):][:4]...)
			}
			k := must(s.Kernel())
			bank := make([]byte, k.ParameterBase+k.ParameterBytes)
			for i, p := range k.Parameters {
				binary.LittleEndian.PutUint64(bank[k.ParameterBase+p.Offset:], addressOf(i))
			}
			launch := sm.Launch{
				InstructionSet: k.InstructionSet, Program: addressOf(3), Registers: k.Registers,
				Grid: [3]uint32{s.Blocks() + rng.Uint32N(2), 1, 1}, Block: k.RequiredBlock, Banks: [sm.BankCount]sm.Bank{{Address: addressOf(4), Size: uint32(len(bank))}},
			}
			_, err := sm.Run(t.Context(), memory{output, logits, targets, k.Code, bank}, launch)
			if err := errors.Join(err, s.CheckLaunch(launch.Grid, launch.Block)); err != nil {
				t.Fatalf("%+v: %v", s, err)
			}
			if !bytes.Equal(output, want) || !bytes.Equal(must(s.Reference(logits, targets)), want) {
				t.Fatalf("%+v gathers the wrong words", s)
			}
		}
	})
}

func TestEachPreconditionIsChecked(t *testing.T) {
	s := must(Coppelius(86))
	encode := func(change func(*Spec)) error {
		changed := s
		change(&changed)
		_, err := changed.Kernel()
		return err
	}
	targets := func(last uint32) []byte { return binary.LittleEndian.AppendUint32(make([]byte, 4*1023), last) }
	for _, c := range []struct {
		err  error
		want string // empty if it is just within the limit
	}{
		{encode(func(s *Spec) { s.InstructionSet = 75 }), "instruction set 75; choose one of [86 90 121]"},
		{encode(func(s *Spec) { s.Rows = 0 }), "rows is 0"},
		{encode(func(s *Spec) { s.Vocabulary = 0 }), "vocabulary is 0"},
		{encode(func(s *Spec) { s.BlockWidth = 0 }), "block width is 0"},
		{encode(func(s *Spec) { s.BlockWidth = 1024 }), ""},
		{encode(func(s *Spec) { s.BlockWidth = 1025 }), "block width is 1025"},
		{encode(func(s *Spec) { s.Rows = 87381 }), ""},
		{encode(func(s *Spec) { s.Rows = 87382 }), "does not fit 32 bits; split the rows over several launches (at most 87381 each)"},
		{encode(func(s *Spec) { s.Rows, s.Vocabulary = 1<<32, 1<<32 }), "a single row of vocabulary 4294967296"},
		{encode(func(s *Spec) { s.Rows = math.MaxUint64 }), "does not fit 32 bits"},
		{encode(func(s *Spec) { s.LogitsOffset = 0x16c }), "logits offset is 0x16c"},
		{encode(func(s *Spec) { s.OutputOffset = 0x158 }), "output offset is 0x158"},
		{encode(func(s *Spec) { s.TargetsOffset = 0x1158 }), ""},
		{encode(func(s *Spec) { s.TargetsOffset = 0x1160 }), "targets offset is 0x1160"},
		{encode(func(s *Spec) { s.TargetsOffset = s.OutputOffset }), "output and targets share"},
		{s.CheckLaunch([3]uint32{3, 1, 1}, [3]uint32{256, 1, 1}), "cover 768 of 1024 rows; use 4 blocks"},
		{s.CheckLaunch([3]uint32{8, 1, 1}, [3]uint32{128, 1, 1}), "encoded for [256 1 1]"},
		{s.CheckLaunch([3]uint32{4, 2, 1}, [3]uint32{256, 1, 1}), "only its first dimension"},
		{s.CheckLaunch([3]uint32{1 << 24, 1, 1}, [3]uint32{256, 1, 1}), ""},
		{s.CheckLaunch([3]uint32{1<<24 + 1, 1, 1}, [3]uint32{256, 1, 1}), "overflow the 32-bit row number"},
		{s.CheckBuffers(4096, 48<<20, 4096), ""},
		{s.CheckBuffers(4095, 48<<20, 4096), "output buffer has 4095 bytes"},
		{s.CheckBuffers(4096, 48<<20-1, 4096), "logits buffer has"},
		{s.CheckTargets(targets(0)[1:]), "targets buffer has 4095 bytes"},
		{s.CheckTargets(targets(12287)), ""},
		{s.CheckTargets(targets(12288)), "row 1023 is 12288, past the vocabulary"},
		{s.CheckTargets(targets(math.MaxUint32 - 99)), "(-100 if signed)"},
	} {
		if (c.err == nil) != (c.want == "") || c.err != nil && !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q", c.err, c.want)
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	s := must(Coppelius(86))
	for b.Loop() {
		must(s.Encode())
	}
}
