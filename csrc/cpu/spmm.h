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

namespace trustgtn::TRUSTGTN_ISA {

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

template <class T, bool Backward>
class Block {
 public:
  Block(const SpmmArgs& args, float* d_relation) : a(args), d_relation(d_relation) {}

  void process(const Chunk* first, const Chunk* end) {
    for (chunks = first; chunks < end; chunks += num_chunks) {
      collect(end);
      for (int64_t c = 0; c < a.channels; ++c) {
        weigh(c);
        for_each_tile<4>(a.width / 2, [&]<int W, int K>(int64_t at) { walk<W, K>(c, at); });
        if (Backward && a.gate_weight)
          for (int n = 0; n < size; ++n) a.d_score[edge[n] * a.channels + c] = d_w[n] * slope[n];
      }
    }
  }

 private:
  // Takes as many chunks as fit, and lists their visible edges.
  void collect(const Chunk* end) {
    const Side side = a.side;
    const int64_t first = chunks->first;
    int n = 0, i = 0, edges = 0;
    for (; chunks + i < end && i < kBlock && edges + chunks[i].length <= kBlock; ++i) {
      const Chunk chunk = chunks[i];
      for (int32_t e = chunk.first; e < chunk.first + chunk.length; ++e) {
        edge[n] = e;
        row[n] = chunk.row;
        n += !side.scale || side.scale[e] != 0;
      }
      chunk_end[i] = n;
      edges += chunk.length;
    }
    size = n;
    num_chunks = i;
    for (n = 0; n < size; ++n) {
      neighbor[n] = side.neighbor[edge[n]];
      relation[n] = side.relation[edge[n]];
      scale[n] = side.scale ? side.scale[edge[n]] : 1.f;
      base[n] = side.weight ? scale[n] * side.weight[edge[n]] : scale[n];
    }
    for (; n < size + kAhead; ++n) neighbor[n] = 0;  // prefetched, never read
    if (Backward && a.gate_weight && size < edges)
      std::memset(a.d_score + first * a.channels, 0, edges * a.channels * sizeof(float));
  }

  // w = relation_weight * base + gate_weight * gate, where base and gate carry the edge's scale.
  // slope is the derivative of w by the score.
  void weigh(int64_t c) {
    const int64_t C = a.channels;
    for (int n = 0; n < size; ++n) w[n] = a.relation_weight[relation[n] * C + c] * base[n];
    if (Backward) std::memset(d_w, 0, size * sizeof(float));
    if (!a.gate_weight) return;
    for (int n = 0; n < size; ++n) {
      gate[n] = a.row_score[row[n] * C + c] + a.neighbor_score[neighbor[n] * C + c];
      slope[n] = a.gate_weight[relation[n] * C + c];
    }
    for (int n = 0; n < size; n += kLanes) {
      using V = Vec<kLanes>;
      const V score = load<kLanes>(gate + n), gate_weight = load<kLanes>(slope + n);
      const Exponential below(score > 0 ? V{} : score);
      const V g =
          Exponential(score > 0 ? -score : -below.minus_one()).value() * load<kLanes>(scale + n);
      store(gate + n, g);
      add_to(w + n, gate_weight * g);
      if (Backward) store(slope + n, -gate_weight * g * below.value());
    }
  }

