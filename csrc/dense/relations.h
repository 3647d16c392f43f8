// From a layer's parameters to the operator's tables for each relation. They are small, but as
// PyTorch operations they would be most of a step's launches.
#pragma once

#include "dense/rows.h"

namespace trustgtn::TRUSTGTN_TARGET {

// A block takes a piece of the angles of one relation and channel.
struct Phases {
  PhaseArgs a;

  TRUSTGTN_INLINE void operator()(int64_t block, float* scratch) const {
    const Index half = a.half, pieces = ceil_div(half, kPiece), stride = a.channels * 2 * half;
    const Index item = Index(block) / pieces, at = Index(block) % pieces * kPiece;
    const Index r = item / Index(a.channels), size = least(kPiece, half - at);
    const int64_t first = int64_t{item} * 2 * half + at;
    const float* projection = a.projection + r * (a.edge_dim - 1) * stride + first;
    float* const pairs = a.pairs + first;
    for (Index part = 0; part <= half; part += half)
      sum_rows(
          a.edge_dim, size, half, scratch,
          [&]<int W>(Index k, Index d) {
            const float factor = a.vector ? a.vector[r * a.edge_dim + k] : 1.f;
            return factor * load<W>(projection + int64_t{k} * stride + part + d);
          },
          [&]<int W>(Index d, Vec<W> total) { store(pairs + part + d, elu(total)); });
    for_each_lane(size, [&]<int W>(Index d) {
      for (int k = 0; k < W; ++k)
        a.phase[int64_t{item} * half + at + d + k] = atan2f(pairs[half + d + k], pairs[d + k]);
    });
  }
};

inline void phases(const PhaseArgs& a, Queue queue) {
  launch(queue, {a.relations * a.channels * ceil_div(a.half, kPiece), kSumScratch}, Phases{a});
}

// A team takes a row of the projection.
struct PhasesBackward {
  PhaseArgs a;

  TRUSTGTN_INLINE void operator()(int64_t row) const {
    const Index half = a.half;
    const float factor = a.vector ? a.vector[row] : 1.f;
    float d_factor = 0;
    for (int64_t c = 0; c < a.channels; ++c) {
      const int64_t item = row / a.edge_dim * a.channels + c,
                    at = (row * a.channels + c) * 2 * half;
      const float *pairs = a.pairs + item * 2 * half, *projection = a.projection + at;
      d_factor += sum_over(half, [&]<int W>(Index d) {
        const Vec<W> re = load<W>(pairs + d), im = load<W>(pairs + half + d);
        const Vec<W> square = re * re + im * im, grad = load<W>(a.phase + item * half + d);
        const Vec<W> turn = where(square == 0.f, Vec<W>{}, grad / square);
        const Vec<W> d_re = (0.f - turn) * im * elu_slope(re), d_im = turn * re * elu_slope(im);
        store(a.d_projection + at + d, factor * d_re);
        store(a.d_projection + at + half + d, factor * d_im);
        return d_re * load<W>(projection + d) + d_im * load<W>(projection + half + d);
      });
    }
    if (a.vector && is_leader()) a.d_vector[row] = d_factor;
  }
};

inline void phases_backward(const PhaseArgs& a, Queue queue) {
  launch_rows(queue, a.relations * a.edge_dim, PhasesBackward{a});
}

// Eq. 4: the softmax over the relations, of one hop and channel.
struct Softmax {
  const float* filters;
  float top = -INFINITY, total = 0;

  TRUSTGTN_INLINE Softmax(const HopWeightArgs& a, int64_t hop, int64_t c)
      : filters(a.filters + (hop * a.channels + c) * a.relations) {
    for_each_number(a.relations, [&](Index r) { top = fmaxf(top, filters[r]); });
    top = team_max(top);
    for_each_number(a.relations, [&](Index r) { total += expf(filters[r] - top); });
    total = team_sum(total);
  }

  TRUSTGTN_INLINE float operator[](Index r) const { return expf(filters[r] - top) / total; }
};

// Eq. 13's recursion. A team takes a channel, and each of its threads keeps to its own relations.
struct HopWeights {
  HopWeightArgs a;

  // `kind` is 0 for relation_weight and 1 for gate_weight.
  TRUSTGTN_INLINE int64_t place(int64_t hop, int kind, Index r, int64_t c) const {
    return ((hop * (1 + a.gated) + kind) * a.relations + r) * a.channels + c;
  }

  // What a hop multiplies by its softmax.
  TRUSTGTN_INLINE float before(int64_t hop, int kind, Index r, int64_t c) const {
    const float weight = hop ? a.weights[place(hop - 1, kind, r, c)] : 1 - kind;
    return a.gated ? weight / 2 : weight;
  }

  TRUSTGTN_INLINE void operator()(int64_t c) const {
    for (int64_t hop = 0; hop < a.hops; ++hop) {
      const Softmax alpha(a, hop, c);
      for_each_number(a.relations, [&](Index r) {
        for (int kind = 0; kind <= a.gated; ++kind)
          a.weights[place(hop, kind, r, c)] = alpha[r] * before(hop, kind, r, c) + kind * 0.5f;
      });
    }
  }
};

struct HopWeightsBackward : HopWeights {
  TRUSTGTN_INLINE void operator()(int64_t c) const {
    for (int64_t hop = a.hops - 1; hop >= 0; --hop) {
      const Softmax alpha(a, hop, c);
      float* const d_filters = a.d_filters + (hop * a.channels + c) * a.relations;
      float mean = 0;
      for_each_number(a.relations, [&](Index r) {
        float d_alpha = 0;
        for (int kind = 0; kind <= a.gated; ++kind) {
          float& later = a.carried[place(0, kind, r, c)];
          const float grad = a.grad[place(hop, kind, r, c)] + (hop + 1 < a.hops ? later : 0);
          d_alpha += grad * before(hop, kind, r, c);
          later = grad * alpha[r] / (1 + a.gated);
        }
        d_filters[r] = d_alpha;
        mean += alpha[r] * d_alpha;
      });
      mean = team_sum(mean);
      for_each_number(a.relations,
                      [&](Index r) { d_filters[r] = alpha[r] * (d_filters[r] - mean); });
    }
  }
};

inline void hop_weights(const HopWeightArgs& a, Queue queue) {
  launch_rows(queue, a.channels, HopWeights{a});
}

inline void hop_weights_backward(const HopWeightArgs& a, Queue queue) {
  launch_rows(queue, a.channels, HopWeightsBackward{{a}});
}

}  // namespace trustgtn::TRUSTGTN_TARGET
