// relation_spmm on the CPU.
//
// A thread lists the edges of a block of consecutive chunks, and walks the list once per register
// tile of two channels. A run of one relation is summed in registers and rotated once. Both
// channels take a run in turn, since its length is then mispredicted only once.
//
// The backward is the same walk over the transposed graph. Its one extra product per edge,
// <gradient, rotated x>, is the gradient of the edge's weight, from which all the others follow.
#pragma once

#include "cpu/complex.h"
#include "cpu/edge_list.h"

namespace trustgtn::TRUSTGTN_TARGET {

// An output of this size outgrows the caches, so it is written past them. That spares reading its
// lines first, and leaves the caches to the gathered rows.
constexpr uint64_t kStreamedBytes = 32 << 20;

// Where the backward adds up gradients. The tables for the relations are one part's own.
struct PartSums {
  float *weight, *gate, *phase;
  Sums row_score;
};

// One walk over a list: K vectors of W complex numbers from column `at`, in G channels from c on.
// Where that is the Whole row, the sizes are constants, which saves most of the address arithmetic.
template <class T, bool Backward, int G, int W, int K, bool Whole>
class Walk {
 public:
  Walk(const SpmmArgs& a, const PartSums& sums, const EdgeList& edges, int64_t c, int64_t at)
      : a(a),
        sums(sums),
        edges(edges),
        c(c),
        at(at),
        C(a.channels),
        half(a.width / 2),
        stride(a.channels * a.width),
        streams(kCanStream<T, K * W> && a.side.num_chunks * stride * sizeof(T) >= kStreamedBytes &&
                (reinterpret_cast<uintptr_t>(a.out) | half * sizeof(T)) % kLine == 0) {}

  TRUSTGTN_APART void sum_chunks() {
    for (int n = 0; n < kAhead; ++n)
      for (int g = 0; g < G; ++g) tile<const T>(a.gathered, edges.neighbor[n], g).prefetch(K);

    for (int64_t i = 0, n = 0; i < edges.num_chunks; ++i) {
      const Chunk chunk = edges.chunks[i];
      for (int g = 0; g < G; ++g) {
        if (!streams) tile<T>(a.out, chunk.row + 1, g).prefetch(K);
        if (Backward) tile<const T>(a.x, chunk.row + 1, g).prefetch(K);
        const Vec<W> zero = in_register(Vec<W>{});
        for (int k = 0; k < K; ++k) totals[g][k] = {zero, zero};
      }
      Numbers<G> d_row_score{};
      while (n < edges.chunk_end[i]) {
        const int64_t first = n;
        if (Backward && a.rotation && edges.ends_run[n]) {
          for (int g = 0; g < G; ++g) add_lone_edge(chunk.row, first, g);
          ++n;
        } else {
#pragma GCC unroll 2
          for (int g = 0; g < G; ++g) n = add_run(chunk.row, first, g);
        }
        if (Backward) d_row_score += add_weight_gradients(first, n);
      }
      for (int g = 0; g < G; ++g)
        if (chunk.slot >= 0)
          tile<float>(a.slots, chunk.slot, g).set(totals[g]);
        else if (streams)
          tile<T>(a.out, chunk.row, g).stream(totals[g]);
        else
          tile<T>(a.out, chunk.row, g).set(totals[g]);
      if (Backward && a.gate_weight) {
        float* const to = destination(sums.row_score, chunk, C) + c;
        store(to, at ? load_numbers<G>(to) + d_row_score : d_row_score);
      }
    }
  }

 private:
  using Tile = Complex<W>[K];

  template <class Number, class Table>
  TRUSTGTN_INLINE Columns<W, Number> tile(Table* table, int64_t row, int g) const {
    return {static_cast<Number*>(table) + row * stride + (c + g) * 2 * half + at, half};
  }

  // A relation's weights in one channel, which give those of its edges.
  struct Weights {
    float relation, gate;

    TRUSTGTN_INLINE float operator()(const EdgeList& list, int64_t n, int g) const {
      return relation * list.base[n] + gate * list.gate[n * G + g];
    }
  };

  TRUSTGTN_INLINE Weights weights_of(int64_t item) const {
    return {a.relation_weight[item], a.gate_weight ? a.gate_weight[item] : 0};
  }

  // Adds the run that starts at edge n to a channel's total, and returns its end.
  TRUSTGTN_INLINE int64_t add_run(int64_t row, int64_t n, int g) {
    const int64_t r = edges.relation[n], item = r * C + c + g;
    if constexpr (Backward) {
      const auto x = tile<const T>(a.x, row, g);
      if (a.rotation) {
        const auto rotation = tile<const float>(a.rotation, r, g);
        for (int k = 0; k < K; ++k) rotated_x[k] = x.held(k) * rotation.held(k);
      } else {
        for (int k = 0; k < K; ++k) rotated_x[k] = x[k];
      }
    }

    Tile run{};
    n = sum_run(run, n, g, weights_of(item));

    Tile& total = totals[g];
    if (!a.rotation) {
      for (int k = 0; k < K; ++k) total[k] = total[k] + run[k];
      return n;
    }
    const auto rotation = tile<const float>(a.rotation, r, g);
    for (int k = 0; k < K; ++k) {
      const Complex<W> turn = rotation.held(k);
      total[k] = total[k].plus_product(run[k], Backward ? turn.conjugate() : turn);
    }
    if constexpr (Backward) {
      float* const d_phase = opaque(sums.phase + item * half + at);
      for (int k = 0; k < K; ++k) add_angle(d_phase + k * W, run[k], rotated_x[k]);
    }
    return n;
  }

