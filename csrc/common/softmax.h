// edge_softmax and its gradient, for the CPU and CUDA alike. A target's block.h comes before this.
//
// Both directions tally a row and then finish its edges. The forward's tally is the peak logit and
// the total of exp(logit - peak); the backward's is the total of softmax * grad. A whole row is
// done in the first stage. The chunks of a hub leave their tallies in slots, the second stage joins
// those in order, and the third finishes the chunks.
#pragma once

#include <cfloat>

#include "common/softmax_args.h"

namespace trustgtn::TRUSTGTN_TARGET {

enum class SoftmaxStage { kChunks, kHubs, kChunksOfHubs };

TRUSTGTN_SHARED int64_t count_items(const SoftmaxArgs& a, SoftmaxStage stage) {
  if (stage == SoftmaxStage::kChunks) return a.num_chunks;
  return stage == SoftmaxStage::kHubs || !a.num_hubs ? a.num_hubs : a.num_chunks;
}

// W channels from c on.
template <int W>
struct EdgeSoftmax {
  using V = Vec<W>;

  const SoftmaxArgs& a;
  const int64_t c;

  TRUSTGTN_INLINE void run(SoftmaxStage stage, int64_t item) const {
    if (stage == SoftmaxStage::kHubs) return join(a.hubs[item]);
    const Chunk chunk = a.chunks[item];
    if (stage == SoftmaxStage::kChunksOfHubs) {
      if (chunk.slot >= 0) finish(chunk, read(chunk.slot));
    } else if (chunk.slot >= 0) {
      write(chunk.slot, tally(chunk));
    } else {
      finish(chunk, tally(chunk));
    }
  }

  // The peak is never -inf, or a chunk of such logits would turn its whole hub into NaN.
  struct Tally {
    V peak = V{} - FLT_MAX, total{};
  };

  TRUSTGTN_INLINE bool is_visible(int64_t e) const { return !a.scale || a.scale[e] != 0; }
  TRUSTGTN_INLINE int64_t place(int64_t e) const { return a.order[e] * a.channels + c; }
  static TRUSTGTN_INLINE V larger(V x, V y) { return where(x > y, x, y); }

  TRUSTGTN_INLINE Tally tally(const Chunk& chunk) const {
    constexpr int64_t kAhead = 32;  // edges between a prefetch and its use
    const int64_t end = chunk.first + chunk.length;
    Tally t;
    for (int64_t e = chunk.first; e < end; ++e) {
      const int64_t later = place(least(e + kAhead, a.edges - 1));
      prefetch_near(a.values + later, W);
      prefetch_near(a.out + later, W);
      if (a.grad) prefetch_near(a.grad + later, W);
      if (!is_visible(e)) continue;
      const V value = load<W>(a.values + place(e));
      if (a.grad)
        t.total += value * load<W>(a.grad + place(e));
      else
        t.peak = larger(value, t.peak);
    }
    for (int64_t e = chunk.first; !a.grad && e < end; ++e)
      if (is_visible(e)) t.total += exponential(load<W>(a.values + place(e)) - t.peak);
    return t;
  }

  TRUSTGTN_INLINE void finish(const Chunk& chunk, const Tally& t) const {
    for (int64_t e = chunk.first; e < chunk.first + chunk.length; ++e) {
      V result{};
      if (is_visible(e)) {
        const V value = load<W>(a.values + place(e));
        result = a.grad ? value * (load<W>(a.grad + place(e)) - t.total)
                        : exponential(value - t.peak) / t.total;
      }
      store(a.out + place(e), result);
    }
  }

  // Leaves the whole row's tally in each of its slots. The backward's peaks are all equal.
  TRUSTGTN_INLINE void join(const Hub& hub) const {
    Tally row;
    for (int64_t slot = hub.first_slot; slot < hub.end_slot; ++slot)
      row.peak = larger(read(slot).peak, row.peak);
    for (int64_t slot = hub.first_slot; slot < hub.end_slot; ++slot) {
      const Tally part = read(slot);
      row.total += part.total * exponential(part.peak - row.peak);
    }
    for (int64_t slot = hub.first_slot; slot < hub.end_slot; ++slot) write(slot, row);
  }

  TRUSTGTN_INLINE Tally read(int64_t slot) const {
    const float* const from = a.slots + slot * 2 * a.channels + c;
    return {load<W>(from), load<W>(from + a.channels)};
  }

  TRUSTGTN_INLINE void write(int64_t slot, const Tally& t) const {
    float* const to = a.slots + slot * 2 * a.channels + c;
    store(to, t.peak);
    store(to + a.channels, t.total);
  }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
