// The visible edges of a block of chunks, with all that cpu/spmm.h needs to know of each.
//
// Listing them first keeps the exponentials in SIMD, and lets rows be prefetched across chunk
// boundaries: most rows are shorter than the memory's latency.
#pragma once

#include "common/spmm.h"
#include "cpu/simd.h"

namespace trustgtn::TRUSTGTN_TARGET {

constexpr int kBlock = 512;  // edges; at least the longest chunk of a plan
constexpr int kAhead = 12;   // edges between a prefetch and its use
constexpr int kGroup = 2;    // channels whose gates lie side by side

struct EdgeList {
  // Past `size` the lists hold earlier blocks' entries. They are valid indices, so a last partial
  // vector and the prefetches may use them.
  static constexpr int kRoom = kBlock + 32;

  const Chunk* chunks;
  int num_chunks;
  int span, size;  // of the block's edges: all, and the visible ones

  alignas(64) int32_t chunk_end[kBlock];
  alignas(64) int32_t place[kRoom];  // among all of the block's edges
  alignas(64) int32_t neighbor[kRoom]{}, relation[kRoom]{};
  alignas(64) int32_t ends_run[kRoom];  // a run is a chunk's edges of one relation

  // An edge's weight is relation_weight * base + gate_weight * gate: both carry its scale.
  alignas(64) float scale[kRoom]{}, base[kRoom];
  alignas(64) float gate[kRoom * kGroup]{}, slope[kRoom * kGroup];  // [edges, G]

  // Takes as many chunks as fit.
  void collect(const Side& side, const Chunk* first, const Chunk* end) {
    int count = 0, edges = 0;
    for (const Chunk* chunk = first;
         chunk < end && count < kBlock && edges + chunk->length <= kBlock; ++chunk)
      chunk_end[count++] = edges += chunk->length;
    chunks = first, num_chunks = count, span = edges;

    size = side.scale ? take<true>(side) : take<false>(side);
    for (int n = 0, visible = size; n < visible; ++n) ends_run[n] = relation[n] ^ relation[n + 1];
    for (int i = 0; i < count; ++i)
      if (chunk_end[i]) ends_run[chunk_end[i] - 1] = 1;
  }

  // The gates of G channels from c on and, if asked, their slopes by the score. Gathering, and each
  // exponential, is a loop of its own, short enough for iterations to overlap.
  //
  // The exponentials leave the memory idle. So they fetch the next block's part of the plan, and
  // the start of each neighbor's features, whose address then waits in the TLB.
  template <int G, bool Slopes>
  TRUSTGTN_APART void compute_gates(const SpmmArgs& a, int64_t c, int64_t number_bytes) {
    using V = Vec<kLanes>;
    constexpr int kEdges = kLanes / G;
    const Side side = a.side;
    const int64_t edges = size, C = a.channels, next = chunks->first + span;
    const int64_t channel_bytes = a.width * number_bytes, row_bytes = C * channel_bytes;
    const char* const features = static_cast<const char*>(a.gathered) + c * channel_bytes;
    const float *own = a.row_score + c, *other = a.neighbor_score + c;

    for (int64_t i = 0, n = 0; i < num_chunks; n = chunk_end[i++]) {
      const V score = repeat<G>(own + chunks[i].row * C);
      do  // most rows need one round
        for (int k = 0; k < 16; k += kEdges) store(gate + (n + k) * G, score);
      while ((n += 16) < chunk_end[i]);
    }
    for (int64_t n = 0; n < edges; n += kEdges)
      add_to(gate + n * G, gather<G>(other, neighbor + n, C));
    for (int64_t n = 0; n < edges; n += kEdges) {
      __builtin_prefetch(side.neighbor + next + n);
      __builtin_prefetch(side.relation + next + n);
      if (side.weight) __builtin_prefetch(side.weight + next + n);
      if (side.scale) __builtin_prefetch(side.scale + next + n);
      const V score = load<kLanes>(gate + n * G);
      const Exponential below(score > 0 ? V{} : score);
      store(gate + n * G, score > 0 ? -score : -below.minus_one());
      if (Slopes) store(slope + n * G, below.value());
    }
    for (int64_t n = 0; n < edges; n += kEdges) {
      for (int k = 0; k < kEdges; ++k) __builtin_prefetch(features + neighbor[n + k] * row_bytes);
      const V value = Exponential(load<kLanes>(gate + n * G)).value() * stretch<G>(scale + n);
      store(gate + n * G, value);
      if (Slopes) store(slope + n * G, -value * load<kLanes>(slope + n * G));
    }
  }

 private:
  // A hidden edge is overwritten by the next, which needs no branch. Returns how many are visible.
  template <bool Scaled>
  int take(const Side side) {
    int32_t before[kBlock + 1];
    int visible = before[0] = 0;
#pragma GCC ivdep
    for (int64_t e = 0, first = chunks->first, edges = span; e < edges; ++e) {
      const int64_t n = Scaled ? visible : e;
      const float factor = Scaled ? side.scale[first + e] : 1;
      place[n] = e;
      neighbor[n] = side.neighbor[first + e];
      relation[n] = side.relation[first + e];
      scale[n] = factor;
      base[n] = side.weight ? factor * side.weight[first + e] : factor;
      if (Scaled) before[e + 1] = visible += bit_cast<uint32_t>(factor) << 1 != 0;
    }
    if (!Scaled) return span;
    for (int i = 0; i < num_chunks; ++i) chunk_end[i] = before[chunk_end[i]];
    return visible;
  }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
