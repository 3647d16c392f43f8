// What is done for each pair: the sum of its two ends, and its loss.
#pragma once

#include "dense/rows.h"

namespace trustgtn::TRUSTGTN_TARGET {

// Its rows hold a number per level, so a thread takes whole ones.
template <class T>
struct PairSum {
  PairSumArgs a;

  TRUSTGTN_INLINE void operator()(int64_t block, float*) const {
    const int64_t first = block * kBlockNumbers;
    for_each_lane(least(kBlockNumbers, a.pairs - first), [&]<int W>(Index i) {
      for (int64_t pair = first + i; pair < first + i + W; ++pair) {
        const EndRows<T> ends(a.ends, pair, a.width);
        T* const out = static_cast<T*>(a.out) + pair * a.width;
        if (a.width % 4)
          for (Index d = 0; d < a.width; ++d) store(out + d, ends.template sum<1>(d));
        else
          for (Index d = 0; d < a.width; d += 4) store(out + d, ends.template sum<4>(d));
      }
    });
  }
};

inline void pair_sum(const PairSumArgs& a, Queue queue) {
  const Grid grid{.blocks = ceil_div(a.pairs, kBlockNumbers)};
  with_dtype(a.dtype, [&]<class T> { launch(queue, grid, PairSum<T>{a}); });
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
      Vec<W> top = logit(0), total{}, answer{}, its_logit{};
      for (int k = 0; k < W; ++k) answer[k] = level[k];
      for (Index t = 1; t < levels; ++t) top = where(logit(t) > top, logit(t), top);
      for (Index t = 0; t < levels; ++t) {
        total += exponential(logit(t) - top);
        its_logit = where(answer == float(t), logit(t), its_logit);
      }
      if (!a.grad) return store(a.out + first + i, logarithm(total) + (top - its_logit));
      const float scale = *a.grad / a.rows;
      for (Index t = 0; t < levels; ++t) {
        const Vec<W> share = exponential(logit(t) - top) / total;
        const Vec<W> d_logit = scale * where(answer == float(t), share - 1.f, share);
        for (int k = 0; k < W; ++k) a.out[(first + i + k) * levels + t] = d_logit[k];
      }
    });
  }
};

inline void cross_entropy(const CrossEntropyArgs& a, Queue queue) {
  launch(queue, {.blocks = ceil_div(a.rows, kBlockNumbers)}, CrossEntropy{a});
}

}  // namespace trustgtn::TRUSTGTN_TARGET
