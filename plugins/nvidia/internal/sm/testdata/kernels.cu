// Ordinary kernels, as people write them. cases.py holds their inputs and NumPy's results.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#define KERNEL extern "C" __global__ void
#define INDEX (blockIdx.x * blockDim.x + threadIdx.x)
constexpr unsigned ALL = 0xffffffffu;

KERNEL vector_add(float *c, const float *a, const float *b, int n) {
  int i = INDEX;
  if (i < n) c[i] = a[i] + b[i];
}

KERNEL matmul(float *c, const float *a, const float *b, int m, int n, int k) {
  __shared__ float ta[16][16], tb[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
  float sum = 0;
  for (int t = 0; t < k; t += 16) {
    ta[y][x] = row < m && t + x < k ? a[row * k + t + x] : 0;
    tb[y][x] = col < n && t + y < k ? b[(t + y) * n + col] : 0;
    __syncthreads();
    for (int j = 0; j < 16; j++) sum += ta[y][j] * tb[j][x];
    __syncthreads();
  }
  if (row < m && col < n) c[row * n + col] = sum;
}

__device__ float warp_sum(float v) {
  for (int d = 16; d > 0; d /= 2) v += __shfl_xor_sync(ALL, v, d);
  return v;
}

__device__ float block_sum(float v) {
  __shared__ float partial[32];
  v = warp_sum(v);
  __syncthreads();
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = v;
  __syncthreads();
  return warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? partial[threadIdx.x % 32] : 0);
}

KERNEL reduce(float *total, const float *x, int n) {
  float v = 0;
  for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) v += x[i];
  for (int d = 16; d > 0; d /= 2) v += __shfl_down_sync(ALL, v, d);
  if (threadIdx.x % warpSize == 0) atomicAdd(total, v);
}

KERNEL histogram(unsigned *bins, const unsigned char *x, int n) {
  __shared__ unsigned local[256];
  for (int i = threadIdx.x; i < 256; i += blockDim.x) local[i] = 0;
  __syncthreads();
  for (int i = INDEX; i < n; i += gridDim.x * blockDim.x) atomicAdd(&local[x[i]], 1);
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&bins[i], local[i]);
}

KERNEL cross_entropy(float *loss, float *p, const float *logits, const int *targets, int classes) {
  const float *row = logits + blockIdx.x * classes;
  float top = -INFINITY, sum = 0;
  for (int j = threadIdx.x; j < classes; j += 32) top = fmaxf(top, row[j]);
  for (int d = 16; d > 0; d /= 2) top = fmaxf(top, __shfl_xor_sync(ALL, top, d));
  for (int j = threadIdx.x; j < classes; j += 32) sum += expf(row[j] - top);
  sum = warp_sum(sum);
  for (int j = threadIdx.x; j < classes; j += 32) p[blockIdx.x * classes + j] = expf(row[j] - top) / sum;
  if (threadIdx.x == 0) loss[blockIdx.x] = logf(sum) + top - row[targets[blockIdx.x]];
}

KERNEL layer_norm(float *__restrict__ y, const float *__restrict__ x, const float *__restrict__ gain, int n) {
  x += (size_t)blockIdx.x * n, y += (size_t)blockIdx.x * n;
  float sum = 0, squares = 0;
  for (int j = threadIdx.x; j < n; j += blockDim.x) sum += x[j];
  float mean = block_sum(sum) / n;
  for (int j = threadIdx.x; j < n; j += blockDim.x) squares += (x[j] - mean) * (x[j] - mean);
  float scale = rsqrtf(block_sum(squares) / n + 1e-5f);
  for (int j = threadIdx.x; j < n; j += blockDim.x) y[j] = (x[j] - mean) * scale * gain[j];
}

KERNEL sgd(float4 *w, const float4 *g, float rate, int n) {
  int i = INDEX;
  if (i >= n) return;
  float4 a = w[i], b = g[i];
  w[i] = make_float4(a.x - rate * b.x, a.y - rate * b.y, a.z - rate * b.z, a.w - rate * b.w);
}

