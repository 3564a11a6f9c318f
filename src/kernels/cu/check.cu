// Random inputs, and a plain fp64 product to judge a kernel's output by.

using u64 = unsigned long long;

__device__ inline double from_bf16(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }

// Uniform in [-1, 1). Zeros would hide wrong indexing, and draw less power than real data.
extern "C" __global__ void fill_random(unsigned short* values, u64 count, u64 seed) {
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < count; i += u64(gridDim.x) * blockDim.x) {
    u64 bits = seed + i * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    values[i] = (__float_as_uint(float(bits >> 40) / (1 << 23) - 1) + 0x8000) >> 16;
  }
}

// Adds to totals: the squared error, the squared reference, and the number of outputs that are wrong.
// An output may be off by its own rounding plus what fp32 sums can lose. NaN is never right.
extern "C" __global__ void compare_with_reference(const unsigned short* a, const unsigned short* b, const unsigned short* c,
                                                  int m, int n, int k, double* totals) {
  __shared__ double tile_a[16][17], tile_b[16][17];
  const int x = threadIdx.x % 16, y = threadIdx.x / 16, across = (n + 15) / 16;
  const u64 top = u64(blockIdx.x / across) * 16, left = u64(blockIdx.x % across) * 16;
  double reference = 0, magnitude = 0;
  for (int start = 0; start < k; start += 16) {
    tile_a[y][x] = top + y < m && start + x < k ? from_bf16(a[(top + y) * k + start + x]) : 0;
    tile_b[y][x] = left + y < n && start + x < k ? from_bf16(b[(left + y) * k + start + x]) : 0;
    __syncthreads();
    for (int i = 0; i < 16; ++i) {
      reference += tile_a[y][i] * tile_b[x][i];
      magnitude += fabs(tile_a[y][i] * tile_b[x][i]);
    }
    __syncthreads();
  }

  const double error = top + y < m && left + x < n ? from_bf16(c[(top + y) * n + left + x]) - reference : 0;
  double parts[3] = {error * error, reference * reference, fabs(error) <= fabs(reference) / 250 + 4e-6 * magnitude ? 0.0 : 1.0};
  for (int i = 0; i < 3; ++i) {
    for (int offset = 16; offset > 0; offset /= 2) parts[i] += __shfl_down_sync(~0u, parts[i], offset);
    if (threadIdx.x % 32 == 0) atomicAdd(totals + i, parts[i]);
  }
}
