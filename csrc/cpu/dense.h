// The kernels around the operator: what follows a hop, and the head. They exist because PyTorch's
// own ELU and dropout would take longer than the sparse products between them. ops/dense.py holds
// their definitions in plain PyTorch.
#pragma once

#include <math.h>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace trustgtn::TRUSTGTN_ISA {

// Dropout's factors for W consecutive elements. They are a hash of the seed and the element's
// index, so the backward needs no stored mask and threads need no order.
template <int W>
TRUSTGTN_INLINE Vec<W> dropout_factor(const Dropout& dropout, int64_t index) {
  Vec<W, uint32_t> h;
  for (int k = 0; k < W; ++k) h[k] = k;
  h = (h + uint32_t(index) + uint32_t(dropout.seed)) * 0x9e3779b1u;
  h = (h ^ h >> 16 ^ uint32_t((dropout.seed ^ index) >> 32)) * 0x85ebca6bu;
  h = (h ^ h >> 13) * 0xc2b2ae35u;
  const auto kept = bit_cast<Vec<W, int32_t>>(h >> 8) >= int32_t(dropout.rate * 0x1p24f);
  return kept ? Vec<W>{} + 1 / (1 - dropout.rate) : Vec<W>{};
}

// The sum of term<W>(offset) over [0, size).
template <class Term>
TRUSTGTN_INLINE float sum_over(int64_t size, Term term) {
  Vec<kLanes> wide{};
  int64_t at = 0;
  for (; at + kLanes <= size; at += kLanes) wide += term.template operator()<kLanes>(at);
  float total = sum_lanes(wide);
  for (; at < size; ++at) total += term.template operator()<1>(at)[0];
  return total;
}

template <class Body>
TRUSTGTN_INLINE void for_each_vector(int64_t size, Body body) {
  for_each_tile<1>(size, [&]<int W, int>(int64_t at) { body.template operator()<W>(at); });
}

template <class Body>
void for_each_row(int64_t rows, int threads, Body body) {
  for_each_range(rows, 512, threads, [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) body(row);
  });
}

inline void activate(const ActivateArgs& args, int threads) {
  prefer_huge_pages(args.out, args.rows * args.width * sizeof(float));
  for_each_row(args.rows, threads, [a = args](int64_t row) {
    const int64_t first = row * a.width;
    for_each_vector(a.width, [&]<int W>(int64_t d) {
      Vec<W> v = load<W>(a.x + first + d);
      if (a.grad) {
        v = load<W>(a.grad + first + d) * Exponential(v > 0 ? Vec<W>{} : v).value();
      } else {
        v = elu(v);
      }
      if (a.dropout.rate > 0) v *= dropout_factor<W>(a.dropout, first + d);
      store(a.out + first + d, v);
    });
  });
}

// LayerNorm without parameters, as (y - mean) * scale.
struct Norm {
  float mean = 0, scale = 1;

  TRUSTGTN_INLINE Norm(const float* y, int64_t width, bool normalize) {
    if (!normalize) return;
    mean = sum_over(width, [&]<int W>(int64_t d) { return load<W>(y + d); }) / width;
    const float squares = sum_over(
        width, [&]<int W>(int64_t d) { return (load<W>(y + d) - mean) * (load<W>(y + d) - mean); });
    scale = 1 / sqrtf(squares / width + 1e-5f);
  }

  template <class V>
  TRUSTGTN_INLINE V operator()(V y) const {
    return (y - mean) * scale;
  }
};

inline void mix(const MixArgs& args, int threads) {
  prefer_huge_pages(args.out, args.rows * args.width * sizeof(float));
  for_each_row(args.rows, threads, [a = args](int64_t row) {
    const float *x = a.x + row * a.width, *y = a.y + row * a.width;
    const Norm norm(y, a.width, a.normalize);
    for_each_vector(a.width, [&]<int W>(int64_t d) {
      const Vec<W> mixed = a.gamma * load<W>(x + d) + (1 - a.gamma) * norm(load<W>(y + d));
      store(a.out + row * a.width + d, elu(mixed));
    });
  });
}

inline void mix_backward(const MixArgs& args, int threads) {
  prefer_huge_pages(args.d_x, args.rows * args.width * sizeof(float));
  prefer_huge_pages(args.d_y, args.rows * args.width * sizeof(float));
  for_each_row(args.rows, threads, [a = args](int64_t row) {
    const int64_t first = row * a.width;
    const float* y = a.y + first;
    float* d_y = a.d_y + first;
    for_each_vector(a.width, [&]<int W>(int64_t d) {
      const Vec<W> out = load<W>(a.out + first + d), grad = load<W>(a.grad + first + d);
      const Vec<W> d_mixed = out > 0 ? grad : grad * (out + 1.f);
      store(a.d_x + first + d, a.gamma * d_mixed);
      store(d_y + d, (1 - a.gamma) * d_mixed);
    });
    if (!a.normalize) return;
    const Norm norm(y, a.width, true);
    const float shift = sum_over(a.width, [&]<int W>(int64_t d) { return load<W>(d_y + d); });
    const float tilt = sum_over(
        a.width, [&]<int W>(int64_t d) { return load<W>(d_y + d) * norm(load<W>(y + d)); });
    const float share = 1.f / a.width;
    for_each_vector(a.width, [&]<int W>(int64_t d) {
      store(d_y + d,
            (load<W>(d_y + d) - (shift + tilt * norm(load<W>(y + d))) * share) * norm.scale);
    });
  });
}

}  // namespace trustgtn::TRUSTGTN_ISA
