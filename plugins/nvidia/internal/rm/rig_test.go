package rm

import (
	"bytes"
	"context"
	"encoding/binary"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/model"
	"github.com/sched/sched/plugins/nvidia/internal/targetgather"
)

var lifecycles = []Lifecycle{UVM, DirectRM}

// base is where the tests' data start.
var base = arena.Coppelius().Base

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// newModel also checks, when the test ends, that everything was given back by name.
func newModel(t testing.TB, c model.Config) *model.Model {
	if c.Cards == nil {
		c.Cards = []model.Card{{SM: 86}}
	}
	m := must(model.New(c))(t)
	t.Cleanup(func() {
		if leaks, swept := m.Leaks(), m.Swept(); len(leaks)+len(swept) > 0 {
			t.Errorf("leaked %q, and left %q to the driver", leaks, swept)
		}
	})
	return m
}

func open(t testing.TB, m *model.Model, c Config) *Host {
	t.Helper()
	if c.Plan.Name == "" {
		c.Plan = arena.Coppelius()
	}
	h := must(Open(m, c))(t)
	t.Cleanup(func() { check(t, h.Close()) })
	return h
}

// tinyPlan has a ring of 512 entries, and room for a few QMDs before the overflow region.
func tinyPlan() arena.Plan {
	p := arena.Coppelius()
	p.RingBytes, p.QMDPrimaryBytes, p.QMDBytes = 2*arena.PageBytes, arena.PageBytes, 3*arena.PageBytes
	return p
}

func encode(values any) []byte {
	b, err := binary.Append(nil, binary.LittleEndian, values)
	if err != nil {
		panic(err)
	}
	return b
}

// gather loads TargetGather, and returns its launch on the three buffers.
func gather(h *Host, rows, vocabulary, output, logits, targets uint64) (Launch, error) {
	spec, err := targetgather.Coppelius(h.Card().Arch.Encoding)
	if err != nil {
		return Launch{}, err
	}
	spec.Rows, spec.Vocabulary, spec.BlockWidth = rows, vocabulary, min(rows, spec.BlockWidth)
	k, err := spec.Kernel()
	if err != nil {
		return Launch{}, err
	}
	kernel, err := h.Load(Program{Name: k.Name, Code: k.Code, Registers: uint32(k.Registers)})
	return Launch{
		Kernel: kernel, Grid: [3]uint32{spec.Blocks(), 1, 1}, Block: [3]uint32{uint32(spec.BlockWidth), 1, 1},
		Params: encode([]uint64{output, logits, targets}),
	}, err
}

// counter returns a launch that adds one to the word at base: it looks that word up in a table of successors.
func counter(ctx context.Context, h *Host, limit uint32) (Launch, error) {
	table := make([]uint32, limit+2)
	for i := range table {
		table[i] = uint32(i)
	}
	data := encode(table)
	if err := h.Write(ctx, base, bytes.NewReader(data), uint64(len(data))); err != nil {
		return Launch{}, err
	}
	return gather(h, 1, uint64(limit), base, base+4, base)
}

func count(ctx context.Context, h *Host) (uint32, error) {
	var b bytes.Buffer
	if err := h.Read(ctx, base, &b, 4); err != nil {
		return 0, err
	}
	return binary.LittleEndian.Uint32(b.Bytes()), nil
}

// wantCount runs so many counting launches so many times over.
func wantCount(t *testing.T, h *Host, launches, repeats int) {
	t.Helper()
	want := uint32(launches * repeats)
	l := must(counter(t.Context(), h, want))(t)
	sequence := make([]Launch, launches)
	for i := range sequence {
		sequence[i] = l
	}
	must(h.Run(t.Context(), sequence, repeats))(t)
	if got := must(count(t.Context(), h))(t); got != want {
		t.Errorf("%d launches ran, want %d", got, want)
	}
}