KERNEL adam(float *w, float *m, float *v, const float *g, float rate, int step) {
  int i = INDEX;
  m[i] = 0.9f * m[i] + 0.1f * g[i];
  v[i] = 0.999f * v[i] + 0.001f * g[i] * g[i];
  w[i] -= rate * (m[i] / (1 - powf(0.9f, step))) / (sqrtf(v[i] / (1 - powf(0.999f, step))) + 1e-8f);
}

KERNEL transpose(short *out, const short *in, int rows, int cols) {
  __shared__ short tile[32][33];
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32;
  for (int j = threadIdx.y; j < 32; j += blockDim.y)
    if (x < cols && y + j < rows) tile[j][threadIdx.x] = in[(y + j) * cols + x];
  __syncthreads();
  x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32;
  for (int j = threadIdx.y; j < 32; j += blockDim.y)
    if (x < rows && y + j < cols) out[(y + j) * rows + x] = tile[threadIdx.x][j];
}

KERNEL integers(int *out, const int *a, const int *b, int by) {
  int i = INDEX, x = a[i], y = b[i];
  unsigned u = x, v = y;
  int r[] = {x / y, x % y, int(u / v), int(u % v), x / 7, x % by, min(x, y), int(max(u, v)), abs(x), __mulhi(x, y),
             __popc(x), __clz(y), __ffs(x), int(__brev(u)), x >> (y & 31), int(u << (v & 31)), int(__funnelshift_l(u, u, v)),
             int(__byte_perm(u, v, 0x5140)), (signed char)x + (short)y, (x & ~y) ^ (x | 0x55), int(u >> 5 & 0x7ff),
             __dp4a(x, y, 3), max(min(x + y, by), -by), int(blockIdx.x) / by};
  for (int j = 0; j < 24; j++) out[i * 24 + j] = r[j];
}

KERNEL wide(int64_t *out, const int64_t *a, const int64_t *b, int64_t n) {
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += (int64_t)gridDim.x * blockDim.x) {
    int64_t x = a[i], y = b[i];
    uint64_t u = x, v = y;
    int64_t r[] = {x + y, x - y, x * y, x / y, x % y, int64_t(u / v), x >> (y & 63), int64_t(u << (v & 63)), int64_t(u >> (v & 63)),
                   min(x, y), u < v, int64_t(__umul64hi(u, v)), -x, x < 0 ? n * 3 - blockIdx.x : llabs(y)};
    for (int j = 0; j < 14; j++) out[j * n + i] = r[j];
  }
}

KERNEL functions(float *out, const float *in) {
  int i = INDEX;
  float x = in[i], a = fabsf(x);
  float r[] = {expf(x), logf(a), sqrtf(a), 1 / x, tanhf(x), sinf(x), cosf(x), erff(x), 1 / (1 + __expf(-x)), floorf(x), ceilf(x),
               rintf(x), truncf(x), fminf(x, 0.5f), copysignf(2, x), __saturatef(x), atanf(x), log1pf(a), fmodf(x, 0.75f),
               float(x > 0), exp2f(x), cbrtf(x), __sinf(fminf(a, 3)), roundf(x)};
  for (int j = 0; j < 24; j++) out[i * 24 + j] = r[j];
}

// These are correctly rounded, so they must match bit for bit on any input.
KERNEL exact(float *out, const float *a, const float *b) {
  int i = INDEX;
  float x = a[i], y = b[i];
  float r[] = {x / y, sqrtf(x), 1 / y, __fmul_rn(x, y), __fadd_rn(x, y), __fmul_rz(x, y), __fmul_ru(x, y), __fmul_rd(x, y)};
  for (int j = 0; j < 8; j++) out[i * 8 + j] = r[j];
}

