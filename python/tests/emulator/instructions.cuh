// Stands in for cu/instructions.cuh and for CUDA itself, so that the kernels' own source runs on a CPU.
//
// Every thread of every block is a coroutine, which runs until it has to wait. Shared memory starts as NaN, and a copy
// lands only when somebody waits for it, so a read that comes too early spoils the result.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// Kernels with static shared memory are run a block at a time.
#define __shared__ static

using std::max, std::min;
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
struct { unsigned x; } inline threadIdx, blockIdx, gridDim;

namespace emulator {

struct Meeting { unsigned arrived = 0, round = 0; };
struct Copy { void* to; const void* from; unsigned bytes; };
struct Barrier { int arrivals, missing, bytes = 0, parity = 0; std::vector<Copy> copies; };
struct Warp { Meeting meeting; unsigned char values[2][32][32]; };

struct Block {
  Meeting all, first;
  Warp warps[32];
  int votes[2] = {};
  std::map<void*, Barrier> barriers;
  alignas(128) unsigned char memory[228 * 1024];
};

// A thread sleeps while `*watched` is `seen`.
struct Thread { void* stack_pointer; unsigned block, index; const unsigned* watched = nullptr; unsigned seen = 0, stores_seen = ~0u; bool has_ended = false; };

inline std::vector<Block> blocks;
inline Thread* current;
inline void* scheduler;
inline std::function<void()> body;
inline unsigned block_threads, stores;

// swapcontext would make a system call at every switch.
extern "C" void switch_stack(void** from, void* to);
asm(".text; switch_stack: push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi);"
    "mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");

inline Block& block() { return blocks[blockIdx.x % blocks.size()]; }

inline void sleep_on(const unsigned* word) {
  current->watched = word, current->seen = *word;
  switch_stack(&current->stack_pointer, scheduler);
}

inline void meet(Meeting& meeting, unsigned threads) {
  if (++meeting.arrived < threads) return sleep_on(&meeting.round);
  meeting.arrived = 0, ++meeting.round;
}

// Returns a function from a lane to the value that it gave.
template <class Value>
auto exchange(Value value) {
  Warp& warp = block().warps[threadIdx.x / 32];
  auto& values = warp.values[warp.meeting.round % 2];
  memcpy(values[threadIdx.x % 32], &value, sizeof value);
  meet(warp.meeting, 32);
  return [&values](int lane) { Value given; memcpy(&given, values[lane], sizeof given); return given; };
}

inline void begin_thread() {
  body();
  current->has_ended = true;
  switch_stack(&current->stack_pointer, scheduler);
}

// False if the threads that are left all wait for each other.
inline bool run(unsigned first_block, unsigned count) {
  constexpr size_t STACK_WORDS = 4096;
  static std::vector<void*> stacks;
  stacks.resize(max(stacks.size(), count * block_threads * STACK_WORDS));
  std::vector<Thread> threads;
  blocks.assign(count, {});
  for (Block& each : blocks) memset(each.memory, 0xff, sizeof each.memory);
  for (unsigned i = 0; i < count * block_threads; ++i) {
    void** top = &stacks[(i + 1) * STACK_WORDS - 2];
    *top = reinterpret_cast<void*>(begin_thread);
    threads.push_back({top - 6, first_block + i / block_threads, i % block_threads});
  }
  for (bool moved = true; moved; std::reverse(threads.begin(), threads.end())) {
    moved = false;
    for (Thread& thread : threads) {
      if (thread.has_ended || (thread.watched && *thread.watched == thread.seen)) continue;
      current = &thread, threadIdx.x = thread.index, blockIdx.x = thread.block, moved = true;
      switch_stack(&scheduler, thread.stack_pointer);
    }
  }
  return std::all_of(threads.begin(), threads.end(), [](const Thread& thread) { return thread.has_ended; });
}

template <class Parameter>
bool launch(void (*kernel)(Parameter), const void* parameter, unsigned count, unsigned threads, bool is_cooperative) {
  body = [=] { kernel(*static_cast<const Parameter*>(parameter)); };
  gridDim.x = count, block_threads = threads;
  if (is_cooperative) return run(0, count);
  for (unsigned index = 0; index < count; ++index)
    if (!run(index, 1)) return false;
  return true;
}

}  // namespace emulator

template <class Value> Value __shfl_sync(unsigned, Value value, int lane) { return emulator::exchange(value)(lane); }
template <class Value> Value __shfl_xor_sync(unsigned, Value value, int mask) { return emulator::exchange(value)(threadIdx.x % 32 ^ mask); }

// The kernels vote only on whether to poll again, which is no use until somebody has stored.
inline bool __any_sync(unsigned, bool vote) {
  const auto of = emulator::exchange(uint2{vote, emulator::stores});
  bool any = false, has_news = false;
  for (int lane = 0; lane < 32; ++lane) any |= of(lane).x, has_news |= of(lane).y != emulator::current->stores_seen;
  const unsigned earliest = std::exchange(emulator::current->stores_seen, of(threadIdx.x % 32).y);
  if (any && !has_news && earliest == emulator::stores) emulator::sleep_on(&emulator::stores);
  return any;
}

inline void __syncwarp() { emulator::exchange(0); }
inline void __syncthreads() { emulator::meet(emulator::block().all, emulator::block_threads); }

