package rm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/sched/sched/plugins/nvidia/internal/abi"
	"github.com/sched/sched/plugins/nvidia/internal/arena"
	"github.com/sched/sched/plugins/nvidia/internal/driver"
	"github.com/sched/sched/plugins/nvidia/internal/model"
)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}

func wantGather(t *testing.T, h *Host, rows, vocabulary int) {
	t.Helper()
	ctx := t.Context()
	logits, targets := noise(4*rows*vocabulary), make([]uint32, rows)
	var want []byte
	for r := range targets {
		targets[r] = uint32(r * 7919 % vocabulary)
		want = append(want, logits[4*(r*vocabulary+int(targets[r])):][:4]...)
	}
	b := must(arena.Coppelius().Allocate([]arena.Request{
		{Name: "output", Bytes: uint64(len(want))}, {Name: "logits", Bytes: uint64(len(logits)), Persistent: true}, {Name: "targets", Bytes: uint64(len(want))},
	}))(t)
	check(t, h.Write(ctx, b[1].Address, bytes.NewReader(logits), b[1].Bytes))
	check(t, h.Write(ctx, b[2].Address, bytes.NewReader(encode(targets)), b[2].Bytes))
	l := must(gather(h, uint64(rows), uint64(vocabulary), b[0].Address, b[1].Address, b[2].Address))(t)
	if timing := must(h.Run(ctx, []Launch{l}, 1))(t); timing.Device <= 0 || timing.Device > timing.Wall {
		t.Errorf("the card's timestamps do not lie within the run: %+v", timing)
	}
	var got bytes.Buffer
	check(t, h.Read(ctx, b[0].Address, &got, b[0].Bytes))
	if !bytes.Equal(got.Bytes(), want) {
		t.Error("the output differs from the reference")
	}
}

func TestTargetGatherEverywhere(t *testing.T) {
	for _, branch := range abi.Branches() {
		for _, sm := range []int{86, 89, 90, 120, 121} {
			for _, lifecycle := range lifecycles {
				t.Run(fmt.Sprint(branch.Number, "/sm_", sm, "/", lifecycle), func(t *testing.T) {
					m := newModel(t, model.Config{DriverVersion: branch.Text() + "1", Cards: []model.Card{{SM: sm}}})
					wantGather(t, open(t, m, Config{Lifecycle: lifecycle}), 300, 17)
				})
			}
		}
	}
}

func residentBytes(t *testing.T) int {
	var size, pages int
	must(fmt.Sscan(string(must(os.ReadFile("/proc/self/statm"))(t)), &size, &pages))(t)
	return pages * os.Getpagesize()
}

func TestCoppeliusTouchesOnlyWhatItUses(t *testing.T) {
	before := residentBytes(t)
	wantGather(t, open(t, newModel(t, model.Config{}), Config{}), 1024, 12288)
	if grown := residentBytes(t) - before; grown > 512<<20 {
		t.Errorf("48 MiB of logits in a 2 GiB arena took %d MiB", grown>>20)
	}
}