  // Sums one tile of one channel for every chunk of the block.
  template <int W, int K>
  void walk(int64_t c, int64_t at) {
    using Features = Tile<W, K>;
    const int64_t half = a.width / 2, stride = a.channels * a.width, offset = c * a.width + at;
    const T* const gathered = static_cast<const T*>(a.gathered) + offset;
    const float* const rotations = a.rotation ? a.rotation + offset : nullptr;
    for (int n = 0; n < kAhead; ++n) Features::prefetch(gathered + neighbor[n] * stride, half);

    for (int i = 0, n = 0; i < num_chunks; ++i) {
      const Chunk chunk = chunks[i];
      const int end = chunk_end[i];
      Features total{};
      while (n < end) {
        const int32_t r = relation[n];
        Features run{}, y;
        float d_relation_weight = 0, d_gate_weight = 0;
        if constexpr (Backward) {
          y = Features::read(static_cast<const T*>(a.x) + chunk.row * stride + offset, half);
          if (rotations) y.template rotate<false>(rotations + r * stride, half);
        }
        do {
          Features::prefetch(gathered + neighbor[n + kAhead] * stride, half);
          const T* const from = gathered + neighbor[n] * stride;
          Vec<W> dot_re{}, dot_im{};
          for (int k = 0; k < K; ++k) {
            const Vec<W> re = load<W>(from + k * W), im = load<W>(from + half + k * W);
            run.re[k] += w[n] * re;
            run.im[k] += w[n] * im;
            if constexpr (Backward) {
              dot_re += y.re[k] * re;
              dot_im += y.im[k] * im;
            }
          }
          if constexpr (Backward) {
            const float dot = sum_lanes(dot_re + dot_im);
            d_w[n] += dot;
            d_relation_weight += dot * base[n];
            d_gate_weight += dot * gate[n];
          }
        } while (++n < end && relation[n] == r);

        if constexpr (Backward) {
          float* const sums = d_relation + (r * a.channels + c) * (2 + half);
          sums[0] += d_relation_weight;
          sums[1] += d_gate_weight;
          if (rotations)
            for (int k = 0; k < K; ++k)
              add_to(sums + 2 + at + k * W, run.im[k] * y.re[k] - run.re[k] * y.im[k]);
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
  }

  static constexpr int kRoom = kBlock + 32;  // for a last partial vector, and for kAhead

  const SpmmArgs a;
  float* const d_relation;
  const Chunk* chunks = nullptr;
  int num_chunks = 0, size = 0;
  int32_t chunk_end[kBlock], edge[kRoom], row[kRoom], neighbor[kRoom], relation[kRoom];
  alignas(64) float scale[kRoom]{}, base[kRoom]{}, gate[kRoom]{}, w[kRoom]{}, slope[kRoom]{},
      d_w[kRoom]{};
};

// The first chunk of one of `parts` equally costly parts. A CPU plan keeps chunks in edge order.
inline const Chunk* part_start(const Side& side, int64_t part, int64_t parts) {
  constexpr int64_t kRowCost = 2;  // in edges
  const Chunk& last = side.chunks[side.num_chunks - 1];
  const int64_t cost = last.first + last.length + kRowCost * side.num_chunks;
  int64_t low = 0, high = side.num_chunks;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (side.chunks[middle].first + kRowCost * middle < cost * part / parts)
      low = middle + 1;
    else
      high = middle;
  }
  return side.chunks + low;
}

template <class T>
void join_hubs(const Side& side, const float* slots, int64_t width, T* out, int threads) {
  for_each_range(side.num_hubs, 64, threads, [&](int64_t first, int64_t end) {
    for (const Hub* hub = side.hubs + first; hub < side.hubs + end; ++hub)
      for_each_tile<4>(width, [&]<int W, int K>(int64_t at) {
        Vec<W> total[K]{};
        for (int64_t slot = hub->first_slot; slot < hub->end_slot; ++slot)
          for (int k = 0; k < K; ++k) total[k] += load<W>(slots + slot * width + at + k * W);
        for (int k = 0; k < K; ++k) store(out + hub->row * width + at + k * W, total[k]);
      });
  });
}

template <class T>
void spmm_as(const SpmmArgs& a, int threads) {
  const int64_t stride = a.channels * a.width, rows = a.side.chunks[a.side.num_chunks - 1].row + 1;
  const int64_t sums = a.relations * a.channels * (2 + a.width / 2);
  prefer_huge_pages(a.out, rows * stride * sizeof(T));
  for_each_part(a.parts, threads, [&](int64_t part) {
    const Chunk* first = part_start(a.side, part, a.parts);
    const Chunk* end = part_start(a.side, part + 1, a.parts);
    if (!a.x) return Block<T, false>(a, nullptr).process(first, end);
    std::memset(a.d_relation + part * sums, 0, sums * sizeof(float));
    Block<T, true>(a, a.d_relation + part * sums).process(first, end);
  });
  join_hubs(a.side, a.slots, stride, static_cast<T*>(a.out), threads);
}

inline void spmm(const SpmmArgs& a, int threads) {
  switch (a.dtype) {
    case DType::kFloat32:
      return spmm_as<float>(a, threads);
    case DType::kBFloat16:
      return spmm_as<BFloat16>(a, threads);
    case DType::kFloat16:
      return spmm_as<Float16>(a, threads);
  }
}

inline void row_sum(const RowSumArgs& a, int threads) {
  const int64_t C = a.channels, parts = 4 * threads;
  for_each_part(parts, threads, [&](int64_t part) {
    const Chunk* end = part_start(a.side, part + 1, parts);
    for (const Chunk* chunk = part_start(a.side, part, parts); chunk < end; ++chunk) {
      float* out = chunk->slot < 0 ? a.out + chunk->row * C : a.slots + chunk->slot * C;
      for (int64_t c = 0; c < C; ++c) {
        float total = 0;
        for (int32_t e = chunk->first; e < chunk->first + chunk->length; ++e)
          total += a.values[(a.position ? a.position[e] : e) * C + c];
        out[c] = total;
      }
    }
  });
  join_hubs(a.side, a.slots, C, a.out, threads);
}

}  // namespace trustgtn::TRUSTGTN_ISA
