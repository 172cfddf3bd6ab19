package arena

import (
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestCoppeliusFigures(t *testing.T) {
	p := Coppelius()
	c, err := p.Certify()
	if err != nil {
		t.Fatal(err)
	}
	for name, pair := range map[string][2]uint64{
		"end":            {p.End(), 0x9_8000_0000},
		"persistent end": {p.PersistentEnd, 0x3DE8_4000},
		"workspace end":  {p.WorkspaceEnd, 0x47F4_8000},
		"ring entries":   {uint64(p.RingEntries()), 32768},
		"ring":           {c.Ring.Device, 0x8_0000_0000},
		"staging":        {c.Staging.Device, 0x8_0100_0000},
		"program":        {c.Program.Device, 0x8_0200_0000},
		"QMD overflow":   {c.QMDOverflow.Device, c.QMD.Device + 4<<20},
		"host ring":      {c.Ring.Host, 0},
		"host notifier":  {c.Notifier.Host, 0x20_0000},
		"host staging":   {c.Staging.Host, 0x40_0000},
		"host program":   {c.Program.Host, 0x80_0000},
	} {
		if pair[0] != pair[1] {
			t.Errorf("%s is %#x, want %#x", name, pair[0], pair[1])
		}
	}
	if c.Arena.OnHost {
		t.Error("the arena is mapped into the process")
	}
}

func TestCertifyNamesTheBreach(t *testing.T) {
	for want, change := range map[string]func(*Plan){
		"multiples of 2097152":        func(p *Plan) { p.Base += PageBytes },
		"size not zero":               func(p *Plan) { p.Bytes = 0 },
		"must rise":                   func(p *Plan) { p.WorkspaceEnd = p.Bytes + 1 },
		"power of two":                func(p *Plan) { p.RingBytes += PageBytes },
		"primary QMD region":          func(p *Plan) { p.QMDBytes = PageBytes },
		"must not be empty":           func(p *Plan) { p.ProgramBytes = 0 },
		"whole 4096-byte pages":       func(p *Plan) { p.ProgramBytes++ },
		"1 host fallbacks":            func(p *Plan) { p.AllowedHostFallbacks = 1 },
		"overlaps program":            func(p *Plan) { p.Base = 0x8_0180_0000 },
		"overlaps channel context":    func(p *Plan) { p.Base = contextOrigin },
		"overlaps shared window":      func(p *Plan) { p.Base = SharedWindow },
		"overlaps doorbell registers": func(p *Plan) { p.ProgramBytes = 42 << 20 },
		"outside the card's":          func(p *Plan) { p.Base = math.MaxUint64 &^ (Alignment - 1) },
	} {
		p := Coppelius()
		change(&p)
		if _, err := p.Certify(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCertifyChecksBuffers(t *testing.T) {
	p := Coppelius()
	a := Buffer{Request{"a", 1024, true}, p.Base}
	for want, b := range map[string]Buffer{
		`overlaps buffer "b"`:           {Request{"b", 1, true}, p.Base + 768},
		"not aligned":                   {Request{"b", 1, true}, p.Base + 1025},
		"outside the workspace region":  {Request{"b", 1, false}, p.Base + 1024},
		"outside the persistent region": {Request{"b", 257, true}, p.Base + p.PersistentEnd - 256},
	} {
		if _, err := p.Certify(a, b); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAllocateFillsARegionExactly(t *testing.T) {
	p := Coppelius()
	requests := []Request{{"weights", p.PersistentEnd, true}, {"logits", p.WorkspaceEnd - p.PersistentEnd, false}}
	if _, err := p.Allocate(requests); err != nil {
		t.Fatal(err)
	}
	requests[1].Bytes++
	_, err := p.Allocate(requests)
	const want = `buffer "logits" needs 168574977 bytes, but the workspace region of the coppelius arena has 168574976 of its 168574976 bytes free`
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestFitHoldsWhatItWasSizedFor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		requests := make([]Request, random.IntN(8))
		var total uint64
		for i := range requests {
			requests[i] = Request{"b", random.Uint64N(1 << random.IntN(34)), random.IntN(2) == 0}
			total += requests[i].Bytes
		}
		p, err := Fit(requests)
		if err != nil {
			t.Fatal(err)
		}
		buffers, err := p.Allocate(requests)
		if err == nil {
			_, err = p.Certify(buffers...)
		}
		if err != nil || p.Bytes > total+Alignment+8*BufferAlignment {
			t.Fatalf("%v: an arena of %d bytes, %v", requests, p.Bytes, err)
		}
	}
}

func TestFitRefusesSizesThatWouldWrap(t *testing.T) {
	_, err := Fit([]Request{{"small", 256, true}, {"huge", math.MaxUint64 - 100, false}})
	if e, ok := errors.AsType[*TooLargeError](err); !ok || e.Buffer.Name != "huge" {
		t.Errorf("got %v", err)
	}
}
