// Microbenchmarks of the memory system. What a kernel reads goes into `sink`, so that its loads are not dropped.

using u32 = unsigned int;
using u64 = unsigned long long;

constexpr int IN_FLIGHT = 4;

extern "C" __global__ void nothing() {}

// Each block reads one run of 16 KiB from `chunks` of 16 bytes, a power of two. The grid wraps around them.
extern "C" __global__ void __launch_bounds__(256) read_bytes(const uint4* from, u64 chunks, u32* sink) {
  from += (u64(blockIdx.x) * 256 * IN_FLIGHT & chunks - 1) + threadIdx.x;
  u32 mixed = 0;
#pragma unroll
  for (int i = 0; i < IN_FLIGHT; ++i) {
    const uint4 chunk = __ldcg(from + 256 * i);
    mixed ^= chunk.x ^ chunk.y ^ chunk.z ^ chunk.w;
  }
  if (mixed == 1) *sink = mixed;
}

extern "C" __global__ void __launch_bounds__(256) copy_bytes(const uint4* from, uint4* to) {
  const u64 i = u64(blockIdx.x) * 256 + threadIdx.x;
  to[i] = from[i];
}

extern "C" __global__ void __launch_bounds__(256) read_shared(int loads, u32* sink) {
  __shared__ uint4 chunks[256];
  chunks[threadIdx.x] = {threadIdx.x, 0, 0, 0};
  const u32 address = __cvta_generic_to_shared(chunks + threadIdx.x);
  u32 mixed = 0;
#pragma unroll 8
  for (int i = 0; i < loads; ++i) {
    uint4 c;
    asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(c.x), "=r"(c.y), "=r"(c.z), "=r"(c.w) : "r"(address) : "memory");
    mixed += c.x ^ c.y ^ c.z ^ c.w;
  }
  if (mixed == 1) *sink = mixed;
}

// Makes each 128-byte line point at another, in one scattered cycle through all `lines`, a power of two.
extern "C" __global__ void link_lines(u64* memory, u64 lines) {
  const u64 line = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (line < lines) memory[16 * line] = u64(memory + 16 * (line * 1664525 + 1013904223 & lines - 1));
}

enum Level { SHARED, L1, BEYOND_L1 };

template <Level LEVEL>
__device__ inline u64 follow(u64 at, int hops) {
  u32 offset = at;
#pragma unroll 16
  for (int hop = 0; hop < hops; ++hop) {
    if (LEVEL == SHARED) asm volatile("ld.volatile.shared.u32 %0, [%0];" : "+r"(offset) :: "memory");
    if (LEVEL == L1) asm volatile("ld.global.ca.u64 %0, [%0];" : "+l"(at) :: "memory");
    if (LEVEL == BEYOND_L1) asm volatile("ld.global.cg.u64 %0, [%0];" : "+l"(at) :: "memory");
  }
  return LEVEL == SHARED ? offset : at;
}

template <Level LEVEL>
__device__ inline void time_hops(u64 at, int warming_hops, int hops, u64* results) {
  at = follow<LEVEL>(at, warming_hops);
  const u64 start = clock64();
  results[1] = follow<LEVEL>(at, hops);
  results[0] = clock64() - start;
}

// One thread. Each load needs the one before it, so the cycles in results[0] are their latencies.
extern "C" __global__ void chase(u64 first_line, int level, int warming_hops, int hops, u64* results) {
  __shared__ u32 itself;
  itself = __cvta_generic_to_shared(&itself);
  if (level == SHARED) time_hops<SHARED>(itself, warming_hops, hops, results);
  if (level == L1) time_hops<L1>(first_line, warming_hops, hops, results);
  if (level == BEYOND_L1) time_hops<BEYOND_L1>(first_line, warming_hops, hops, results);
}
