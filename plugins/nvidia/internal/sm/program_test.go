package sm

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
)

// programs leave in R4 what want gives for the thread, in one block of 64.
var programs = []struct {
	name, body string
	want       func(thread uint32) uint32
}{
	{"carry", `
		IADD3 RZ, P0, R0, -32, RZ
		IADD3.X R4, RZ, 5, RZ, P0, !PT`, func(t uint32) uint32 { return 5 + t/32 }},
	{"signed high product", `
		IADD3 R5, -R0, 1, RZ
		IMAD.HI R4, R5, 0x40000000, RZ`, func(t uint32) uint32 { return uint32((1 - int32(t)) >> 2) }},
	{"truth table and shift", `
		SHF.L.U32 R5, R0, 28, RZ
		SHF.R.S32.HI R5, RZ, 4, R5
		LOP3.LUT R4, R5, 0xff0000ff, R0, 0x6a, !PT`, func(t uint32) uint32 { return uint32(int32(t<<28)>>4)&0xff0000ff ^ t }},
	{"picked bytes", `
		IMAD R5, R0, 0x03020100, RZ
		I2F.S8 R6, R5.B3 &write=0
		I2F.U16 R7, R5.H1 &write=0
		FADD R4, R6, R7 &wait=0`, func(t uint32) uint32 { return math.Float32bits(float32(int8(3*t)) + float32(0x0302*t)) }},
	{"special function", `
		I2F R5, R0 &write=0
		MUFU.EX2 R4, -R5 &wait=0 &write=0`, func(t uint32) uint32 { return math.Float32bits(1 / float32(uint64(1)<<t)) }},
	{"the one NaN", `
		MOV R5, 0xffc12345
		FMUL R4, R5, 2`, func(uint32) uint32 { return 0x7fffffff }},
	{"flush to zero", `FADD.FTZ R4, -R0, -RZ`, func(uint32) uint32 { return signBit }},
	{"halves", `
		I2F.F16 R5, R0 &write=0
		HFMA2 R5, R5.H0_H0, 0.5, 2, -R5.H0_H0 &wait=0
		HADD2.F32 R4, -RZ, |R5|.H1_H1`, func(t uint32) uint32 { return math.Float32bits(float32(t) / 2) }},
	{"lanes meet again after a loop", `
		BSSY B0, met
	next: ISETP.GE.AND P0, PT, R5, R0, PT
		@P0 BRA done
		IADD3 R5, R5, 1, RZ
		IADD3 R6, R6, R5, RZ
		BRA next
	done: BSYNC B0
	met: SHFL.BFLY PT, R4, R6, 1, 0x1f &write=0`, func(t uint32) uint32 { return (t ^ 1) * (t ^ 1 + 1) / 2 }},
	{"call and return", `
		LOP3.LUT P0, RZ, R0, 1, RZ, 0xc0, !PT
		MOV R6, 0x80
		@P0 CALL.REL.NOINC triple
		BRA end
	triple: IMAD R4, R0, 3, RZ
		RET.REL.NODEC R6 0x0
	end: NOP`, func(t uint32) uint32 { return t % 2 * 3 * t }},
	{"shared memory across warps", `
		STS [R0.X4], R0
		BAR.SYNC 0
		IADD3 R5, -R0, 63, RZ
		LDS R4, [R5.X4] &write=0`, func(t uint32) uint32 { return 63 - t }},
	{"exited threads leave the barrier", `
		ISETP.GE.AND P0, PT, R0, 40, PT
		@P0 EXIT
		BAR.RED.POPC 0, PT
		B2R.RESULT R4 &write=0`, func(t uint32) uint32 { return when(t < 40, 40) }},
	{"atomics", `
		ATOMS.ADD RZ, [0x10], R0
		BAR.SYNC 0
		LDS R4, [0x10] &write=0`, func(uint32) uint32 { return 63 * 64 / 2 }},
	{"a stack for each thread", `
		MOV R1, c[0][0x28]
		STL [R1-4], R0
		BAR.SYNC 0
		LDL R4, [R1-4] &write=0`, func(t uint32) uint32 { return t }},
	{"votes and reductions", `
		ISETP.LT.AND P0, PT, R0, 35, PT
		VOTE.ANY R5, PT, P0
		REDUX.MAX UR4, R0 &write=0
		IADD3 R4, R5, UR4, RZ &wait=0`, func(t uint32) uint32 { return []uint32{30, 7 + 63}[t/32] }},
}

func TestPrograms(t *testing.T) {
	for _, c := range programs {
		t.Run(c.name, func(t *testing.T) {
			got, err := runKernel(t.Context(), t, assemble(t, c.body), line(1, 64))
			if err != nil {
				t.Fatal(err)
			}
			for thread, v := range got {
				if want := c.want(uint32(thread)); v != want {
					t.Fatalf("thread %d has %#x, want %#x", thread, v, want)
				}
			}
		})
	}
}

// The operands have few bits, or an addend far below the product, so that ties and near ties are common.
func TestFusedMultiplyAddRoundsOnce(t *testing.T) {
	const threads = 1 << 14
	rng := rand.New(rand.NewPCG(3, 4))
	number := func(exponent int) float32 {
		return float32(math.Ldexp(float64((rng.IntN(1<<12)+1<<12)*(1-2*rng.IntN(2))), exponent-12))
	}
	operands := make([][4]float32, threads)
	for i := range operands {
		exponent := []int{0, -64, -68, 63}[rng.IntN(4)]
		operands[i] = [4]float32{number(exponent), number(exponent), number(2*exponent - rng.IntN(90))}
	}
	for name, mode := range map[string]big.RoundingMode{"": big.ToNearestEven, ".RM": big.ToNegativeInf, ".RP": big.ToPositiveInf, ".RZ": big.ToZero} {
		var r rig
		k := assemble(t, `
			IMAD R5, R1, 256, R0
			IMAD.WIDE R2, R5, 12, R2
			LDG.E.128 R8, [R2] &write=0
			FFMA`+name+` R4, R8, R9, R10 &wait=0`)
		data := r.place(bytesOf(operands))
		if _, err := Run(t.Context(), &r, r.prepare(t, k, line(threads/256, 256), bytesOf(data))); err != nil {
			t.Fatal(err)
		}
		got := r.words(data)
		for i, o := range operands {
			exact := new(big.Float).SetPrec(1000).SetFloat64(float64(o[0]) * float64(o[1]))
			exact.Add(exact, big.NewFloat(float64(o[2])))
			want, accuracy := exact.Float32()
			down := mode == big.ToNegativeInf || mode == big.ToZero && exact.Sign() > 0
			if mode != big.ToNearestEven && accuracy != big.Exact && down == (accuracy == big.Above) {
				want = math.Nextafter32(want, float32(math.Inf(-int(accuracy))))
			}
			if math.Float32frombits(got[4*i]) != want {
				t.Fatalf("FFMA%s of %x gives %x, want %x", name, o[:3], math.Float32frombits(got[4*i]), want)
			}
		}
	}
}
