// The gradient of the nodes of a pair sum, on a GPU. The pairs' ends come sorted by row, so each
// sum has a fixed order and needs no atomics.
//
// A group of lanes takes a short row, and one of the first blocks takes a long one. Each long row
// holds an end whose place is a multiple of kLong, so those blocks look only there.
#pragma once

#include <algorithm>
#include <bit>

#include "cuda/block.cuh"
#include "dense/rows.h"

namespace trustgtn::gpu {

template <class T, int W>
struct PairSumBackward {
  static constexpr int kLong = 32, kSize = kBlockNumbers;

  PairSumArgs a;
  unsigned lanes;  // of a group: a power of 2
  int64_t first_blocks;

  TRUSTGTN_INLINE void operator()(int64_t block, float* scratch) const {
    if (block < first_blocks) return sum_long_rows(block, scratch);
    const int64_t row = (block - first_blocks) * (kSize / lanes) + threadIdx.x / lanes;
    if (row >= 2 * a.num_nodes) return;
    const int first = a.offsets[row], end = a.offsets[row + 1];
    if (end - first > kLong) return;
    for (Index d = threadIdx.x % lanes * W; d < a.width; d += lanes * W)
      store(static_cast<T*>(a.out) + row * a.width + d, sum(first, end, 1, d));
  }

  TRUSTGTN_INLINE Vec<W> sum(int first, int end, int step, Index d) const {
    Vec<W> total{};
#pragma unroll 4
    for (int n = first; n < end; n += step) {
      const int pair = a.order[n] - (a.order[n] < a.pairs ? 0 : int(a.pairs));
      total += load<W>(static_cast<const T*>(a.grad) + pair * a.width + d);
    }
    return total;
  }

  // The long row whose first multiple of kLong is this place, or -1.
  TRUSTGTN_INLINE int long_row(int64_t place) const {
    if (place >= 2 * a.pairs) return -1;
    const int end = a.order[place];
    const int row = end < a.pairs ? 2 * a.ends.source[end] : 2 * a.ends.target[end - a.pairs] + 1;
    const int first = a.offsets[row];
    return a.offsets[row + 1] - first > kLong && place - first < kLong ? row : -1;
  }

  TRUSTGTN_INLINE void sum_long_rows(int64_t block, float* scratch) const {
    int* const rows = reinterpret_cast<int*>(scratch + kSize * W);
    rows[threadIdx.x] = long_row((threadIdx.x * first_blocks + block) * kLong);
    barrier();
    const int looked = least(kSize, ceil_div(2 * a.pairs, first_blocks * kLong));
    const int group = threadIdx.x / lanes, groups = kSize / lanes;
    float* const own = scratch + threadIdx.x * W;
    for (int n = 0; n < looked; ++n)
      for (Index at = 0; rows[n] >= 0 && at < a.width; at += lanes * W) {
        const int64_t row = rows[n];
        const Index d = at + threadIdx.x % lanes * W;
        const int end = d < a.width ? a.offsets[row + 1] : 0;
        Vec<W> total = sum(a.offsets[row] + group, end, groups, d);
        for (int half = groups / 2; half > 0; half /= 2) {
          if (group >= half && group < 2 * half) store(own, total);
          __syncthreads();
          if (group < half) total += load<W>(own + half * lanes * W);
        }
        if (group == 0 && d < a.width) store(static_cast<T*>(a.out) + row * a.width + d, total);
        __syncthreads();
      }
  }

  static void run(const PairSumArgs& a, Queue queue) {
    const unsigned lanes = std::bit_ceil(unsigned(least(a.width / W, kWarp)));
    const int64_t places = ceil_div(2 * a.pairs, kLong);
    const int64_t first_blocks =
        std::max(least(ceil_div(places, 4), 4096), ceil_div(places, kSize));
    const int64_t blocks = first_blocks + ceil_div(2 * a.num_nodes, kSize / lanes);
    launch(queue, {blocks, kSize * (W + 1)}, PairSumBackward{a, lanes, first_blocks});
  }
};

inline void pair_sum_backward(const PairSumArgs& a, Queue queue) {
  with_dtype(a.dtype, [&]<class T> {
    a.width % 4 ? PairSumBackward<T, 1>::run(a, queue) : PairSumBackward<T, 4>::run(a, queue);
  });
}

}  // namespace trustgtn::gpu
