// Kernels that lean on CUDA's libraries, and on the less common corners of the language.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

KERNEL tile_sum(int *out, const int *in) {
  auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  int sum = cg::reduce(tile, in[INDEX], cg::plus<int>());
  if (tile.thread_rank() == 0) out[INDEX / 16] = sum;
}

KERNEL compact(int *count, int *sum, const int *in) {
  if (in[INDEX] <= 0) return;
  auto group = cg::coalesced_threads();
  int first;
  if (group.thread_rank() == 0) first = atomicAdd(count, group.size());
  atomicAdd(sum, group.shfl(first, 0) + group.thread_rank());
}

KERNEL half_pairs(__half2 *out, const __half2 *a, const __half2 *b) {
  int i = INDEX;
  __half2 x = a[i], y = b[i], two = __float2half2_rn(2), zero = __float2half2_rn(0);
  __half2 r[] = {__hfma2(x, y, x), __hadd2_rn(x, two), __hmul2_rn(y, __float2half2_rn(0.375f)), __hmax2(x, zero), __hmin2(x, y), __hsub2_rn(x, y),
                 __hgt2(x, y), __habs2(x), __lowhigh2highlow(x), __hfma2(x, two, y), __hfma2_relu(x, y, y), __hadd2_sat(x, y)};
  for (int j = 0; j < 12; j++) out[i * 12 + j] = r[j];
}

KERNEL brain_pairs(float2 *out, const float2 *a, const float2 *b) {
  int i = INDEX;
  __nv_bfloat162 x = __float22bfloat162_rn(a[i]), y = __float22bfloat162_rn(b[i]);
  __nv_bfloat162 r[] = {__hadd2_rn(x, y), __hmul2_rn(x, y), __hfma2(x, y, x), __hmax2(x, y), __hgt(x.x, y.x) ? x : y};
  for (int j = 0; j < 5; j++) out[i * 5 + j] = __bfloat1622float2(r[j]);
}

KERNEL half_scale(__half *x, int *whole, const int *n, __half by, __half *total) {
  int i = INDEX;
  x[i] = __hadd_rn(__hmul_rn(x[i], by), __int2half_rn(n[i]));
  whole[i] = __half2int_rz(x[i]);
  atomicAdd(total + i % 2, __float2half(1));
}

KERNEL quantize(char4 *out, unsigned char *bytes, unsigned *packed, const float4 *in, float scale) {
  int i = INDEX;
  auto q = [=](float v) { return (signed char)max(-128, min(127, __float2int_rn(v * scale))); };
  float4 v = in[i];
  out[i] = make_char4(q(v.x), q(v.y), q(v.z), q(v.w));
  bytes[i] = (unsigned char)fminf(fmaxf(v.x * scale, 0), 255);
  unsigned a = __float_as_uint(v.x), b = __float_as_uint(v.y);
  packed[i * 3] = __sad(a, b, __vsadu4(a, b)), packed[i * 3 + 1] = __vabsdiffu4(a, b), packed[i * 3 + 2] = __mul24(a, b);
}

KERNEL dropout(float *x, uint64_t seed, float keep) {
  uint64_t z = seed + (INDEX + 1) * 0x9e3779b97f4a7c15ull;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
  z = (z ^ z >> 27) * 0x94d049bb133111ebull;
  x[INDEX] = (z >> 40) * 0x1p-24f < keep ? x[INDEX] / keep : 0;
}

KERNEL convolve(float *out, const float *in, const float *filter, int channels, int height, int width) {
  int x = INDEX, y = blockIdx.y * blockDim.y + threadIdx.y, image = blockIdx.z * blockDim.z + threadIdx.z;
  if (x >= width || y >= height) return;
  float sum = 0;
  for (int c = 0; c < channels; c++)
    for (int dy = -1; dy <= 1; dy++)
      for (int dx = -1; dx <= 1; dx++) {
        if (x + dx < 0 || x + dx >= width || y + dy < 0 || y + dy >= height) continue;
        sum += __ldg(&in[((size_t)(image * channels + c) * height + y + dy) * width + x + dx]) * filter[c * 9 + dy * 3 + dx + 4];
      }
  out[(image * height + y) * width + x] = 0.5f * sum * (1 + tanhf(0.79788456f * (sum + 0.044715f * sum * sum * sum)));
}

KERNEL bitonic_sort(int64_t *keys) {
  __shared__ int64_t s[256];
  unsigned t = threadIdx.x;
  s[t] = keys[INDEX];
  for (unsigned k = 2; k <= blockDim.x; k *= 2)
    for (unsigned j = k / 2; j > 0; j /= 2) {
      __syncthreads();
      int64_t own = s[t], other = s[t ^ j];
      if ((t ^ j) > t && (own > other) == !(t & k)) s[t] = other, s[t ^ j] = own;
    }
  __syncthreads();
  keys[INDEX] = s[t];
}

