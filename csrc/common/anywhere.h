// Marks code that both the host and a GPU run.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define TRUSTGTN_ANYWHERE __host__ __device__
#else
#define TRUSTGTN_ANYWHERE
#endif

// Static, so that each of the CPU's instruction sets keeps a copy of its own.
#define TRUSTGTN_SHARED static inline TRUSTGTN_ANYWHERE

namespace trustgtn {

TRUSTGTN_SHARED int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
TRUSTGTN_SHARED int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

}  // namespace trustgtn
