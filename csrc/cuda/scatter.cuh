// The gradient of the nodes of a pair sum, on a GPU. The pairs come grouped by row, so each sum
// has a fixed order and needs no atomics.
#pragma once

#include "cuda/block.cuh"
#include "dense/rows.h"

namespace trustgtn::gpu {

// A team takes a piece of a row, and the whole block then takes those that are long.
template <class T>
struct PairSumBackward {
  static constexpr int kLong = 24;  // pairs

  PairSumArgs a;

  // Popular nodes are often neighbours, so a block's rows lie far apart.
  TRUSTGTN_INLINE void operator()(int64_t block, float* scratch) const {
    const unsigned pieces = ceil_div(a.width, kPiece), groups = gridDim.x / pieces;
    const Index width = a.width, at = unsigned(block) % pieces * kPiece;
    const Index size = least(kPiece, width - at);
    const auto take = [&](int team, auto sum) {
      const int64_t row = int64_t{team} * groups + unsigned(block) / pieces;
      if (row >= 2 * a.num_nodes) return false;
      const int32_t* pairs = a.order + a.offsets[row];
      return sum(
          a.offsets[row + 1] - a.offsets[row],
          [&]<int W>(Index i, Index d) {
            return load<W>(static_cast<const T*>(a.grad) + pairs[i] * a.width + at + d);
          },
          [&]<int W>(Index d, Vec<W> total) {
            store(static_cast<T*>(a.out) + row * width + at + d, total);
          });
    };

    const bool left = take(team(), [&](Index count, auto term, auto finish) {
      if (count > kLong) return true;
      for_each_vector(size, width, [&]<int W>(Index d) {
        Vec<W> total{};
#pragma unroll 4
        for (Index i = 0; i < count; ++i) total += term.template operator()<W>(i, d);
        finish.template operator()<W>(d, total);
      });
      return false;
    });
    float* const is_left = scratch + kSumScratch;
    if (is_leader()) is_left[team()] = left;
    if (!__syncthreads_or(left)) return;
    for (int team = 0; team < kTeams; ++team)
      if (is_left[team])
        take(team, [&](Index count, auto term, auto finish) {
          sum_rows(count, size, width, scratch, term, finish);
          return false;
        });
  }
};

inline void pair_sum_backward(const PairSumArgs& a, Queue queue) {
  const int64_t blocks = ceil_div(2 * a.num_nodes, kTeams) * ceil_div(a.width, kPiece);
  with_dtype(a.dtype, [&]<class T> {
    launch(queue, {blocks, kSumScratch + kTeams}, PairSumBackward<T>{a});
  });
}

}  // namespace trustgtn::gpu
