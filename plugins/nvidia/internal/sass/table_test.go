package sass

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/internal/testkit"
)

const samplesPerForm = 24

func eachArchitecture(t *testing.T, test func(t *testing.T, a *Architecture)) {
	for _, a := range architectures {
		t.Run(fmt.Sprint("sm", a.InstructionSet), func(t *testing.T) { test(t, a) })
	}
}

func (a *Architecture) allForms() (forms []*form) {
	for _, name := range slices.Sorted(maps.Keys(a.index().byName)) {
		forms = append(forms, a.byName[name]...)
	}
	return forms
}

// randomWord fills every field of a form, with the zero register and PT more often than chance would.
func randomWord(rng *rand.Rand, f *form) word {
	w := word{f.fixed[0] | rng.Uint64()&f.variable[0], f.fixed[1] | rng.Uint64()&f.variable[1]}
	for _, m := range f.modifiers {
		m.bits.set(&w, rng.Uint64N(uint64(len(m.names))))
	}
	for _, s := range f.slots {
		for _, register := range []field{s.number, s.base, s.extra} {
			if rng.IntN(8) == 0 {
				register.set(&w, register.ones())
			} else if s.width != "" || s.kind == Address {
				register.set(&w, register.get(w)&^3)
			}
		}
		if s.role == 'v' && s.optional && span(81, 3).get(w) == True { // nvdisasm would print this carry as the first
			s.number.set(&w, True)
		}
		switch s.kind {
		case Special:
			numbers := slices.Sorted(maps.Keys(specialNames))
			s.number.set(&w, uint64(numbers[rng.IntN(len(numbers))]))
		case Target:
			s.value.set(&w, rng.Uint64N(1<<20)&^3)
		case Constant:
			s.number.set(&w, rng.Uint64N(18))
			s.value.set(&w, s.value.get(w)&^(15>>s.shift))
		case Real:
			if math.IsNaN(realValue(s.notation, s.value.get(w))) { // whose payload nvdisasm hides
				s.value.set(&w, 0)
			}
		}
	}
	writeField.set(&w, 7)
	readField.set(&w, 7)
	reuseField.set(&w, 0)
	return w
}

// samples is a program of legal random instructions that covers every form.
func samples(t *testing.T, a *Architecture) (code []byte) {
	rng := rand.New(rand.NewPCG(uint64(a.InstructionSet), 1))
	for _, f := range a.allForms() {
		for found, tries := 0, 0; found < samplesPerForm; tries++ {
			w := randomWord(rng, f)
			if in, err := a.Decode(w.appendTo(nil), 0); err == nil && in.form == f {
				code = w.appendTo(code)
				found++
			} else if tries > 1000*samplesPerForm {
				t.Fatalf("nothing decodes as %s %s: %v", f.pattern(), f.synopsis(), err)
			}
		}
	}
	return code
}

// agree checks that a line of text means the instruction at an offset.
func agree(a *Architecture, code []byte, offset int, text string) error {
	decoded, err := a.Decode(code, offset)
	if err != nil {
		return err
	}
	in, _, err := parseInstruction(text)
	if err == nil {
		if !strings.Contains(text, "&") {
			in.Control = decoded.Control
		}
		var w word
		if w, err = a.encode(in, offset); err == nil && w != readWord(code[offset:]) {
			err = fmt.Errorf("it encodes as %#016x", w)
		}
	}
	if err != nil {
		return fmt.Errorf("%#016x decodes as %q, and %q differs: %w", readWord(code[offset:]), decoded.String(), text, err)
	}
	return nil
}

func TestEveryFormSurvivesAListing(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, a *Architecture) {
		code := samples(t, a)
		for offset := 0; offset < len(code); offset += InstructionBytes {
			in, _ := a.Decode(code, offset)
			if err := agree(a, code, offset, in.String()+in.Control.String()); err != nil {
				t.Error(err)
			}
		}
	})
}

func TestFieldsDoNotOverlap(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, a *Architecture) {
		for _, f := range a.allForms() {
			bits := slices.Concat(append(f.fields(), opcodeField)...)
			if slices.Sort(bits); len(slices.Compact(slices.Clone(bits))) != len(bits) {
				t.Errorf("two fields of %s %s share a bit", f.pattern(), f.synopsis())
			}
		}
	})
}

var (
	listed   = regexp.MustCompile(`(?m)^\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;`)
	rejected = regexp.MustCompile(`at address 0x(\w+)`)
)

// showDescriptors sets the bit without which nvdisasm hides a descriptor on sm_86.
func showDescriptors(a *Architecture, code []byte) (shown []byte) {
	for offset := 0; offset < len(code); offset += InstructionBytes {
		w := readWord(code[offset:])
		if in, _ := a.Decode(code, offset); a.InstructionSet == 86 && in.Operand('m').Descriptor != nil {
			span(101, 1).set(&w, 1)
		}
		shown = w.appendTo(shown)
	}
	return shown
}

// nvdisasm gives NVIDIA's text for each instruction. One that it rejects would hide
// all others, so it is reported, and left empty.
func nvdisasm(t *testing.T, a *Architecture, code []byte) (lines []string) {
	testkit.Run(t, "", "nvdisasm", "--version")
	path := filepath.Join(t.TempDir(), "code")
	if err := os.WriteFile(path, showDescriptors(a, code), 0o644); err != nil {
		t.Fatal(err)
	}
	output, err := exec.Command("nvdisasm", "-b", fmt.Sprint("SM", a.InstructionSet), path).CombinedOutput()
	if m := rejected.FindAllSubmatch(output, -1); m != nil {
		var offsets []int
		for _, address := range m {
			offset, _ := strconv.ParseInt(string(address[1]), 16, 32)
			in, _ := a.Decode(code, int(offset))
			t.Errorf("nvdisasm rejects %#016x, which decodes as %q", readWord(code[offset:]), in.String()+in.Control.String())
			nop, _ := a.encode(Instruction{Mnemonic: "NOP"}, 0)
			code = slices.Concat(code[:offset], nop.appendTo(nil), code[offset+InstructionBytes:])
			offsets = append(offsets, int(offset))
		}
		lines = nvdisasm(t, a, code)
		for _, offset := range offsets {
			lines[offset/InstructionBytes] = ""
		}
		return lines
	}
	for _, m := range listed.FindAllSubmatch(output, -1) {
		lines = append(lines, string(m[1]))
	}
	if err != nil || len(lines)*InstructionBytes != len(code) {
		t.Fatalf("nvdisasm lists %d of %d instructions: %v\n%.2000s", len(lines), len(code)/InstructionBytes, err, output)
	}
	return lines
}

func TestNvdisasmAgreesOnEveryForm(t *testing.T) {
	eachArchitecture(t, func(t *testing.T, a *Architecture) {
		t.Parallel()
		code := samples(t, a)
		for i, text := range nvdisasm(t, a, code) {
			if err := agree(a, code, i*InstructionBytes, text); err != nil && text != "" {
				t.Error(err)
			}
		}
		t.Logf("%d forms, %d instructions", len(a.allForms()), len(code)/InstructionBytes)
	})
}
