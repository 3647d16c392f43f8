// relation_spmm on the CPU.
//
// A thread takes a block of consecutive chunks and lists its visible edges. For each channel it
// computes all their gates in SIMD, then walks the block once per register tile of features. A
// run of one relation is summed in registers and rotated once, and rows are prefetched across
// chunk boundaries, since most rows are shorter than the memory's latency.
//
// The backward is the same walk over the transposed graph. Its one extra product per edge,
// <gradient, rotated x>, is the gradient of the edge's weight, from which all the others follow.
#pragma once

#include "common/spmm.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace trustgtn::TRUSTGTN_TARGET {

constexpr int kBlock = 512;  // edges; at least the longest chunk of a plan
constexpr int kAhead = 12;   // edges between a prefetch and its use

// K vectors of W complex numbers.
template <int W, int K>
struct Tile {
  Vec<W> re[K], im[K];

  template <class T>
  static TRUSTGTN_INLINE Tile read(const T* from, int64_t half) {
    Tile t;
    for (int k = 0; k < K; ++k) {
      t.re[k] = load<W>(from + k * W);
      t.im[k] = load<W>(from + half + k * W);
    }
    return t;
  }

  template <class T>
  static TRUSTGTN_INLINE void prefetch(const T* from, int64_t half) {
    for (int k = 0; k < K * W; k += 64 / sizeof(T)) {
      __builtin_prefetch(from + k);
      __builtin_prefetch(from + half + k);
    }
  }

  template <class T>
  TRUSTGTN_INLINE void write(T* to, int64_t half) const {
    for (int k = 0; k < K; ++k) {
      store(to + k * W, re[k]);
      store(to + half + k * W, im[k]);
    }
  }

  // Rotates by the phase whose cosines and sines are at `rotation`, or back.
  template <bool Back>
  TRUSTGTN_INLINE void rotate(const float* rotation, int64_t half) {
    for (int k = 0; k < K; ++k) {
      const Vec<W> cos = load<W>(rotation + k * W), sin = load<W>(rotation + half + k * W);
      const Vec<W> real = Back ? re[k] * cos + im[k] * sin : re[k] * cos - im[k] * sin;
      im[k] = Back ? im[k] * cos - re[k] * sin : im[k] * cos + re[k] * sin;
      re[k] = real;
    }
  }
};

// One part's sums for the relations' gradients.
struct RelationSums {
  float *weight, *gate, *phase;
};

template <class T, bool Backward>
class Block {
 public:
  Block(const SpmmArgs& args, RelationSums sums) : a(args), sums(sums) {}

  void process(const Chunk* first, const Chunk* end) {
    for (chunks = first; chunks < end; chunks += num_chunks) {
      collect(end);
      for (int64_t c = 0; c < a.channels; ++c) {
        if (a.gate_weight) compute_gates(c);
        if (Backward) std::memset(d_gate, 0, size * sizeof(float));
        for_each_tile<4>(a.width / 2, [&]<int W, int K>(int64_t at) { walk<W, K>(c, at); });
        if (Backward && a.gate_weight) write_d_score(c);
      }
    }
  }

 private:
  using V = Vec<kLanes>;

  // Takes as many chunks as fit, and lists their visible edges.
  void collect(const Chunk* end) {
    const Side side = a.side;
    int count = 0, edges = 0;
    for (; chunks + count < end && count < kBlock && edges + chunks[count].length <= kBlock;
         ++count)
      chunk_end[count] = edges += chunks[count].length;
    const int64_t first = chunks->first;
    int visible = edges;
    if (side.scale) {
      int32_t before[kBlock + 1];
      before[0] = visible = 0;
      for (int e = 0; e < edges; ++e) {
        edge[visible] = e;
        before[e + 1] = visible += (bit_cast<uint32_t>(side.scale[first + e]) << 1) != 0;
      }
      for (int i = 0; i < count; ++i) chunk_end[i] = before[chunk_end[i]];
    }
    size = visible;
    num_chunks = count;

    const auto take = [&](auto* to, const auto* from) {
      if (visible == edges) return void(std::memcpy(to, from + first, edges * sizeof *to));
      for (int n = 0; n < visible; n += kLanes) {
        const auto values = gather(from + first, edge + n, 1);
        std::memcpy(to + n, &values, sizeof values);
      }
    };
    if (side.scale) std::memset(edge + visible, 0, kLanes * sizeof *edge);
    take(neighbor, side.neighbor);
    take(relation, side.relation);
    if (side.scale) take(scale, side.scale);
    if (side.weight) take(base, side.weight);
    for (int n = 0; n < visible; n += kLanes) {
      if (!side.scale) store(scale + n, V{} + 1.f);
      store(base + n, load<kLanes>(scale + n) * (side.weight ? load<kLanes>(base + n) : V{} + 1.f));
    }
    if (!a.gate_weight) return;
    for (int i = 0, n = 0; i < count; n = chunk_end[i++]) {
      const auto rows = Vec<16, int32_t>{} + chunks[i].row;  // most rows need one store
      do std::memcpy(row + n, &rows, sizeof rows);
      while ((n += 16) < chunk_end[i]);
    }
    if (Backward && visible < edges)
      std::memset(a.d_score + first * a.channels, 0, edges * a.channels * sizeof(float));
  }

