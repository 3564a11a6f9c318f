// The host's side of an emitted kernel. It keeps the first error, and launches nothing after one.
#pragma once
#include <cuda.h>
#include <cuda_runtime.h>
#include "product.cuh"

struct Launcher {
  struct Shape { unsigned blocks, threads, shared_bytes; bool dependent; };
  const cudaStream_t stream;
  const char* error = nullptr;

  Launcher(int device, cudaStream_t stream) : stream(stream) { note(cudaSetDevice(device)); }

  void note(cudaError_t status) {
    if (status != cudaSuccess && !error) error = cudaGetErrorString(status);
  }

  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), Shape shape, const Arguments&... arguments) {
    cudaLaunchAttribute early = {cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {shape.blocks, shape.threads, shape.shared_bytes, stream, &early, shape.dependent};
    note(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape.shared_bytes));
    if (!error) note(cudaLaunchKernelEx(&config, kernel, arguments...));
  }

#ifdef USES_TMA
  // The driver's function is looked up at run time, so that nothing more has to be linked.
  TensorMap tensor_map(const u8* base, int type, const cuuint64_t (&sizes)[3], const cuuint64_t (&stride_bytes)[2], const cuuint32_t (&box)[3]) {
    static const auto encode = [] {
      void* function = nullptr;
#if CUDART_VERSION >= 12050
      cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
#else
      cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
      return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
    }();
    TensorMap map = {};
    const cuuint32_t every_element[3] = {1, 1, 1};
    const bool encoded = encode && encode(reinterpret_cast<CUtensorMap*>(&map), CUtensorMapDataType(type), 3, const_cast<u8*>(base), sizes, stride_bytes,
                                          box, every_element, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                          CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
    if (!encoded && !error) error = "the driver refused a tensor map; a matrix may not be 16-byte aligned";
    return map;
  }
#endif
};
