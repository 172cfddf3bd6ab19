package sm

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/sched/sched/plugins/nvidia/internal/sass"
)

// bodyStart is the offset of the first instruction after the prologue.
const bodyStart = 5 * sass.InstructionBytes

// patch changes the control bits of the body's nth instruction, behind the checker's back.
func patch(code []byte, n int, change func(high uint64) uint64) {
	high := code[bodyStart+n*sass.InstructionBytes+8:]
	binary.LittleEndian.PutUint64(high, change(binary.LittleEndian.Uint64(high)))
}

func TestFaultsNameTheRuleAndThePlace(t *testing.T) {
	const onlyThread37 = "ISETP.EQ.AND P0, PT, R0, 37, PT\n"
	withoutWait := func(_ *Launch, code []byte) { patch(code, 2, func(high uint64) uint64 { return high &^ (0x3f << 52) }) }
	for _, c := range []struct {
		name, body string // the body's last instruction faults
		spoil      func(l *Launch, code []byte)
		kind       FaultKind
		detail     string
	}{
		{"load past a buffer", "@P0 LDG.E R4, [R2+0x6c] &write=0", nil, StrayAddress, "4 bytes at 0x200000000 are not mapped"},
		{"store before a buffer", "@P0 STG.E [R2-0x98], R0", nil, StrayAddress, "0x1fffffefc"},
		{"null pointer", "@P0 LDG.E.U8 R4, [RZ] &write=0", nil, StrayAddress, "at 0x0 "},
		{"misaligned", "@P0 LDG.E.64 R4, [R2] &write=0", nil, MisalignedAddress, "8 bytes"},
		{"past shared memory", "@P0 STS [0x100], R0", nil, OutOfRange, "block's 256 bytes"},
		{"below the stack", "@P0 STL [0xfffdac], R0", nil, OutOfRange, "16 bytes of stack"},
		{"unbound bank", "@P0 LDC R4, c[3][0] &write=0", nil, OutOfRange, "constant bank 3"},
		{"trap", "@P0 BPT.TRAP 1", nil, Trap, "stopped itself"},
		{"missed write", "LDG.E R5, [R2] &write=1\n@P0 MOV R4, R5 &wait=1", withoutWait, MissedWait, "R5 is used before LDG"},
		{"missed read", "STG.E [R2], R4 &read=1\n@P0 MOV R4, 1 &wait=1", withoutWait, MissedWait, "R4 is overwritten while STG"},
		{"barrier", "@P0 BAR.SYNC 3", func(l *Launch, _ []byte) { l.Barriers = 3 }, UndeclaredBarrier, "declares 3"},
		{"two barriers", "@!P0 BAR.SYNC 0\n@P0 BAR.SYNC 1", nil, Deadlock, "another barrier"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var r rig
			l := r.prepare(t, assemble(t, onlyThread37+c.body), line(1, 64), bytesOf(r.place(make([]byte, 256))))
			if c.spoil != nil {
				c.spoil(&l, r.Span(l.Program))
			}
			_, err := Run(t.Context(), &r, l)
			pc := uint64(bodyStart + sass.InstructionBytes*(1+strings.Count(c.body, "\n")))
			if f, ok := errors.AsType[*Fault](err); !ok || f.Kind != c.kind || f.PC != pc || f.Thread[0] != 37 || !strings.Contains(f.Error(), c.detail) {
				t.Errorf("got %v\nwant %s at %#x in thread 37: %s", err, c.kind, pc, c.detail)
			}
		})
	}
}

