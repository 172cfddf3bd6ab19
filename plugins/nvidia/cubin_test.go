package nvidia_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sched/sched/plugins/internal/testkit"
	"github.com/sched/sched/plugins/nvidia"
)

const testKernels = `
#include <cstdio>
extern "C" __global__ void mix(long long *out, char a, long long b, float c) { out[threadIdx.x] = a + b + (int)c; }
__device__ long long tally, start = 1000;
extern "C" __global__ void count(long long *out) { tally++; }
extern "C" __global__ void report(long long *out) { out[63] = start + tally + (long long)(100 * sinf(out[0] + 1e6f)); }
extern "C" __global__ void stray(int *out) { out[1ll << 33] = 1; }
extern "C" __global__ void __launch_bounds__(64) bounded(int *out) { *out = 1; }
extern "C" __global__ void talk(int *out) { printf("%d", *out); }
extern "C" __global__ void sample(float *out, cudaTextureObject_t t) { *out = tex2D<float>(t, *out, 0.5f); }
extern "C" __global__ void hungry(volatile float *out) {
  float kept[100];
#pragma unroll
  for (int i = 0; i < 100; i++) kept[i] = out[i];
#pragma unroll
  for (int i = 0; i < 100; i++) out[i] = kept[99 - i];
}
`

func TestCompiledKernels(t *testing.T) {
	folder := t.TempDir()
	write(t, filepath.Join(folder, "k.cu"), []byte(testKernels))
	testkit.Run(t, folder, "nvcc", "-cubin", "-arch=sm_86", "-o", "k.cubin", "k.cu")
	b := launch(t)
	card := b.modelled("sm86")
	job := func(entry string, block int, args string) string {
		return fmt.Sprintf(`backend: nvidia
plan:
  buffers: {out: {dtype: int64, shape: [64], save: out.npy}}
  launches:
    - {cubin: k.cubin, entry: %s, grid: [1], block: [%d], args: [out%s]}
`, entry, block, args)
	}
	const numbers = ", {i8: 3}, {i64: -5000000000}, {f32: 40.5}"

	j := b.mustSubmit(folder, job("mix", 64, numbers))
	j.mustPrepare(card, 0).succeed()
	if out := read(t, folder, "out.npy"); int64(binary.LittleEndian.Uint64(out[len(out)-8:])) != 43-5000000000 {
		t.Errorf("the last element is % x", out[len(out)-8:])
	}
	// Two kernels share their module's globals, and sinf finds its table there: sin(1e6) is -0.34999.
	b.mustSubmit(folder, job("count", 1, "")+"    - {cubin: k.cubin, entry: report, grid: [1], block: [1], args: [out]}\n  steps: 7\n").mustPrepare(card, 0).succeed()
	if out := read(t, folder, "out.npy"); binary.LittleEndian.Uint64(out[len(out)-8:]) != 1000+7-34 {
		t.Errorf("the last element is % x", out[len(out)-8:])
	}
	if r, _ := j.admit(supplies(b.modelled("sm90"))); r.Wanted.Name != "instruction-set" || r.Wants() != "one of sm_86, sm_89" {
		t.Errorf("an sm_90 card: %+v", r)
	}
	for demand, text := range map[string]string{"threads-per-block": job("mix", 2048, numbers), "registers-per-block": job("hungry", 1024, "")} {
		if r, _ := b.mustSubmit(folder, text).admit(supplies(card)); r.Wanted.Name != demand {
			t.Errorf("refused at %q, want %s", r.Wanted.Name, demand)
		}
	}
	for want, text := range map[string]string{
		"job.yaml:5: mix takes 4 arguments, but args has 1": job("mix", 1, ""),
		"argument 2 of mix has 1 bytes, but this one has 4": job("mix", 1, strings.Replace(numbers, "i8", "i32", 1)),
		`k.cubin: the cubin has no kernel "mux"`:            job("mux", 1, ""),
		"compiled for at most 64":                           job("bounded", 65, ""),
		"add lifecycle: cuda":                               job("talk", 1, ""),
		"job.yaml:5: k.cu: ":                                strings.Replace(job("stray", 1, ""), "k.cubin", "k.cu", 1),
		"are both for sm_86":                                strings.Replace(job("stray", 1, ""), "k.cubin", "[k.cubin, ./k.cubin]", 1),
		"grid y is 65536":                                   strings.Replace(job("stray", 1, ""), "grid: [1]", "grid: [1, 65536]", 1),
		"stray is built for sm_86, but the rest":            job("stray", 1, "") + "  instruction_set: 90\n",
	} {
		_, err := b.submit(folder, text)
		wantError(t, err, want)
	}

	_, err := b.mustSubmit(folder, job("sample", 1, ", {u64: 0}")).prepare(card, 0)
	wantError(t, err, "plan:5: sample: the CPU model does not interpret")
	b.mustSubmit(folder, job("stray", 1, "")).mustPrepare(card, 0).fail("Xid 31")
}