// Threads that have left do not hold up a barrier, and those that return early do not hold up the rest.
KERNEL search(int *place, const int *sorted, const int *wanted, int n, int queries) {
  __shared__ int table[64];
  if (threadIdx.x < n) table[threadIdx.x] = sorted[threadIdx.x];
  if (INDEX >= queries) return;
  __syncthreads();
  for (int low = 0, high = n; low < high;) {
    int middle = (low + high) / 2;
    if (table[middle] == wanted[INDEX]) {
      place[INDEX] = middle;
      return;
    }
    if (table[middle] < wanted[INDEX]) low = middle + 1;
    else high = middle;
  }
  place[INDEX] = -1;
}

KERNEL double_math(double *out, const double *in, double by) {
  int i = INDEX;
  double x = in[i], sum = x;
  for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(ALL, sum, d);
  double r[] = {sum, tanh(x), pow(fabs(x), by), rsqrt(fabs(x)), erf(x), atan2(x, by), fmod(x, by), fmin(x, by), round(x), x / by, double(i) / 3,
                double(__half2float(__double2half(x)))};
  for (int j = 0; j < 12; j++) out[i * 12 + j] = r[j];
}

__device__ __noinline__ void add_to(int *p, int v) { atomicAdd(p, v); }

KERNEL scatter(int *counts, unsigned long long *top, float *most, const int *index) {
  __shared__ int near[8];
  __shared__ unsigned long long total;
  int v = index[INDEX];
  if (threadIdx.x < 8) near[threadIdx.x] = 0, total = 0;
  __syncthreads();
  add_to(v & 8 ? &near[v & 7] : &counts[v & 7], v);
  atomicAdd(&total, 1ull << 33);
  atomicMax(&top[0], (unsigned long long)v << 40);
  atomicMax((int *)most, __float_as_int(v * 0.5f));
  __syncthreads();
  if (threadIdx.x < 8) atomicSub(&counts[threadIdx.x], -near[threadIdx.x]);
  if (threadIdx.x == 0) atomicAdd(&top[1], total);
}

// Inline PTX reaches what the compiler picks only now and then.
KERNEL bytes(unsigned *out, float *real, const unsigned *in, const float *x) {
  int i = INDEX;
  unsigned a = in[i], b = in[i ^ 1], r[5];
  asm("prmt.b32.f4e %0, %1, %2, %3;" : "=r"(r[0]) : "r"(a), "r"(b), "r"(i));
  asm("prmt.b32.b4e %0, %1, %2, %3;" : "=r"(r[1]) : "r"(a), "r"(b), "r"(i));
  asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(r[2]) : "f"(x[i]));
  r[3] = __dp4a(a, b, 1u);
  asm("{ cases: .branchtargets ZERO, ONE, TWO;\n brx.idx %1, cases;\n"
      "ZERO: div.u32 %0, %2, %3; bra END;\n ONE: rem.u32 %0, %2, %3; bra END;\n TWO: mul.lo.u32 %0, %2, %3;\n END: }"
      : "=r"(r[4]) : "r"(i % 3), "r"(a), "r"(b));
  for (int j = 0; j < 5; j++) out[i * 5 + j] = r[j];
  uchar4 pixel = ((const uchar4 *)in)[i];
  short2 sample = ((const short2 *)in)[i];
  float f[] = {float(pixel.y), float(pixel.w), float(sample.y), float((signed char)(a >> 16)), float(double(sample.y) / 3)};
  for (int j = 0; j < 5; j++) real[i * 5 + j] = f[j];
}

KERNEL interpret(float *x, const unsigned char *program, int n) {
  float v = x[INDEX];
  for (int j = 0; j < n; j++) switch (program[(j + INDEX) % n]) {
      case 0: v = expf(-fabsf(v)); break;
      case 1: v = sqrtf(fabsf(v) + 1); break;
      case 2: v = v / (1 + v * v); break;
      case 3: v = log1pf(fabsf(v)); break;
      case 4: v = tanhf(v); break;
      case 5: v = -v; break;
      case 6: v += 1; break;
      case 7: v *= 0.5f; break;
      case 8: v = fmaxf(v, 0); break;
      case 9: v = erff(v); break;
      case 10: v -= j; break;
      case 11: v = atanf(v); break;
    }
  x[INDEX] = v;
}

__device__ int primes[4] = {2, 3, 5, 7}, tickets;

// Large angles take sinf through a table, which is a module global too.
KERNEL globals(float *out, int *total, const float *angle) {
  out[INDEX] = sinf(angle[INDEX]) * primes[INDEX % 4] + cos(double(angle[INDEX]) * 1e9);
  atomicAdd(total, atomicAdd(&tickets, 1));
}