KERNEL doubles(double *out, const double *a, const float *b) {
  int i = INDEX;
  double x = a[i], y = b[i];
  double r[] = {x + y, x * y - 1, x / y, sqrt(fabs(x)), exp(x), log(fabs(y)), fmax(x, y), double(float(x)), floor(x), double(int(x * 100)),
                double((long long)(x * 1e12)), x < y ? 1.0 : 2.5};
  for (int j = 0; j < 12; j++) out[i * 12 + j] = r[j];
}

KERNEL conversions(int *whole, float *real, const float *x, const int64_t *n) {
  int i = INDEX;
  int w[] = {int(x[i]), __float2int_rn(x[i]), __float2int_rd(x[i]), int(__float2uint_ru(x[i]))};
  float r[] = {float(n[i]), float(int(n[i])), float(unsigned(n[i])), float(short(n[i])), float((unsigned char)(n[i] >> 8)), float(uint64_t(n[i]))};
  for (int j = 0; j < 4; j++) whole[i * 4 + j] = w[j];
  for (int j = 0; j < 6; j++) real[i * 6 + j] = r[j];
}

KERNEL halves(__half *out, __nv_bfloat16 *brain, const __half *a, const float *b) {
  int i = INDEX;
  __half x = a[i], y = __float2half(b[i]);
  out[i * 4] = __hadd_rn(x, y);
  out[i * 4 + 1] = __hmul_rn(x, y);
  out[i * 4 + 2] = __float2half(__half2float(x) * b[i]);
  out[i * 4 + 3] = __hgt(x, y) ? x : __hneg(y);
  brain[i] = __float2bfloat16(__bfloat162float(brain[i]) + b[i]);
}

KERNEL scan(int *out, const int *in) {
  extern __shared__ int totals[];
  int v = in[INDEX], lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int d = 1; d < 32; d *= 2) {
    int below = __shfl_up_sync(ALL, v, d);
    if (lane >= d) v += below;
  }
  if (lane == 31) totals[warp] = v;
  __syncthreads();
  for (int w = 0; w < warp; w++) v += totals[w];
  out[INDEX] = v;
}

KERNEL votes(unsigned *out, const int *in) {
  int i = INDEX, v = in[i];
  unsigned r[] = {__ballot_sync(ALL, v > 0), unsigned(__any_sync(ALL, v == 7)), unsigned(__all_sync(ALL, v > -8)),
                  unsigned(__shfl_sync(ALL, v, 3, 8)), unsigned(__reduce_add_sync(ALL, v)), unsigned(__reduce_min_sync(ALL, v)),
                  __match_any_sync(ALL, v), unsigned(__syncthreads_count(v > 0)), unsigned(__syncthreads_or(v == 7)), 0};
  unsigned odd = __ballot_sync(ALL, v & 1);
  if (v & 1) r[9] = __shfl_sync(odd, v, __ffs(odd) - 1);
  for (int j = 0; j < 10; j++) out[i * 10 + j] = r[j];
}

KERNEL atomics(int *ints, unsigned long long *longs, double *real, float *sums, const int *in) {
  __shared__ float bucket[4];
  __shared__ int top;
  int v = in[INDEX];
  if (threadIdx.x < 4) bucket[threadIdx.x] = 0, top = INT_MIN;
  __syncthreads();
  atomicAdd(&bucket[v & 3], float(v));
  atomicMax(&top, v);
  atomicMin(&ints[0], v);
  atomicXor(&ints[2], v);
  if (v > 0) atomicAdd(&ints[3], 1);
  atomicInc((unsigned *)&ints[4], 9);
  for (int seen = ints[5], old = ~seen; old != seen;) old = seen, seen = atomicCAS(&ints[5], old, old + v);
  atomicAdd(longs, (unsigned long long)v << 20);
  atomicAdd(real, double(v));
  __threadfence();
  __syncthreads();
  if (threadIdx.x < 4) atomicAdd(&sums[threadIdx.x], bucket[threadIdx.x]);
  if (threadIdx.x == 0) atomicMax(&ints[1], top);
}

