// What several dense kernels do to a row.
#pragma once

#include "dense/args.h"
#include "dense/matrix.h"

namespace trustgtn::TRUSTGTN_TARGET {

// Calls visit.operator()<T>() for float32 or bfloat16.
template <class Visit>
void with_dtype(DType dtype, Visit visit) {
  if (dtype == DType::kFloat32)
    visit.template operator()<float>();
  else
    visit.template operator()<BFloat16>();
}

// A kernel that calls body(row) for each row, a team to a row.
template <class Body>
struct EachRow {
  Body body;
  int64_t rows;

  TRUSTGTN_INLINE void operator()(int64_t block, float*) const {
    const int64_t first = block * kBlockRows;
    for_each_row(least(kBlockRows, rows - first), [&](Index i) { body(first + i); });
  }
};

template <class Body>
void launch_rows(Queue queue, int64_t rows, const Body& body) {
  launch(queue, {.blocks = ceil_div(rows, kBlockRows)}, EachRow<Body>{body, rows});
}

constexpr int64_t kSumScratch = kTeams * kPiece;

// The whole block sums term<W>(i, d) over i < count, for up to kPiece columns d, in a fixed order.
// It hands the totals to finish<W>(d, total). `stride` is as for `for_each_vector`.
template <class Term, class Finish>
TRUSTGTN_INLINE void sum_rows(Index count, Index size, Index stride, float* scratch, Term term,
                              Finish finish) {
  for_each_vector(size, stride, [&]<int W>(Index d) {
    Vec<W> total{};
    TRUSTGTN_UNROLL(8)
    for (Index i = team(); i < count; i += kTeams) total += term.template operator()<W>(i, d);
    store(scratch + team() * kPiece + d, total);
  });
  barrier();
  if (team() == 0)
    for_each_vector(size, stride, [&]<int W>(Index d) {
      Vec<W> total{};
      for (int t = 0; t < kTeams; ++t) total += load<W>(scratch + t * kPiece + d);
      finish.template operator()<W>(d, total);
    });
  barrier();
}

// ELU's slope, from its result.
template <class V>
TRUSTGTN_INLINE V elu_slope(V out) {
  return where(out > 0.f, V{} + 1.f, out + 1.f);
}

// Dropout's factors for W consecutive elements. They are a hash of the seed and the element's
// index, so the backward needs no stored mask and threads need no order.
template <int W>
TRUSTGTN_INLINE Vec<W> dropout_factor(float rate, int64_t seed, int64_t index) {
  Vec<W, uint32_t> h;
  for (int k = 0; k < W; ++k) h[k] = k;
  h = (h + (uint32_t(index) + uint32_t(seed))) * 0x9e3779b1u;
  h = (h ^ h >> 16u ^ uint32_t((seed ^ index) >> 32)) * 0x85ebca6bu;
  h = (h ^ h >> 13u) * 0xc2b2ae35u;
  return where(uint32_t(rate * 0x1p24f) > h >> 8u, Vec<W>{}, Vec<W>{} + 1 / (1 - rate));
}

// LayerNorm without parameters, as (y - mean) * scale.
struct Norm {
  float mean = 0, scale = 1;

  template <class T>
  TRUSTGTN_INLINE Norm(const T* y, Index width, bool normalize) {
    if (!normalize) return;
    // Counted from one of the numbers, the squares keep their digits without waiting for the mean.
    const float share = 1.f / width, origin = load<1>(y)[0];
    const auto shifted = [&]<int W>(Index d) { return load<W>(y + d) - origin; };
    const float offset = share * sum_over(width, shifted);
    const float squares = sum_over(width, [&]<int W>(Index d) {
      return shifted.template operator()<W>(d) * shifted.template operator()<W>(d);
    });
    mean = origin + offset;
    scale = 1 / sqrtf(squares * share - offset * offset + 1e-5f);
  }

  template <class V>
  TRUSTGTN_INLINE V operator()(V y) const {
    return (y - mean) * scale;
  }
};

// The two rows of the nodes that a pair adds up.
template <class T>
struct EndRows {
  const T *source = nullptr, *target = nullptr;

  TRUSTGTN_INLINE EndRows(const PairEnds& ends, int64_t pair, int64_t width) {
    if (!ends.nodes) return;
    source = static_cast<const T*>(ends.nodes) + ends.source[pair] * 2 * width;
    target = static_cast<const T*>(ends.nodes) + (ends.target[pair] * 2 + 1) * width;
  }

  template <int W>
  TRUSTGTN_INLINE Vec<W> sum(Index d) const {
    return load<W>(source + d) + load<W>(target + d);
  }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