  // Half of a trust graph's runs have one edge. Its gradient is rotated back first, so that x need
  // not be rotated too.
  TRUSTGTN_INLINE void add_lone_edge(int64_t row, int64_t n, int g) {
    const int64_t r = edges.relation[n], item = r * C + c + g;
    tile<const T>(a.gathered, edges.neighbor[n + kAhead], g).prefetch(K);
    const auto from = tile<const T>(a.gathered, edges.neighbor[n], g);
    const auto x = tile<const T>(a.x, row, g);
    const auto rotation = tile<const float>(a.rotation, r, g);
    const float w = weights_of(item)(edges, n, g);
    float* const d_phase = opaque(sums.phase + item * half + at);
    Complex<W> dot{};
    for (int k = 0; k < K; ++k) {
      const Complex<W> z = from.held(k) * rotation.held(k).conjugate(), own = x.held(k);
      totals[g][k] = totals[g][k] + z * w;
      dot = dot + z.by_parts(own);
      add_angle(d_phase + k * W, z * w, own);
    }
    d_weights[0][g] = dot.re + dot.im;
  }

  // Adds the gradient of z's angle, given that of z.
  static TRUSTGTN_INLINE void add_angle(float* to, Complex<W> grad, Complex<W> z) {
    store(to, load<W>(to) + grad.im * z.re - grad.re * z.im);
  }

  // The innermost loop. The sums take half of AVX2's registers, so rotated_x stays in memory.
  TRUSTGTN_INLINE int64_t sum_run(Tile& run, int64_t n, int g, Weights weight) {
    const T* const gathered = tile<const T>(a.gathered, 0, g).re;
    const auto neighbor = [gathered, &list = edges, stride = stride, half = half](int64_t e) {
      return Columns<W, const T>(gathered + list.neighbor[e] * stride, half);
    };
    const EdgeList& list = edges;
    Vec<W>* d_weight = opaque(&d_weights[0][g]);
    do {
      if (Backward) forget_memory();
      neighbor(n + kAhead).prefetch(K);
      const auto from = neighbor(n);
      const float w = weight(list, n, g);
      Complex<W> dot;
      for (int k = 0; k < K; ++k) {
        const Complex<W> z = Backward ? from.held(k) : from[k];
        if (Backward) dot = k ? dot + z.by_parts(rotated_x[k]) : z.by_parts(rotated_x[k]);
        run[k] = run[k] + z * w;
      }
      if constexpr (Backward) *d_weight = dot.re + dot.im, d_weight += G;
    } while (!list.ends_run[n++]);
    if (Backward) forget_memory();
    return n;
  }

  // Passes on the gradients of a run's weights. Returns their sum for the row's own score.
  TRUSTGTN_INLINE Numbers<G> add_weight_gradients(int64_t n, int64_t end) {
    const EdgeList& list = edges;
    const int64_t item = list.relation[n] * C + c;
    const bool gated = a.gate_weight;
    const Numbers<G> gate_weight = gated ? load_numbers<G>(a.gate_weight + item) : Numbers<G>{};
    float* const d_scores = gated ? a.d_score + list.chunks->first * C + c : nullptr;
    Numbers<G> d_relation_weight{}, d_gate_weight{}, d_row_score{};
    const auto* lanes = d_weights;
    do {
      const Numbers<G> d_weight = sum_each<G>(*lanes++);
      d_relation_weight += d_weight * list.base[n];
      if (!gated) continue;
      d_gate_weight += d_weight * load_numbers<G>(list.gate + n * G);
      const Numbers<G> d_score = d_weight * (gate_weight * load_numbers<G>(list.slope + n * G));
      add_to(d_scores + list.place[n] * C, d_score);
      d_row_score += d_score;
    } while (++n < end);
    add_to(sums.weight + item, d_relation_weight);
    if (gated) add_to(sums.gate + item, d_gate_weight);
    return d_row_score;
  }

  const SpmmArgs a;
  const PartSums sums;
  const EdgeList& edges;
  const KnownIf<Whole, 0> c, at;
  const KnownIf<Whole, G> C;
  const KnownIf<Whole, K * W> half;
  const KnownIf<Whole, G * 2 * K * W> stride;
  const bool streams;
  Tile totals[G], rotated_x;
  Vec<W> d_weights[Backward ? kBlock : 1][G];  // of a run's edges; their lanes are not yet summed
};

template <class T, bool Backward>
void walk_chunks(const SpmmArgs& a, const PartSums& sums, const Chunk* first, const Chunk* end) {
  for (EdgeList edges; first < end; first += edges.num_chunks) {
    edges.collect(a.side, first, end);
    // In one sweep, which also takes these lines from the caches of the threads that last read
    // them.
    if (Backward && a.gate_weight)
      std::memset(a.d_score + first->first * a.channels, 0,
                  edges.span * a.channels * sizeof(float));
    for_each_tile<kGroup, 1>(a.channels, [&]<int, int G>(int64_t c) {
      if (a.gate_weight) edges.compute_gates<G, Backward>(a, c, sizeof(T));
      for_each_tile<4>(a.width / 2, [&]<int W, int K>(int64_t at) {
        if (W == kLanes && a.channels == G && a.width == 2 * K * W)
          Walk<T, Backward, G, W, K, W == kLanes>(a, sums, edges, c, at).sum_chunks();
        else
          Walk<T, Backward, G, W, K, false>(a, sums, edges, c, at).sum_chunks();
      });
    });
  }
  finish_streams();
}

}  // namespace trustgtn::TRUSTGTN_TARGET
