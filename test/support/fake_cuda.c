// Stands in for the driver, NVRTC and cuBLASLt, so that the host's side of GPU code is tested without a GPU.
// It runs no kernel. It has real memory, refuses what the driver documents as invalid, and logs to $FAKE_LOG.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef uint64_t u64;
static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int note(const char* text) {
  FILE* log = getenv("FAKE_LOG") ? fopen(getenv("FAKE_LOG"), "a") : 0;
  if (log) fprintf(log, "%s\n", text), fclose(log);
  return 0;
}
#define DOES_NOTHING(name) int name() { return 0; }
#define GIVES_HANDLE(name) int name(u64* out) { *out = 1; return 0; }

static const u64 CAPACITY = 80ull << 30, HEADER = 4096;
static u64 used;

int cuDriverGetVersion(int* out) { *out = setting("FAKE_DRIVER", 13000); return 0; }
int cuDeviceGet(int* out, int index) { *out = 0; return index ? 101 : 0; }
int cuDeviceGetName(char* out) { strcpy(out, getenv("FAKE_NAME") ?: "NVIDIA H100 80GB HBM3"); return 0; }
int cuDeviceGetAttribute(int* out, int id) {
  const int capability = setting("FAKE_CAPABILITY", 90);
  *out = id == 13 ? 1980000 : id == 16 ? 132 : id == 36 ? 2619000 : id == 37 ? 5120 : id == 38 ? 50 << 20 : id == 75 ? capability / 10 : capability % 10;
  return 0;
}
int cuDeviceTotalMem_v2(u64* out) { *out = CAPACITY; return 0; }
int cuMemGetInfo_v2(u64* available, u64* total) { *available = CAPACITY - used, *total = CAPACITY; return 0; }
int cuMemAlloc_v2(u64* out, u64 bytes) {
  if (used + bytes > CAPACITY) return 2;
  u64* block = mmap(0, HEADER + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  *block = bytes, used += bytes, *out = (u64)block + HEADER;
  return note("allocate");
}
int cuMemFree_v2(u64 address) {
  u64* block = (u64*)(address - HEADER);
  used -= *block, munmap(block, HEADER + *block);
  return note("free");
}
// Only the end of a large buffer is ever read back.
int cuMemsetD8Async(char* to, unsigned byte, u64 bytes) {
  const u64 skipped = bytes > 65536 ? bytes - 65536 : 0;
  return memset(to + skipped, byte, bytes - skipped), 0;
}
int cuMemcpyDtoHAsync_v2(void* to, void* from, u64 bytes) { return memcpy(to, from, bytes), 0; }
int cuMemcpyHtoDAsync_v2(void* to, void* from, u64 bytes) { return memcpy(to, from, bytes), 0; }
int cuModuleGetFunction(char** out, u64 module, const char* name) { *out = strdup(name); return 0; }
int cuFuncGetAttribute(int* out) { *out = 32; return 0; }
int cuFuncSetAttribute(u64 kernel, int id, int bytes) { return bytes > 232448; }
int cuLaunchKernelEx(const unsigned* config, const char* kernel) { return config[0] == 0 || config[3] > 1024 || note(kernel); }
int cuTensorMapEncodeTiled(u64 map, int type, unsigned rank, u64 address, u64* sizes, u64* strides, unsigned* box) {
  const int bytes = type == 0 ? 1 : type == 6 || type == 9 ? 2 : 4;
  return map % 64 || address % 16 || strides[0] % 16 || strides[1] % 16 || strides[0] < sizes[0] * bytes || box[0] * bytes > 128 || box[1] > 256 || box[1] == 0;
}
// The real NVRTC asks for this.
int cuGetExportTable() { return 801; }
int cuStreamEndCapture(u64 stream, u64* out) { *out = 1; return 0; }
int cuEventElapsedTime(float* ms) { *ms = 1; return 0; }
GIVES_HANDLE(cuDevicePrimaryCtxRetain) GIVES_HANDLE(cuModuleLoadData) GIVES_HANDLE(cuStreamCreate) GIVES_HANDLE(cuEventCreate)
GIVES_HANDLE(cuGraphInstantiateWithFlags)
DOES_NOTHING(cuInit) DOES_NOTHING(cuDevicePrimaryCtxRelease_v2) DOES_NOTHING(cuCtxSetCurrent) DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuStreamDestroy_v2) DOES_NOTHING(cuStreamSynchronize) DOES_NOTHING(cuStreamBeginCapture_v2) DOES_NOTHING(cuGraphLaunch)
DOES_NOTHING(cuGraphDestroy) DOES_NOTHING(cuGraphExecDestroy) DOES_NOTHING(cuEventDestroy_v2) DOES_NOTHING(cuEventRecord)

int nvrtcVersion(int* major, int* minor) { *major = 12, *minor = 0; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 4; return 0; }
int nvrtcGetSupportedArchs(int* archs) { archs[0] = 75, archs[1] = 80, archs[2] = 90, archs[3] = 120; return 0; }
int nvrtcCompileProgram() { return note("compile"); }
int nvrtcGetCUBINSize(u64 program, u64* out) { *out = 8; return 0; }
GIVES_HANDLE(nvrtcCreateProgram) DOES_NOTHING(nvrtcGetCUBIN) DOES_NOTHING(nvrtcDestroyProgram)

int cublasLtMatmulAlgoGetHeuristic(u64 h, u64 o, u64 a, u64 b, u64 c, u64 d, u64 p, int most, void* results, int* found) { *found = 1; return 0; }
GIVES_HANDLE(cublasLtCreate) GIVES_HANDLE(cublasLtMatmulDescCreate) GIVES_HANDLE(cublasLtMatrixLayoutCreate) GIVES_HANDLE(cublasLtMatmulPreferenceCreate)
DOES_NOTHING(cublasLtDestroy) DOES_NOTHING(cublasLtMatmulDescDestroy) DOES_NOTHING(cublasLtMatrixLayoutDestroy) DOES_NOTHING(cublasLtMatmulPreferenceDestroy)
DOES_NOTHING(cublasLtMatmulDescSetAttribute) DOES_NOTHING(cublasLtMatrixLayoutSetAttribute) DOES_NOTHING(cublasLtMatmulPreferenceSetAttribute) DOES_NOTHING(cublasLtMatmul)
