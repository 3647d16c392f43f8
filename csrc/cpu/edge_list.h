// The visible edges of a block of chunks, with all that cpu/spmm.h needs to know of each.
//
// Listing them first keeps the exponentials in SIMD, and lets rows be prefetched across chunk
// boundaries: most rows are shorter than the memory's latency.
#pragma once

#include "common/spmm.h"
#include "cpu/simd.h"

namespace trustgtn::TRUSTGTN_TARGET {

constexpr int kBlock = 512;     // edges; at least the longest chunk of a plan
constexpr int kMostAhead = 24;  // edges between a prefetch and its use
constexpr int kGroup = 2;       // channels whose gates lie side by side

struct EdgeList {
  // Past `size` the lists hold earlier blocks' entries. They are valid indices, so a last partial
  // vector and the prefetches may use them.
  static constexpr int kCapacity = kBlock + 32;

  const Chunk* chunks;
  int num_chunks;
  int span, size;  // of the block's edges: all, and the visible ones

  alignas(64) int32_t chunk_end[kBlock];
  alignas(64) int32_t place[kCapacity];  // among all of the block's edges
  alignas(64) int32_t neighbor[kCapacity]{}, relation[kCapacity]{};
  alignas(64) int32_t ends_run[kCapacity];  // a run is a chunk's edges of one relation

  // An edge's weight is relation_weight * base + gate_weight * gate: both carry its scale.
  alignas(64) float scale[kCapacity]{}, base[kCapacity];
  alignas(64) float gate[kCapacity * kGroup]{}, slope[kCapacity * kGroup];  // [edges, G]

  // Only with an edge_factor: [edges, G]. The walk adds up the gradient over its tiles.
  alignas(64) float factor[kCapacity * kGroup];
  alignas(64) mutable float d_factor[kCapacity * kGroup];

  // Takes as many chunks as fit.
  void collect(const Side& side, const Chunk* first, const Chunk* end) {
    int count = 0, edges = 0;
    for (const Chunk* chunk = first;
         chunk < end && count < kBlock && edges + chunk->length <= kBlock; ++chunk)
      chunk_end[count++] = edges += chunk->length;
    chunks = first, num_chunks = count, span = edges;

    size = side.scale ? take<true>(side.neighbor, side.relation, side.weight, side.scale)
                      : take<false>(side.neighbor, side.relation, side.weight, nullptr);
    for (int n = 0, visible = size; n < visible; ++n) ends_run[n] = relation[n] ^ relation[n + 1];
    for (int i = 0; i < count; ++i)
      if (chunk_end[i]) ends_run[chunk_end[i] - 1] = 1;
  }

  // The gates of G channels from c on and, if asked, their slopes by the score s. With
  // decay = e^-|s|, a gate is the decay itself for s > 0, and else e^(1 - decay). Each stage is a
  // loop of its own, short enough for iterations to overlap.
  //
  // The exponentials leave the memory idle. So they fetch the next block's part of the plan.
  template <int G, bool Slopes>
  TRUSTGTN_APART void compute_gates(const SpmmArgs& a, int64_t c) {
    using V = Vec<kLanes>;
    constexpr int kEdges = kLanes / G;
    const Side side = a.side;
    const int64_t edges = size, C = a.channels, next = chunks->first + span;

    add_scores<G>(a.row_score + c, a.neighbor_score + c, C);
    for (int64_t n = 0; n < edges; n += kEdges) {
      __builtin_prefetch(side.neighbor + next + n);
      __builtin_prefetch(side.relation + next + n);
      if (side.weight) __builtin_prefetch(side.weight + next + n);
      if (side.scale) __builtin_prefetch(side.scale + next + n);
      const V score = load<kLanes>(gate + n * G);
      store(slope + n * G, Exponential(score > 0 ? -score : score).value());
    }
    for (int64_t n = 0; n < edges; n += kEdges) {
      const auto positive = load<kLanes>(gate + n * G) > 0;
      const V decay = load<kLanes>(slope + n * G);
      const V value = (positive ? decay : exponential_up_to_1(1 - decay)) * stretch<G>(scale + n);
      store(gate + n * G, value);
      if (Slopes) store(slope + n * G, positive ? -value : -value * decay);
    }
  }

  // The factors of G channels from c on. They lie in the caller's order, so these reads are
  // scattered: in a loop of their own, many are under way at once.
  template <int G, bool Backward>
  TRUSTGTN_APART void read_factors(const SpmmArgs& a, int64_t c) {
    const int32_t* const order = a.side.order + chunks->first;
    const int64_t stride = a.factor_channels, step = stride > 1;
    const float* const from = a.edge_factor + c * step;
    for (int64_t n = 0, edges = size; n < edges; ++n)
      for (int g = 0; g < G; ++g) factor[n * G + g] = from[order[place[n]] * stride + g * step];
    if (Backward) std::memset(d_factor, 0, size * G * sizeof(float));
  }

  template <int G>
  TRUSTGTN_APART void write_factor_gradients(const SpmmArgs& a, int64_t c) const {
    const int32_t* const order = a.side.order + chunks->first;
    float* const to = a.d_edge_factor + c;
    for (int64_t n = 0, edges = size, C = a.channels; n < edges; ++n)
      store(to + order[place[n]] * C, load_numbers<G>(d_factor + n * G));
  }

 private:
  // A hidden edge is overwritten by the next, which needs no branch. Returns how many are visible.
  template <bool Scaled>
  int take(const int32_t* __restrict neighbors, const int32_t* __restrict relations,
           const float* __restrict weights, const float* __restrict scales) {
    int32_t before[kBlock + 1];
    int visible = before[0] = 0;
    for (int64_t e = 0, first = chunks->first, edges = span; e < edges; ++e) {
      const int64_t n = Scaled ? visible : e;
      const float own_scale = Scaled ? scales[first + e] : 1;
      place[n] = e;
      neighbor[n] = neighbors[first + e];
      relation[n] = relations[first + e];
      scale[n] = own_scale;
      base[n] = weights ? own_scale * weights[first + e] : own_scale;
      if (Scaled) before[e + 1] = visible += bit_cast<uint32_t>(own_scale) << 1 != 0;
    }
    if (!Scaled) return span;
    for (int i = 0; i < num_chunks; ++i) chunk_end[i] = before[chunk_end[i]];
    return visible;
  }

  // Leaves the sum of each edge's two scores in `gate`.
  template <int G>
  TRUSTGTN_INLINE void add_scores(const float* own, const float* other, int64_t channels) {
    constexpr int kEdges = kLanes / G;
    for (int64_t i = 0, n = 0; i < num_chunks; n = chunk_end[i++]) {
      const Vec<kLanes> score = repeat<G>(own + chunks[i].row * channels);
      do  // most rows need one round
        for (int k = 0; k < 16; k += kEdges) store(gate + (n + k) * G, score);
      while ((n += 16) < chunk_end[i]);
    }
    for (int64_t n = 0, edges = size; n < edges; n += kEdges)
      add_to(gate + n * G, gather<G>(other, neighbor + n, channels));
  }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
