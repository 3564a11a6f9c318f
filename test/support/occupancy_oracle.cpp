// Answers launches from standard input with NVIDIA's own calculator: resident blocks, then its limiter bits.
#include <algorithm>
#include <cstdio>
#include <cuda_occupancy.h>

int main() {
  int major, minor, threadsPerSm, sharedKib, threads, registers, shared, barriers, carveout;
  while (scanf("%d %d %d %d %d %d %d %d %d", &major, &minor, &threadsPerSm, &sharedKib, &threads, &registers, &shared, &barriers, &carveout) == 9) {
    cudaOccDeviceProp device;
    device.computeMajor = major;
    device.computeMinor = minor;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = threadsPerSm;
    device.regsPerBlock = device.regsPerMultiprocessor = 65536;
    device.warpSize = 32;
    device.sharedMemPerBlock = 48 * 1024;
    device.sharedMemPerMultiprocessor = sharedKib * 1024;
    device.reservedSharedMemPerBlock = major >= 8 ? 1024 : 0;
    device.sharedMemPerBlockOptin = sharedKib * 1024 - device.reservedSharedMemPerBlock;
    device.numSms = 1;
    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024;
    kernel.numRegs = registers;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin;
    kernel.numBlockBarriers = barriers;
    cudaOccDeviceState state;
    state.carveoutConfig = carveout;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared)) return 1;
    // The header sets the other bits before it looks at barriers, and leaves them set where barriers allow fewer.
    const bool barriersAlone = result.blockLimitBarriers < std::min({result.blockLimitRegs, result.blockLimitSharedMem, result.blockLimitWarps, result.blockLimitBlocks});
    printf("%d %u\n", result.activeBlocksPerMultiprocessor, barriersAlone ? OCC_LIMIT_BARRIERS : result.limitingFactors);
  }
}
