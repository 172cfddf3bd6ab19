package sm

import (
	"math/rand/v2"
	"testing"
)

func benchmarkLaunch(b *testing.B, r *rig, l Launch) {
	var instructions uint64
	for b.Loop() {
		stats, err := Run(b.Context(), r, l)
		if err != nil {
			b.Fatal(err)
		}
		instructions += stats.WarpInstructions
	}
	b.ReportMetric(float64(instructions)/b.Elapsed().Seconds()/1e6, "M-warp-instructions/s")
}

// BenchmarkMatmul multiplies 256×256 matrices on the model, and in a plain Go loop on one core.
func BenchmarkMatmul(b *testing.B) {
	const n = 256
	x, product := make([]float32, n*n), make([]float32, n*n)
	for i := range x {
		x[i] = rand.Float32()
	}
	k, err := ptxas(b, translate(b), "-arch=sm_86").Kernel("matmul")
	if err != nil {
		b.Fatal(err)
	}
	b.Run("model", func(b *testing.B) {
		var r rig
		in, size := bytesOf(r.place(bytesOf(x))), bytesOf(int32(n))
		tiles := shape{Grid: [3]uint32{n / 16, n / 16, 1}, Block: [3]uint32{16, 16, 1}}
		benchmarkLaunch(b, &r, r.prepare(b, k, tiles, bytesOf(r.place(bytesOf(product))), in, in, size, size, size))
	})
	b.Run("go", func(b *testing.B) {
		for b.Loop() {
			for i := range product {
				var sum float32
				for j := range n {
					sum += x[i/n*n+j] * x[j*n+i%n]
				}
				product[i] = sum
			}
		}
	})
}

func BenchmarkArithmetic(b *testing.B) {
	var r rig
	k := assemble(b, `
		MOV R6, 1000
	again: IMAD R4, R4, 5, R0
		LOP3.LUT R4, R4, R6, RZ, 0x3c, !PT
		FFMA R5, R5, 0.5, R7
		FADD R7, R5, 1
		IADD3 R6, R6, -1, RZ
		ISETP.GT.AND P0, PT, R6, RZ, PT
		@P0 BRA again`)
	benchmarkLaunch(b, &r, r.prepare(b, k, line(16, 128), bytesOf(r.place(make([]byte, 4*16*128)))))
}

// BenchmarkLaunch is the fixed cost: one warp that only stores.
func BenchmarkLaunch(b *testing.B) {
	var r rig
	benchmarkLaunch(b, &r, r.prepare(b, assemble(b, ""), line(1, 32), bytesOf(r.place(make([]byte, 128)))))
}
