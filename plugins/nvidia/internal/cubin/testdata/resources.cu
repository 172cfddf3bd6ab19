// Each kernel has something that the loader must find.
#include <cstdio>

#define KERNEL extern "C" __global__ void

__constant__ int table[4] = {11, 22, 33, 44};
__device__ int counter;

struct Large {
  int words[1500];
};

KERNEL __launch_bounds__(192) tiled(char tag, float *out, short n, double by) {
  __shared__ float tile[300];
  tile[threadIdx.x] = tag * by + table[n];
  __syncthreads();
  asm volatile("bar.sync 2;");
  out[threadIdx.x] = tile[n];
}

KERNEL stacked(int *out, int n) {
  int own[40];
  for (int j = 0; j < n; j++) own[out[j]] = j;
  out[0] = own[n];
}

KERNEL large(int *out, Large l) { out[0] = l.words[threadIdx.x]; }

KERNEL empty() {}

KERNEL counts() { atomicAdd(&counter, 1); }

KERNEL prints() { printf("%d\n", threadIdx.x); }
