// A stand-in for libcuda with two cards, whose memory is the process's own. It runs no machine
// code. It knows kernels by name instead, and does nothing for any other:
//   target_gather  sizes its work by the allocations that it is given
//   record         stores its launch's sizes and its second parameter
//   fault, hang
// -DINIT=n is what cuInit returns, and -DMAGIC=text how a module must start.
// Releasing the context fails while anything is still held.
#include <stdlib.h>
#include <string.h>

#ifdef VENDOR_HEADER
#include <cuda.h>
#else
typedef int CUresult, CUdevice, CUfunction_attribute;
typedef void *CUcontext, *CUstream, *CUevent, *CUmodule, *CUfunction;
typedef unsigned long long CUdeviceptr;
typedef struct { char bytes[16]; } CUuuid;
enum {
  CUDA_SUCCESS = 0, CUDA_ERROR_INVALID_VALUE = 1, CUDA_ERROR_OUT_OF_MEMORY = 2, CUDA_ERROR_INVALID_IMAGE = 200,
  CUDA_ERROR_INVALID_CONTEXT = 201, CUDA_ERROR_NOT_FOUND = 500, CUDA_ERROR_NOT_READY = 600, CUDA_ERROR_ILLEGAL_ADDRESS = 700,
  CU_STREAM_NON_BLOCKING = 1, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
};
#endif

#ifndef INIT
#define INIT CUDA_SUCCESS
#endif

#ifndef MAGIC
#define MAGIC "\177ELF"
#endif

struct function { char name[64]; unsigned shared; };
static struct function functions[256];
static int function_count, held;
static CUresult progress;
static __thread CUcontext current;

#define ANSWER(...) { __VA_ARGS__; return CUDA_SUCCESS; }
#define IN_CONTEXT(...) { if (!current) return CUDA_ERROR_INVALID_CONTEXT; __VA_ARGS__; return CUDA_SUCCESS; }
#define REQUIRE(condition, error) if (!(condition)) return error

// An allocation's size lies in front of it.
static size_t size_of(void *memory) { return ((size_t *)memory)[-1]; }

CUresult cuInit(unsigned flags) { return INIT; }
CUresult cuDeviceGetCount(int *count) ANSWER(*count = 2)
CUresult cuDeviceGet(CUdevice *device, int ordinal) ANSWER(*device = 7 - ordinal)
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) ANSWER(memset(uuid, 0, 16), uuid->bytes[15] = 0xa0 + device - 6)
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) ANSWER(*context = (CUcontext)&held, progress = CUDA_SUCCESS)
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) ANSWER(REQUIRE(held == 0, CUDA_ERROR_INVALID_VALUE))
CUresult cuCtxSetCurrent(CUcontext context) ANSWER(current = context)

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
    IN_CONTEXT(REQUIRE(flags == CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE); *stream = (CUstream)&progress, held++)
CUresult cuStreamDestroy_v2(CUstream stream) IN_CONTEXT(held--)
CUresult cuStreamSynchronize(CUstream stream) { return progress; }
CUresult cuEventCreate(CUevent *event, unsigned flags) IN_CONTEXT(*event = calloc(1, sizeof(int)), held++)
CUresult cuEventDestroy_v2(CUevent event) IN_CONTEXT(free(event), held--)
static int launches;
CUresult cuEventRecord(CUevent event, CUstream stream) IN_CONTEXT(*(int *)event = launches)
CUresult cuEventQuery(CUevent event) { return progress; }
// The header renames this to its _v2, so the two builds try both names. A launch takes a quarter of a millisecond.
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) ANSWER(*milliseconds = (*(int *)end - *(int *)start) / 4.0f)

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) IN_CONTEXT(
    REQUIRE(bytes < 1ull << 32, CUDA_ERROR_OUT_OF_MEMORY);
    size_t *block = memset(malloc(bytes + 16), 0x55, bytes + 16);
    block[1] = bytes, *pointer = (CUdeviceptr)(block + 2), held++)
CUresult cuMemFree_v2(CUdeviceptr pointer) IN_CONTEXT(free((size_t *)pointer - 2), held--)
CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t bytes) IN_CONTEXT(memset((void *)to, value, bytes))
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) IN_CONTEXT(memcpy((void *)to, from, bytes))
CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) IN_CONTEXT(memcpy(to, (void *)from, bytes))

CUresult cuModuleLoadData(CUmodule *module, const void *image)
    IN_CONTEXT(REQUIRE(!memcmp(image, MAGIC, 4), CUDA_ERROR_INVALID_IMAGE); *module = (CUmodule)functions, held++)
CUresult cuModuleUnload(CUmodule module) IN_CONTEXT(held--)
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) IN_CONTEXT(
    REQUIRE(strlen(name) < 64 && function_count < 256, CUDA_ERROR_NOT_FOUND);
    struct function *f = functions + function_count++;
    strcpy(f->name, name), f->shared = 48 << 10, *function = (CUfunction)f)
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) IN_CONTEXT(
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE);
    ((struct function *)function)->shared = value)

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **params, void **extra) {
  struct function *f = (struct function *)function;
  REQUIRE(current, CUDA_ERROR_INVALID_CONTEXT);
  REQUIRE(stream == (CUstream)&progress && !extra && shared <= f->shared, CUDA_ERROR_INVALID_VALUE);
  launches++;
  if (!strcmp(f->name, "fault")) progress = CUDA_ERROR_ILLEGAL_ADDRESS;
  if (!strcmp(f->name, "hang")) progress = CUDA_ERROR_NOT_READY;
  if (!strcmp(f->name, "record")) {
    unsigned seen[] = {gx, gy, gz, bx, by, bz, shared, *(unsigned *)params[1]};
    memcpy(*(void **)params[0], seen, sizeof seen);
  }
  if (!strcmp(f->name, "target_gather")) {
    unsigned *output = *(void **)params[0], *logits = *(void **)params[1], *targets = *(void **)params[2];
    size_t rows = size_of(targets) / 4, vocabulary = size_of(logits) / 4 / rows;
    for (size_t row = 0; row < rows && row < (size_t)gx * bx; row++) output[row] = logits[row * vocabulary + targets[row]];
  }
  return CUDA_SUCCESS;
}