// Lanes of one warp take turns, which needs independent thread scheduling.
KERNEL spin_lock(int *lock, volatile int *count) {
  while (atomicCAS(lock, 0, 1) != 0) __nanosleep(20);
  __threadfence();
  *count += 1;
  __threadfence();
  atomicExch(lock, 0);
}

KERNEL collatz(int *steps) {
  int n = 0;
  for (unsigned v = INDEX + 1; v != 1; n++) {
    if (v % 2) v = 3 * v + 1;
    else v /= 2;
    if (n == 100) break;
  }
  steps[INDEX] = n;
}

KERNEL local_sort(int *rows, int n) {
  int own[24];
  for (int j = 0; j < n; j++) {
    int v = rows[INDEX * n + j], at = j;
    for (; at > 0 && own[at - 1] > v; at--) own[at] = own[at - 1];
    own[at] = v;
  }
  for (int j = 0; j < n; j++) rows[INDEX * n + j] = own[j];
}

__device__ __noinline__ int sum_of(const int *p, int n) {
  int sum = 0;
  for (int j = 0; j < n; j++) sum += p[j];
  return sum;
}

// One function reads global, shared and local memory through generic addresses.
KERNEL generic(int *out, const int *in, int n) {
  __shared__ int staged[64];
  int own[4], t = threadIdx.x;
  staged[t] = in[t] * 2;
  for (int j = 0; j < 4; j++) own[j] = t + j;
  __syncthreads();
  out[t] = sum_of(t % 3 == 0 ? in : t % 3 == 1 ? staged : own, n);
}

__constant__ float taps[5] = {0.0625f, 0.25f, 0.375f, 0.25f, 0.0625f};

struct Shape {
  int n;
  char shift;
  double bias;
};

KERNEL stencil(float *out, const float *in, Shape shape) {
  int i = INDEX;
  float sum = shape.bias + taps[i % 5];
  for (int j = 0; j < 5; j++) sum += taps[j] * in[min(max(i + j - shape.shift, 0), shape.n - 1)];
  out[i] = sum;
}

KERNEL __launch_bounds__(128) choose(int *x, int n) {
  int v = x[INDEX];
  for (int j = 0; j < n; j++) switch (v & 7) {
      case 0: v = v / 3 + 11; break;
      case 1: v = v * 5 + j; break;
      case 2: v ^= 0x1235; break;
      case 3: v = __popc(v) + 77; break;
      case 4: v -= 9; break;
      case 5: v = v % 1001 + 2; break;
      case 6: v = v >> 1; break;
      default: v += 3;
    }
  x[INDEX] = v;
}

KERNEL linear(float *y, const float *x, const float *w, const float *bias, int rows, int in, int out) {
  int i = INDEX, row = i / out, col = i % out;
  if (row >= rows) return;
  float sum = bias[col];
  for (int k = 0; k < in; k++) sum += x[row * in + k] * w[k * out + col];
  y[i] = sum > 0 ? sum : 0.01f * sum;
}

KERNEL arg_max(int *best, const float *x, unsigned n, bool lowest) {
  __shared__ float value[64];
  __shared__ int place[64];
  int t = threadIdx.x;
  value[t] = -INFINITY;
  for (unsigned j = t; j < n; j += 64) {
    float v = lowest ? -x[blockIdx.x * n + j] : x[blockIdx.x * n + j];
    if (v > value[t]) value[t] = v, place[t] = j;
  }
  for (int half = 32; half > 0; half >>= 1) {
    if (half == 32) __syncthreads();
    else __syncwarp();
    if (t < half && value[t + half] > value[t]) value[t] = value[t + half], place[t] = place[t + half];
  }
  if (t == 0) best[blockIdx.x] = place[0];
}

#include "more.cu"
#include "corners.cu"
