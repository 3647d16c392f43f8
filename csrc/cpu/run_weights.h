// The weights of a run's edges in G channels, and all that follows from their gradients.
#pragma once

#include "cpu/edge_list.h"

namespace trustgtn::TRUSTGTN_TARGET {

// Where the backward adds up gradients. The tables for the relations are one part's own.
struct PartSums {
  float *weight, *gate, *phase, *vector;
  Sums row_score;
};

template <int G, bool Extended>
class RunWeights {
 public:
  const int64_t item;  // of the first channel, in a table [R, C]

  // For the run that starts at edge n, from channel c on.
  TRUSTGTN_INLINE RunWeights(const SpmmArgs& a, const EdgeList& edges, int64_t n, int64_t C,
                             int64_t c)
      : item(edges.relation[n] * C + c),
        edges(edges),
        C(C),
        gated(a.gate_weight),
        factored(Extended && a.edge_factor),
        relation_weight(load_numbers<G>(a.relation_weight + item)),
        gate_weight(gated ? load_numbers<G>(a.gate_weight + item) : Numbers<G>{}),
        d_scores(a.d_score ? a.d_score + edges.chunks->first * C + c : nullptr) {}

  // Those of edge n.
  TRUSTGTN_INLINE Numbers<G> operator[](int64_t n) const {
    return Extended && factored ? before_factor(n) * factor(n) : before_factor(n);
  }

  TRUSTGTN_INLINE void add_gradient(int64_t n, Numbers<G> d_weight) {
    if (Extended && factored) {
      add_to(edges.d_factor + n * G, d_weight * before_factor(n));
      d_weight *= factor(n);
    }
    d_relation_weight += d_weight * edges.base[n];
    if (!gated) return;
    d_gate_weight += d_weight * load_numbers<G>(edges.gate + n * G);
    const Numbers<G> d_score = d_weight * (gate_weight * load_numbers<G>(edges.slope + n * G));
    add_to(d_scores + edges.place[n] * C, d_score);
    d_row_score += d_score;
  }

  // Adds the run's share to its relation's gradients, and returns that of the row's score.
  TRUSTGTN_INLINE Numbers<G> finish(const PartSums& sums) const {
    add_to(sums.weight + item, d_relation_weight);
    if (gated) add_to(sums.gate + item, d_gate_weight);
    return d_row_score;
  }

 private:
  TRUSTGTN_INLINE Numbers<G> before_factor(int64_t n) const {
    return relation_weight * edges.base[n] + gate_weight * load_numbers<G>(edges.gate + n * G);
  }

  TRUSTGTN_INLINE Numbers<G> factor(int64_t n) const {
    return load_numbers<G>(edges.factor + n * G);
  }

  const EdgeList& edges;
  const int64_t C;
  const bool gated, factored;
  const Numbers<G> relation_weight, gate_weight;
  float* const d_scores;  // of the list's first edge
  Numbers<G> d_relation_weight{}, d_gate_weight{}, d_row_score{};
};

}  // namespace trustgtn::TRUSTGTN_TARGET
