// Adam and AdamW on many tensors in one launch. PyTorch's gives a GPU one block per 65,536 numbers,
// which leaves most of it idle on a small model.
#pragma once

#include "dense/rows.h"

namespace trustgtn::TRUSTGTN_TARGET {

// The factors of one step.
struct AdamStep {
  const AdamSettings s;
  const float stride, unbias, shrink, pull;

  TRUSTGTN_INLINE explicit AdamStep(const AdamSettings& s)
      : s(s),
        stride(*s.rate / -expm1f(*s.step * s.log_beta1)),
        unbias(-1 / expm1f(*s.step * s.log_beta2)),
        shrink(s.decoupled ? 1 - *s.rate * s.decay : 1),
        pull(s.decoupled ? 0 : s.decay) {}

  template <int W>
  TRUSTGTN_INLINE void apply(const AdamState& state, int64_t at, Vec<W> parameter, Vec<W> grad,
                             Vec<W> mean, Vec<W> square) const {
    grad += pull * parameter;
    mean += s.rest1 * (grad - mean);
    square += s.rest2 * (grad * grad - square);
    store(state.mean + at, mean);
    store(state.square + at, square);
    const Vec<W> change = quotient(mean, square_root(square * unbias) + s.eps);
    store(state.parameter + at, shrink * parameter - stride * change);
  }
};

struct Adam {
  static constexpr int64_t kBlock = 8 * kBlockNumbers;

  AdamArgs a;
  int64_t end_block[AdamArgs::kMaxTensors];

  TRUSTGTN_INLINE void operator()(int64_t block, float*) const {
    int n = 0;
    while (block >= end_block[n]) ++n;
    const AdamTensor t = a.tensors[n];
    const AdamStep step(a.settings);
    const int64_t first = (end_block[n] - 1 - block) * kBlock, size = least(kBlock, t.size - first);
    for_each_row(ceil_div(size, 2 * kPiece), [&](Index i) {
      for_each_vector(least(2 * kPiece, size - i * 2 * kPiece), [&]<int W>(Index d) {
        const int64_t at = first + i * 2 * kPiece + d;
        step.apply<W>(t.state, at, load<W>(t.state.parameter + at), load<W>(t.grad + at),
                      load<W>(t.state.mean + at), load<W>(t.state.square + at));
      });
    });
  }
};

inline void adam(const AdamArgs& a, Queue queue) {
  Adam kernel{a, {}};
  int64_t blocks = 0;
  for (int n = 0; n < a.count; ++n)
    kernel.end_block[n] = blocks += ceil_div(a.tensors[n].size, Adam::kBlock);
  launch(queue, {.blocks = blocks}, kernel);
}

}  // namespace trustgtn::TRUSTGTN_TARGET