  // An edge's weight is relation_weight * base + gate_weight * gate: both carry its scale.
  // Gathering, and each exponential, is a loop of its own, short enough for iterations to overlap.
  void compute_gates(int64_t c) {
    const int edges = size;
    const int64_t C = a.channels;
    const float *own = a.row_score + c, *other = a.neighbor_score + c;
    for (int n = 0; n < edges; n += kLanes)
      store(gate + n, gather(own, row + n, C) + gather(other, neighbor + n, C));
    for (int n = 0; n < edges; n += kLanes) {
      const V score = load<kLanes>(gate + n);
      const Exponential below(score > 0 ? V{} : score);
      store(gate + n, score > 0 ? -score : -below.minus_one());
      if (Backward) store(slope + n, below.value());
    }
    for (int n = 0; n < edges; n += kLanes) {
      store(gate + n, Exponential(load<kLanes>(gate + n)).value() * load<kLanes>(scale + n));
      if (Backward) store(slope + n, -load<kLanes>(gate + n) * load<kLanes>(slope + n));
    }
  }

  void write_d_score(int64_t c) {
    const int edges = size;
    const int64_t C = a.channels;
    float* const to = a.d_score + chunks->first * C + c;
    if (a.side.scale)
      for (int n = 0; n < edges; ++n) to[edge[n] * C] = d_gate[n] * slope[n];
    else
      for (int n = 0; n < edges; ++n) to[n * C] = d_gate[n] * slope[n];
  }

  // Sums one tile of one channel for every chunk of the block.
  template <int W, int K>
  void walk(int64_t c, int64_t at) {
    using Features = Tile<W, K>;
    const int64_t C = a.channels, half = a.width / 2, stride = C * a.width;
    const int64_t offset = c * a.width + at;
    const T* const gathered = static_cast<const T*>(a.gathered) + offset;
    const float* const rotations = a.rotation ? a.rotation + offset : nullptr;
    [[maybe_unused]] Vec<W> dots[Backward ? kRoom : 1];  // their lanes are summed at the end
    for (int n = 0; n < kAhead; ++n) Features::prefetch(gathered + neighbor[n] * stride, half);

    for (int i = 0, n = 0; i < num_chunks; ++i) {
      const Chunk chunk = chunks[i];
      const int end = chunk_end[i];
      const T* const own = static_cast<const T*>(a.x);
      if (i + 2 < num_chunks) {
        const int64_t soon = chunks[i + 2].row * stride + offset;
        Features::prefetch(static_cast<const T*>(a.out) + soon, half);
        if (Backward) Features::prefetch(own + soon, half);
      }
      Features total{};
      while (n < end) {
        const int64_t r = relation[n];
        const float relation_weight = a.relation_weight[r * C + c];
        const float gate_weight = a.gate_weight ? a.gate_weight[r * C + c] : 0;
        Features run{}, y;
        Vec<W> d_relation_weight{}, d_gate_weight{};
        if constexpr (Backward) {
          y = Features::read(own + chunk.row * stride + offset, half);
          if (rotations) y.template rotate<false>(rotations + r * stride, half);
        }
        do {
          Features::prefetch(gathered + neighbor[n + kAhead] * stride, half);
          const T* const from = gathered + neighbor[n] * stride;
          const Vec<W> edge_base = base[n] - Vec<W>{}, edge_gate = gate[n] - Vec<W>{};
          const Vec<W> w = relation_weight * edge_base + gate_weight * edge_gate;
          Vec<W> dot_re{}, dot_im{};
          for (int k = 0; k < K; ++k) {
            const Vec<W> re = load<W>(from + k * W), im = load<W>(from + half + k * W);
            run.re[k] += w * re;
            run.im[k] += w * im;
            if constexpr (Backward) {
              dot_re += y.re[k] * re;
              dot_im += y.im[k] * im;
            }
          }
          if constexpr (Backward) {
            const Vec<W> dot = dot_re + dot_im;
            dots[n] = dot * gate_weight;
            d_relation_weight += dot * edge_base;
            d_gate_weight += dot * edge_gate;
          }
        } while (++n < end && relation[n] == r);

        if constexpr (Backward) {
          sums.weight[r * C + c] += sum_lanes(d_relation_weight);
          if (a.gate_weight) sums.gate[r * C + c] += sum_lanes(d_gate_weight);
          if (rotations)
            for (int k = 0; k < K; ++k)
              add_to(sums.phase + (r * C + c) * half + at + k * W,
                     run.im[k] * y.re[k] - run.re[k] * y.im[k]);
        }
        if (rotations) run.template rotate<Backward>(rotations + r * stride, half);
        for (int k = 0; k < K; ++k) {
          total.re[k] += run.re[k];
          total.im[k] += run.im[k];
        }
      }
      if (chunk.slot < 0)
        total.write(static_cast<T*>(a.out) + chunk.row * stride + offset, half);
      else
        total.write(a.slots + chunk.slot * stride + offset, half);
    }
    if constexpr (Backward) {
      if (!a.gate_weight) return;
      for (int n = size; n < size + W; ++n) dots[n] = Vec<W>{};
      for (int n = 0; n < size; n += W) add_to(d_gate + n, sum_each<W>(dots + n));
    }
  }

  // Past `size` the lists hold earlier blocks' entries. They are valid indices, so a last partial
  // vector and the prefetches may use them.
  static constexpr int kRoom = kBlock + 32;

  const SpmmArgs a;
  const RelationSums sums;
  const Chunk* chunks = nullptr;
  int num_chunks = 0, size = 0;
  alignas(64) int32_t chunk_end[kBlock], edge[kRoom], row[kRoom]{}, neighbor[kRoom]{},
      relation[kRoom];
  alignas(64) float scale[kRoom]{}, base[kRoom]{}, gate[kRoom]{}, slope[kRoom], d_gate[kRoom]{};
};

}  // namespace trustgtn::TRUSTGTN_TARGET
