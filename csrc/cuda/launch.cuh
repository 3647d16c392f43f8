// Enqueues a kernel.
#pragma once

#include <climits>

#include "cuda/kernels.h"

namespace trustgtn::gpu {

constexpr int64_t kSharedBytes = 48 * 1024;  // what every card gives a block unasked

inline int device_attribute(cudaDeviceAttr attribute) {
  int device, value;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

struct Launch {
  int64_t blocks;
  int threads;
  int64_t shared_bytes = 0;
};

template <class... Args>
void enqueue(void (*kernel)(Args...), Launch launch, cudaStream_t stream, const Args&... args) {
  if (launch.blocks == 0) return;
  if (launch.blocks > INT_MAX) throw std::invalid_argument("too much work for one CUDA grid");
  if (launch.shared_bytes > kSharedBytes)
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)));
  cudaLaunchConfig_t config{};
  config.gridDim.x = launch.blocks;
  config.gridDim.y = config.gridDim.z = config.blockDim.y = config.blockDim.z = 1;
  config.blockDim.x = launch.threads;
  config.dynamicSmemBytes = launch.shared_bytes;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, args...));
}

}  // namespace trustgtn::gpu
