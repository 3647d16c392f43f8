#pragma once

#include <numeric>

#include "cuda_runtime.h"

namespace cub::DeviceScan {

template <class T>
cudaError_t ExclusiveSum(void* spare, size_t& bytes, T* in, T* out, int count, cudaStream_t = {}) {
  if (!spare) return bytes = 1, cudaSuccess;
  std::exclusive_scan(in, in + count, out, T{});
  return cudaSuccess;
}

}  // namespace cub::DeviceScan
