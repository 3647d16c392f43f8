// Asynchronous copies, which here arrive as late as CUDA allows.
#pragma once

#include <vector>

#include "cuda_runtime.h"

namespace emulator {

struct Copy {
  void* to;
  const void* from;
  size_t bytes;
};

inline std::vector<Copy> copies[kMaxThreads];

}  // namespace emulator

inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes) {
  if ((uintptr_t(to) | uintptr_t(from)) % bytes) __builtin_trap();
  emulator::copies[threadIdx.x].push_back({to, from, bytes});
}

inline void __pipeline_commit() {}

inline void __pipeline_wait_prior(size_t) {
  for (const auto [to, from, bytes] : std::exchange(emulator::copies[threadIdx.x], {}))
    std::memcpy(to, from, bytes);
}
