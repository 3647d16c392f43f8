// Adam and AdamW on many tensors in one launch. PyTorch's gives a GPU one block per 65,536 numbers,
// which leaves most of it idle on a small model.
#pragma once

#include "dense/rows.h"

namespace trustgtn::TRUSTGTN_TARGET {

struct Adam {
  static constexpr int64_t kRow = kPiece, kBlock = 8 * kBlockNumbers;

  AdamArgs a;
  int64_t end_block[AdamArgs::kMaxTensors];
  float rest1, rest2, log1, log2;  // 1 - beta, and log(beta)

  TRUSTGTN_INLINE void operator()(int64_t block, float*) const {
    int n = 0;
    while (block >= end_block[n]) ++n;
    const AdamTensor t = a.tensors[n];
    const int64_t first = (end_block[n] - 1 - block) * kBlock, size = least(kBlock, t.size - first);
    const float stride = *a.rate / -expm1f(*a.step * log1), unbias = -1 / expm1f(*a.step * log2);
    const float shrink = a.decoupled ? 1 - *a.rate * a.decay : 1, pull = a.decoupled ? 0 : a.decay;
    for_each_row(ceil_div(size, kRow), [&](Index i) {
      for_each_vector(least(kRow, size - i * kRow), [&]<int W>(Index d) {
        const int64_t at = first + i * kRow + d;
        const Vec<W> parameter = load<W>(t.parameter + at);
        const Vec<W> grad = load<W>(t.grad + at) + pull * parameter;
        Vec<W> mean = load<W>(t.mean + at), square = load<W>(t.square + at), size;
        mean += rest1 * (grad - mean);
        square += rest2 * (grad * grad - square);
        for (int k = 0; k < W; ++k) size[k] = sqrtf(square[k] * unbias);
        store(t.mean + at, mean);
        store(t.square + at, square);
        store(t.parameter + at, shrink * parameter - stride * mean / (size + a.eps));
      });
    });
  }
};

inline void adam(const AdamArgs& a, Queue queue) {
  Adam kernel{a, {}, float(1 - a.beta1), float(1 - a.beta2), float(log(a.beta1)), float(log(a.beta2))};
  int64_t blocks = 0;
  for (int n = 0; n < a.count; ++n)
    kernel.end_block[n] = blocks += ceil_div(a.tensors[n].size, Adam::kBlock);
  launch(queue, {.blocks = blocks}, kernel);
}

}  // namespace trustgtn::TRUSTGTN_TARGET