inline int __syncthreads_count(bool vote) {
  int& votes = emulator::block().votes[0];
  votes += vote;
  __syncthreads();
  const int count = votes;
  __syncthreads();
  votes = 0;
  __syncthreads();
  return count;
}

inline unsigned atomicAdd(unsigned* to, unsigned amount) { return (*to += amount) - amount; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __clz(int value) { return __builtin_clz(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }

#include "common.cuh"

#ifdef IS_BF16
inline u8* shared_memory() { return emulator::block().memory; }
inline float to_float(u16 half) { return IS_BF16 ? __uint_as_float(half << 16) : float(__builtin_bit_cast(_Float16, half)); }

inline u32 to_halves(float low, float high) {
  const auto rounded = [](float value) -> u32 {
    const u32 bits = __float_as_uint(value);
    if (!IS_BF16) return __builtin_bit_cast(u16, _Float16(value));
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
}

inline void mma(float (&sums)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
  struct Operands { u32 a[4], b[2]; };
  const auto of = emulator::exchange(Operands{{a0, a1, a2, a3}, {b0, b1}});
  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i)
    for (int pair = 0; pair < 8; ++pair) {
      const u32 a = of(lane / 4 * 4 + pair % 4).a[pair / 4 * 2 + i / 2];
      const u32 b = of((lane % 4 * 2 + i % 2) * 4 + pair % 4).b[pair / 4];
      sums[i] += to_float(a) * to_float(b) + to_float(a >> 16) * to_float(b >> 16);
    }
}

inline uint4 matrices(const u16* row, bool is_transposed) {
  if (reinterpret_cast<size_t>(row) % 16) abort();
  const auto of = emulator::exchange(*reinterpret_cast<const uint4*>(row));
  const auto at = [&](int matrix, int row, int column) -> u32 {
    const uint4 values = of(8 * matrix + (is_transposed ? column : row));
    return reinterpret_cast<const u16*>(&values)[is_transposed ? row : column];
  };
  const int lane = threadIdx.x % 32;
  const auto pair = [&](int matrix) { return at(matrix, lane / 4, lane % 4 * 2) | at(matrix, lane / 4, lane % 4 * 2 + 1) << 16; };
  return {pair(0), pair(1), pair(2), pair(3)};
}

inline uint4 load_matrices(const u16* row) { return matrices(row, false); }
inline uint4 load_matrices_transposed(const u16* row) { return matrices(row, true); }

// A barrier's own word counts its events, for those who sleep on it.
inline void barrier_init(u64* barrier, int arrivals) { emulator::block().barriers[barrier] = {arrivals, arrivals}; }

inline void barrier_update(u64* barrier, int arrivals, int bytes) {
  auto& state = emulator::block().barriers.at(barrier);
  state.missing -= arrivals, state.bytes += bytes;
  if (state.missing == 0 && state.bytes == 0) state.missing = state.arrivals, state.parity ^= 1, ++*barrier;
}

inline void barrier_arrive(u64* barrier) { barrier_update(barrier, 1, 0); }
inline void barrier_expect_bytes(u64* barrier, u32 bytes) { barrier_update(barrier, 1, bytes); }

inline void barrier_wait(u64* barrier, int parity) {
  auto& state = emulator::block().barriers.at(barrier);
  while (state.parity == parity) {
    for (const auto& [to, from, bytes] : std::vector(std::move(state.copies))) memcpy(to, from, bytes), barrier_update(barrier, 0, -bytes);
    if (state.parity == parity) emulator::sleep_on(reinterpret_cast<u32*>(barrier));
  }
}

inline void copy_to_shared(void* to, const void* from, u32 bytes, u64* barrier) {
  if ((reinterpret_cast<size_t>(to) | reinterpret_cast<size_t>(from) | bytes) % 16 || bytes == 0) abort();
  memset(to, 0xff, bytes);
  emulator::block().barriers.at(barrier).copies.push_back({to, from, bytes});
  ++*barrier;
}

inline void publish_barriers() {}
inline bool is_elected() { return threadIdx.x % 32 == 0; }
template <int THREADS> void sync_first_threads() { emulator::meet(emulator::block().first, THREADS); }
template <int> void lower_registers() {}
template <int> void raise_registers() {}
inline void fail() { abort(); }

inline void store_relaxed(u32* to, u32 word) { *to = word, ++emulator::stores; }
inline u32 load_relaxed(const u32* from) { return *from; }
inline uint2 load_two_relaxed(const u32* from) { return {from[0], from[1]}; }
inline void prefetch_to_l2(const void* from, u32 bytes) { if ((reinterpret_cast<size_t>(from) | bytes) % 16) abort(); }
inline float two_to_the(float power) { return exp2f(power); }

inline void load_four_relaxed(uint4& words, const u32* from, bool is_wanted) {
  if (is_wanted && reinterpret_cast<size_t>(from) % 16) abort();
  if (is_wanted) words = {from[0], from[1], from[2], from[3]};
}

inline u32 transposed(u32 matrix) {
  const auto of = emulator::exchange(matrix);
  const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  const auto at = [&](int from_row) -> u32 { return u16(of(from_row * 4 + row / 2) >> row % 2 * 16); };
  return at(column) | at(column + 1) << 16;
}
#endif