func TestKernelsAsCPlusPlusHasThem(t *testing.T) {
	b, folder := launch(t), t.TempDir()
	write(t, filepath.Join(folder, "k.cu"), []byte(`
struct Line { char sign; double slope; short offset; };
namespace maths { __global__ void line(int *out, Line l, int x) { *out = l.sign * l.slope * x + l.offset; } }
template <int N> __global__ void set(int *out) { *out = N; }
template __global__ void set<1>(int *);
template __global__ void set<2>(int *);`))
	for _, arch := range []string{"sm_75", "sm_86"} {
		testkit.Run(t, folder, "nvcc", "-cubin", "-arch="+arch, "-o", arch+".cubin", "k.cu")
	}
	job := func(arch, entry string) string {
		return fmt.Sprintf(`backend: nvidia
plan:
  buffers: {out: {dtype: int32, shape: [1], save: out.npy}}
  launches:
    - {cubin: %s.cubin, entry: %q, grid: 1, block: 1, args: [out, [{i8: 2}, {f64: 1.5}, {i16: -7}], {i32: 10}]}
`, arch, entry)
	}
	b.mustSubmit(folder, job("sm_86", "maths::line"))
	b.mustSubmit(folder, job("sm_86", "line")).mustPrepare(b.modelled("sm86"), 0).succeed()
	if out := read(t, folder, "out.npy"); binary.LittleEndian.Uint32(out[len(out)-4:]) != 23 {
		t.Errorf("the result is % x", out[len(out)-4:])
	}
	for want, text := range map[string]string{
		`several kernels called "set"; name one by its symbol: "_Z3setILi`: job("sm_86", "set"),
		`no kernel "ine"`: job("sm_86", "ine"),
		"is built for sm_75, but lifecycle uvm drives only sm_86, ": job("sm_75", "line"),
	} {
		_, err := b.submit(folder, text)
		wantError(t, err, want)
	}
}

func TestAStepTooLargeIsCaughtAtSubmit(t *testing.T) {
	b, folder := launch(t), t.TempDir()
	launches := func(n int) string {
		return smallGather + strings.Repeat("    - {kernel: target-gather, args: [correct, logits, targets]}\n", n-1)
	}
	const mostOnHopper = 6552
	b.mustSubmit(folder, launches(mostOnHopper)).mustPrepare(b.modelled("sm90"), 0).succeed()
	r, _ := b.mustSubmit(folder, launches(mostOnHopper+1)).admit(supplies(b.modelled("sm90")))
	if !strings.Contains(r.Wanted.Remedy, "job.yaml:6561: launch 6553 of 6553 on sm_90") {
		t.Errorf("got %+v", r)
	}
	_, err := b.submit(folder, launches(mostOnHopper+1)+"  instruction_set: 90\n")
	wantError(t, err, "repeat fewer launches in more steps")

	write(t, filepath.Join(folder, "k.cu"), []byte(`__device__ int table[1 << 20]; __global__ void look(int *i) { table[*i]++; }`))
	testkit.Run(t, folder, "nvcc", "-cubin", "-arch=sm_86", "-o", "k.cubin", "k.cu")
	large := smallGather + "    - {cubin: k.cubin, grid: [1], block: [1], args: [correct]}\n"
	_, err = b.submit(folder, large)
	wantError(t, err, "job.yaml:10: kernel _Z4lookPi needs 419")
	b.mustSubmit(folder, large+"  lifecycle: cuda\n")
}

func TestAListingRunsLikeTheKernelThatItLists(t *testing.T) {
	b, folder := launch(t), t.TempDir()
	b.mustSubmit(folder, smallGather).mustPrepare(b.modelled("sm90"), 0).succeed()

	encoded, err := nvidia.TargetGather{Arch: "sm90", Rows: 300, Vocabulary: 7, BlockWidth: 100}.Encode()
	check(t, err)
	write(t, filepath.Join(folder, "gather.sass"), []byte(encoded.Listing))
	text := strings.NewReplacer("kernel: target-gather", "sass: gather.sass\n      grid: 3\n      block: 100", "int64", "int32", "correct.npy", "listed.npy").Replace(smallGather)
	b.mustSubmit(folder, text).mustPrepare(b.modelled("sm90"), 0).succeed()
	if !bytes.Equal(read(t, folder, "listed.npy"), read(t, folder, "correct.npy")) {
		t.Error("the outputs differ")
	}

	write(t, filepath.Join(folder, "gather.sass"), []byte("EXIT"))
	b.mustSubmit(folder, text+"  instruction_set: 89\n")
	_, err = b.submit(folder, strings.Replace(text, "args: [", "args: [[{u32: 1}, {u32: 2}, {u32: 3}], ", 1)+"  instruction_set: 86\n")
	wantError(t, err, "argument 1 has 12 bytes")

	write(t, filepath.Join(folder, "gather.sass"), []byte(".target sm_90\nFROB R0;\n"))
	_, err = b.submit(folder, text)
	wantError(t, err, "job.yaml:8: gather.sass:2:")
}
