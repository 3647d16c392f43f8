// What is done for each pair: the sum of its two ends, and its loss.
#pragma once

#include "dense/rows.h"

namespace trustgtn::TRUSTGTN_TARGET {

template <class T>
struct PairSum {
  PairSumArgs a;

  TRUSTGTN_INLINE void operator()(int64_t pair) const {
    const EndRows<T> ends(a.ends, pair, a.width);
    T* const out = static_cast<T*>(a.out) + pair * a.width;
    for_each_vector(a.width, [&]<int W>(Index d) { store(out + d, ends.template sum<W>(d)); });
  }
};

inline void pair_sum(const PairSumArgs& a, Queue queue) {
  with_dtype(a.dtype, [&]<class T> { launch_rows(queue, a.pairs, PairSum<T>{a}); });
}

// Eq. 15. Levels are few, so a thread takes whole rows: on the CPU, one to each SIMD lane.
struct CrossEntropy {
  CrossEntropyArgs a;

  TRUSTGTN_INLINE void operator()(int64_t block, float*) const {
    const int64_t first = block * kBlockNumbers;
    const Index levels = a.levels;
    for_each_lane(least(kBlockNumbers, a.rows - first), [&]<int W>(Index i) {
      const int64_t* level = a.level + first + i;
      const float* logits = a.logits + (first + i) * levels;
      const auto logit = [&](Index t) { return load_strided<W>(logits + t, levels); };
      Vec<W> top = logit(0), total{};
      for (Index t = 1; t < levels; ++t) top = where(logit(t) > top, logit(t), top);
      for (Index t = 0; t < levels; ++t) total += exponential(logit(t) - top);
      if (!a.grad) {
        for (int k = 0; k < W; ++k)
          a.out[first + i + k] = logf(total[k]) + (top[k] - logits[k * levels + level[k]]);
        return;
      }
      const float scale = *a.grad / a.rows;
      for (Index t = 0; t < levels; ++t) {
        const Vec<W> share = exponential(logit(t) - top) / total;
        for (int k = 0; k < W; ++k)
          a.out[(first + i + k) * levels + t] = scale * (share[k] - (level[k] == t));
      }
    });
  }
};

inline void cross_entropy(const CrossEntropyArgs& a, Queue queue) {
  launch(queue, {.blocks = ceil_div(a.rows, kBlockNumbers)}, CrossEntropy{a});
}

}  // namespace trustgtn::TRUSTGTN_TARGET
