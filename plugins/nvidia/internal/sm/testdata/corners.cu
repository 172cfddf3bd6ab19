// Kernels for the instructions that only one intrinsic, or one sort of constant, brings out.

KERNEL half_rounding(float *out, int64_t *whole, const float *in, const int64_t *n) {
  int i = INDEX;
  float x = in[i];
  __half h = x, none = i % 2 ? NAN : 1.f;
  __nv_bfloat16 b = x;
  float r[] = {__float2half_rz(x), __float2half_rd(x), __float2half_ru(x), __float2bfloat16_rz(x), __ll2half_rn(n[i]), __int2half_rd(n[i]),
               hfloor(h), hceil(h), hrint(h), htrunc(h), __hmax_nan(h, none), __hmin_nan(b, __nv_bfloat16(none)), __hfma_relu(b, b, -b)};
  for (int j = 0; j < 13; j++) out[i * 13 + j] = r[j];
  whole[i] = __half2ll_rz(__float2half(n[i] % 1000 * 0.25f));
}

KERNEL half_tanh(float *x) { x[INDEX] = htanh_approx(__float2half(x[INDEX])); }

KERNEL pair_atomics(__half2 *sums) {
  __shared__ __half2 near;
  if (threadIdx.x == 0) near = __float2half2_rn(0);
  __syncthreads();
  atomicAdd(threadIdx.x % 2 ? &near : sums, __floats2half2_rn(1, 2));
  __syncthreads();
  if (threadIdx.x == 0) sums[1] = near;
}

KERNEL limits(uint64_t *out, const uint64_t *in) {
  __shared__ unsigned long long last;
  int i = INDEX, same;
  uint64_t u = in[i];
  unsigned a = u, b = u >> 32;
  atomicExch(&last, 5ull << 32);
  uint64_t r[] = {u > -100ull, min(u, uint64_t(-100)), u > 0xfffffff0ull, uint64_t(min(max(int(a), 0), 255)), __vmaxu2(a, b), __vmins2(a, b),
                  unsigned(__dp2a_lo(int(a), int(b), 3)), __dp2a_hi(a, b, 3u), __match_any_sync(ALL, u >> 63 << 40),
                  __match_all_sync(ALL, i / 40, &same), uint64_t(same != 0), atomicExch(&last, 5ull << 32),
                  uint64_t((unsigned __int128)u * u % (b | 1ull << 40))};
  for (int j = 0; j < 13; j++) out[i * 13 + j] = r[j];
}