func TestVariantsRunOnHopper(t *testing.T) {
	for _, v := range Variants() {
		t.Run(v.Name, func(t *testing.T) {
			h := open(t, newModel(t, model.Config{Cards: []model.Card{{SM: 90}}}), Config{Options: v.Options})
			check(t, h.Ping(t.Context()))
			wantCount(t, h, 1, 1)
			// Word 0 of a version 4 QMD has the type and the group; word 3 of a launch, its action.
			got := fmt.Sprintf("%x %x", h.qmds.bytes[2:4], h.queue.push.bytes[stepOffset+12])
			want := map[string]string{"other-qmd-type": "3f00 3", "group-0x1f": "1f01 3", "group-0": "0001 3", "mesa": "0000 3", "prefetch": "3f01 9"}[v.Name]
			if want == "" {
				want = "3f01 3"
			}
			if got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

func TestStepsWrapTheRing(t *testing.T) {
	for _, repeats := range []int{1, 254, 255, 508, 1500} {
		wantCount(t, open(t, newModel(t, model.Config{}), Config{Plan: tinyPlan()}), 2, repeats)
	}
}

func TestTicketsWrap(t *testing.T) {
	h := open(t, newModel(t, model.Config{}), Config{Plan: tinyPlan()})
	h.queue.ticket, h.queue.copies = math.MaxUint32-1, math.MaxUint32-1
	for _, semaphore := range []int{doneSemaphore, copySemaphore} {
		copy(h.queue.semaphores.bytes[semaphore:], encode(h.queue.ticket))
	}
	wantCount(t, h, 1, 1000)
}

func TestQMDOverflow(t *testing.T) {
	for _, lifecycle := range lifecycles {
		h := open(t, newModel(t, model.Config{}), Config{Plan: tinyPlan(), Lifecycle: lifecycle})
		wantCount(t, h, 5, 1)
		if h.overflow.bytes != nil {
			t.Error("the overflow region was mapped before it was needed")
		}
		wantCount(t, h, 15, 3)
		_, err := h.Prepare(slices.Repeat([]Launch{must(counter(t.Context(), h, 1))(t)}, 16))
		wantError(t, err, "launch 16 of 16 (target_gather): the plan's 12288 bytes for QMDs and parameters are full")
		wantCount(t, h, 6, 1)
	}
}

func TestWarmRunsMakeNoIoctl(t *testing.T) {
	calls := 0
	h := open(t, newModel(t, model.Config{}), Config{Trace: func(Call) { calls++ }})
	l := must(counter(t.Context(), h, 40))(t)
	s := must(h.Prepare([]Launch{l}))(t)
	calls = 0
	for range 40 {
		must(h.Load(l.Kernel.program))(t)
		must(s.Run(t.Context(), 1))(t)
	}
	if got := must(count(t.Context(), h))(t); got != 40 || calls != 0 {
		t.Errorf("%d launches made %d ioctls", got, calls)
	}
	must(h.Prepare([]Launch{l}))(t)
	_, err := s.Run(t.Context(), 1)
	wantError(t, err, "replaced")
}

// instant is a card that has finished as soon as its doorbell rings, and allocates nothing itself.
type instant struct {
	driver.Driver
	q *queue
}

func (d instant) Store(*uint32, uint32) {
	*driver.Word(d.q.semaphores.bytes, doneSemaphore) = d.q.ticket
}

func TestWarmRunsAllocateNothing(t *testing.T) {
	h, ctx := open(t, newModel(t, model.Config{}), Config{}), t.Context()
	s := must(h.Prepare([]Launch{must(counter(ctx, h, 1))(t)}))(t)
	h.queue.driver = instant{q: &h.queue}
	var err error
	if n := testing.AllocsPerRun(100, func() { _, err = s.Run(ctx, 1) }); n != 0 || err != nil {
		t.Errorf("%v allocations per run, %v", n, err)
	}
}

func TestLocalMemoryGrowsWithTheStack(t *testing.T) {
	h := open(t, newModel(t, model.Config{Cards: []model.Card{{SM: 86, VideoBytes: 3 << 30}}}), Config{})
	l := must(counter(t.Context(), h, 4))(t)
	run := func(stack uint32) error {
		p := l.Kernel.program
		p.StackBytes = stack
		l.Kernel = must(h.Load(p))(t)
		_, err := h.Run(t.Context(), []Launch{l}, 1)
		return err
	}
	check(t, errors.Join(run(0), run(1024)))
	wantError(t, run(16<<10), "local memory region")
	wantError(t, run(maxStackBytes), "but the plan has room for")
	check(t, run(0))
	if got := must(count(t.Context(), h))(t); got != 3 {
		t.Errorf("%d launches ran, want 3", got)
	}
}

func TestCopies(t *testing.T) {
	h, ctx := open(t, newModel(t, model.Config{}), Config{}), t.Context()
	for _, n := range []int{0, 1, 2 << 20, 4<<20 + 1, 9<<20 + 3} {
		data, at := noise(n), arena.Coppelius().End()-uint64(n)-1
		check(t, h.Write(ctx, at, iotest.HalfReader(bytes.NewReader(data)), uint64(n)))
		var got bytes.Buffer
		check(t, h.Read(ctx, at, &got, uint64(n)+1))
		if !bytes.Equal(got.Bytes(), append(data, 0)) {
			t.Errorf("%d bytes came back changed", n)
		}
	}
	wantError(t, h.Write(ctx, base, bytes.NewReader(noise(3<<20)), 5<<20), "after 3145728 of 5242880 bytes")
	wantError(t, h.Read(ctx, base-1, io.Discard, 1), "do not lie in the arena")
	wantError(t, h.Read(ctx, base+1, io.Discard, 2<<30), "do not lie in the arena")
	wantError(t, h.Read(ctx, base+1, io.Discard, math.MaxUint64), "do not lie in the arena")
	r, w := io.Pipe()
	check(t, r.Close())
	wantError(t, h.Read(ctx, base, w, 5<<20), io.ErrClosedPipe.Error())
	wantCount(t, h, 1, 1)
}

func TestBadProgramsAndLaunchesLeaveTheHostUsable(t *testing.T) {
	m := newModel(t, model.Config{})
	h := open(t, m, Config{})
	for want, p := range map[string]Program{
		"code has 0 bytes":     {},
		"code has 17 bytes":    {Code: noise(17)},
		"constant bank 0":      {Code: nop, Banks: map[int][]byte{0: nil}},
		"bank 3 of 65537":      {Code: nop, Banks: map[int][]byte{3: noise(65537)}},
		"its stack has":        {Code: nop, StackBytes: math.MaxUint32},
		"program region has 4": {Code: make([]byte, 4<<20)},
	} {
		_, err := h.Load(p)
		wantError(t, err, want)
	}
	good, foreign := must(counter(t.Context(), h, 1))(t), must(counter(t.Context(), open(t, m, Config{}), 1))(t)
	for want, change := range map[string]func(*Launch){
		"launch 2 (target_gather): grid y is 0": func(l *Launch) { l.Grid[1] = 0 },
		"4294967295 bytes of shared memory":     func(l *Launch) { l.DynamicShared = math.MaxUint32 },
		"bank 0 has room for 65184":             func(l *Launch) { l.Params = noise(65185) },
		"not loaded on this card":               func(l *Launch) { *l = foreign },
	} {
		bad := good
		change(&bad)
		_, err := h.Run(t.Context(), []Launch{good, bad}, 1)
		wantError(t, err, want)
	}
	_, err := h.Run(t.Context(), nil, 1)
	wantError(t, err, "no launches")
	_, err = h.Run(t.Context(), []Launch{good}, 0)
	wantError(t, err, "at least once")

	good.DynamicShared, good.Params = 101376, append(good.Params, noise(65184-len(good.Params))...)
	must(h.Run(t.Context(), []Launch{good}, 1))(t)
	if got := must(count(t.Context(), h))(t); got != 1 {
		t.Errorf("%d launches ran, want the last alone", got)
	}
}

func TestConstantBanksReachTheKernel(t *testing.T) {
	h := open(t, newModel(t, model.Config{}), Config{})
	l := must(counter(t.Context(), h, 1))(t)
	// Move the three parameters to bank 3. Its number lies in bits 54 to 58 of each IMAD.WIDE.
	p := l.Kernel.program
	p.Code, p.Banks = slices.Clone(p.Code), map[int][]byte{1: noise(5), 3: append(make([]byte, 0x160), l.Params...)}
	for instruction := range slices.Chunk(p.Code, instructionBytes) {
		if instruction[0] == 0x25 && instruction[1]&0xF == 6 {
			instruction[6] |= 3 << 6
		}
	}
	l.Kernel, l.Params = must(h.Load(p))(t), nil
	must(h.Run(t.Context(), []Launch{l}, 1))(t)
	if got := must(count(t.Context(), h))(t); got != 1 {
		t.Errorf("the counter is %d, want 1", got)
	}
}