func TestBadLaunchesChangeNothing(t *testing.T) {
	for want, spoil := range map[string]func(l *Launch, code []byte){
		"instruction set 70":                  func(l *Launch, _ []byte) { l.InstructionSet = 70 },
		"the grid is [1 0 1]":                 func(l *Launch, _ []byte) { l.Grid[1] = 0 },
		"the block is [32 33 1]":              func(l *Launch, _ []byte) { l.Block[1] = 33 },
		"more than a card has":                func(l *Launch, _ []byte) { l.LocalBytes = 1 << 30 },
		"no program is mapped at 0x80":        func(l *Launch, _ []byte) { l.Program = 0x80 },
		"constant bank 0":                     func(l *Launch, _ []byte) { l.Banks[0].Size++ },
		"count of 7 registers":                func(l *Launch, _ []byte) { l.Registers-- },
		"opcode 0 is no instruction":          func(_ *Launch, code []byte) { clear(code[bodyStart:]) },
		"the yield bit goes with":             func(_ *Launch, code []byte) { patch(code, 0, func(high uint64) uint64 { return high | 1<<45 }) },
		"interpret HMMA (sm_86, offset 0x80)": func(_ *Launch, code []byte) { copy(code[0x80:], bytesOf(uint16(0x723c))) },
	} {
		var r rig
		out := r.place(make([]byte, 128))
		l := r.prepare(t, assemble(t, "MOV R4, 1\nSTG.E [R2], R4\nNOP\nNOP"), line(1, 32), bytesOf(out))
		spoil(&l, r.Span(l.Program))
		if _, err := Run(t.Context(), &r, l); err == nil || !strings.Contains(err.Error(), want) || slices.Max(r.words(out)) != 0 {
			t.Errorf("got %v and %v, want %s and no output", err, r.words(out), want)
		}
	}
}

func TestRunawayKernelStopsWithItsContext(t *testing.T) {
	for name, body := range map[string]string{
		"loop":             "spin: BRA spin",
		"loop of barriers": "spin: BAR.SYNC 0\nBRA spin",
		"divergent loop":   "ISETP.EQ.AND P0, PT, R0, 3, PT\nspin: @P0 BRA spin\nWARPSYNC 0xffffffff",
	} {
		var r rig
		started, limit := r.place(make([]byte, 4*64*100)), errors.New("time limit")
		l := r.prepare(t, assemble(t, "MOV R5, 1\nATOMG.E.CAS PT, RZ, [R2], RZ, R5\n"+body), line(100, 64), bytesOf(started))
		ctx, cancel := context.WithCancelCause(t.Context())
		go func() {
			for ctx.Err() == nil && atomic.LoadUint32((*uint32)(unsafe.Pointer(&r.Span(started)[0]))) == 0 {
				runtime.Gosched()
			}
			cancel(limit)
		}()
		if _, err := Run(ctx, &r, l); !errors.Is(err, limit) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// No block can finish until all have started.
func TestBlocksRunOnAllCores(t *testing.T) {
	const cores = 4
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var r rig
	out := r.place(make([]byte, 4*cores))
	stats, err := Run(ctx, &r, r.prepare(t, assemble(t, `
		ULDC.64 UR4, c[0][0x118]
		LDC.64 R6, c[0][0x160] &write=0
		MOV R5, 1
		RED.E.ADD.STRONG.GPU desc[UR4][R6.64], R5 &wait=0
	wait: ATOMG.E.OR.STRONG.GPU PT, R4, desc[UR4][R6.64], RZ &write=0
		ISETP.LT.AND P0, PT, R4, c[0][0xc], PT &wait=0
		@P0 BRA wait
		ISETP.EQ.AND P0, PT, R1, RZ, PT
		@P0 EXIT`), line(cores, 1), bytesOf(out)))
	if got := r.words(out); err != nil || !slices.Equal(got, slices.Repeat([]uint32{cores}, cores)) || stats.Blocks != cores {
		t.Errorf("got %v, %+v, %v", got, stats, err)
	}
}

func TestStatsCountEveryWarp(t *testing.T) {
	var r rig
	stats, err := Run(t.Context(), &r, r.prepare(t, assemble(t, "NOP"), line(3, 33), bytesOf(r.place(make([]byte, 4*99)))))
	if want := (Stats{Blocks: 3, Threads: 99, WarpInstructions: 3 * 2 * 8}); err != nil || stats != want {
		t.Errorf("got %+v, %v; want %+v", stats, err, want)
	}
}

// FuzzRun holds the model to ending any code with a result or an error.
func FuzzRun(f *testing.F) {
	for _, c := range programs {
		f.Add(assemble(f, c.body).Code)
	}
	f.Fuzz(func(t *testing.T, code []byte) {
		k := assemble(t, "")
		k.Code, k.Registers, k.Barriers = code, 255, 16
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := runKernel(ctx, t, k, line(1, 40))
		_, faulted := errors.AsType[*Fault](err)
		_, refused := errors.AsType[*UnsupportedError](err)
		if err != nil && !faulted && !refused && !errors.Is(err, ctx.Err()) {
			t.Error(err)
		}
	})
}
