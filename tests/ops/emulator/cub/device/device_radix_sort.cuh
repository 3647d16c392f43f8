#pragma once

#include <numeric>
#include <vector>

#include "cuda_runtime.h"

namespace cub::DeviceRadixSort {

cudaError_t SortPairs(void* spare, size_t& bytes, auto* keys, auto* sorted_keys, auto* values,
                      auto* sorted_values, int count, int, int bits, cudaStream_t) {
  if (!spare) return bytes = 1, cudaSuccess;
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int n) { return keys[n] % (uint64_t{1} << bits); });
  for (const int n : order) *sorted_keys++ = keys[n], *sorted_values++ = values[n];
  return cudaSuccess;
}

}  // namespace cub::DeviceRadixSort
