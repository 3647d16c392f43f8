// The product of two tiles on the CPU. Each result is summed in the order of the depth, so it
// depends on its own row and column alone, to the last bit.
#pragma once

#include "cpu/block.h"
#include "dense/matrix.h"

namespace trustgtn::TRUSTGTN_TARGET {

constexpr Index kStepsPerLine = 128;  // multiplications of a vector, for each line fetched ahead

// R rows of K vectors of c, in registers.
template <int R, int K, class A>
TRUSTGTN_INLINE void multiply_tile(Matrix<> c, A a, Matrix<> b, Index depth, bool add) {
  Vec<kLanes> total[R][K];
#pragma GCC unroll 24
  for (int n = 0; n < R * K; ++n)
    total[n / K][n % K] = add ? load<kLanes>(&c(n / K, n % K * kLanes)) : Vec<kLanes>{};
#pragma GCC unroll 2
  for (Index k = 0; k < depth; ++k)
#pragma GCC unroll 24
    for (int n = 0; n < R * K; ++n)
      total[n / K][n % K] += a(n / K, k) * load<kLanes>(&b(k, n % K * kLanes));
#pragma GCC unroll 24
  for (int n = 0; n < R * K; ++n) store(&c(n / K, n % K * kLanes), total[n / K][n % K]);
}

template <class A>
TRUSTGTN_APART void dense_product(Matrix<> c, A a, Matrix<> b, ProductShape<Index> s) {
  constexpr int kRows = 6, kVectors = kLanes == 16 ? 4 : 2;  // all but a few of the registers
  constexpr Index kDepth = 128;                              // of b that stays in the first cache
  const Index vectors = ceil_div(s.columns, kLanes);
  Lookahead& ahead = *opaque(&lookahead);
  for (Index k = 0; k < s.depth; k += kDepth)
    for_each_tile<kVectors, 1>(vectors, [&]<int, int K>(Index vector) {
      const Index j = vector * kLanes;
      Index i = 0;
      const auto take = [&]<int R> {
        ahead.fetch(least(kDepth, s.depth - k) * R * K / kStepsPerLine);
        multiply_tile<R, K>({&c(i, j), c.stride}, A{&a(i, k), a.stride}, {&b(k, j), b.stride},
                            least(kDepth, s.depth - k), s.add || k > 0);
        i += R;
      };
      while (s.rows - i >= kRows && s.rows - i != 8) take.template operator()<kRows>();
      while (s.rows - i >= 4) take.template operator()<4>();
      while (i < s.rows) take.template operator()<2>();  // the last may reach into the padding
    });
}

// Lists each row's numbers that are not 0, and adds up only their rows of b.
template <class A>
TRUSTGTN_APART void sparse_product(Matrix<> c, A a, Matrix<> b, ProductShape<Index> s) {
  constexpr Index kRows = 64, kDepth = 96, kVectors = 8;
  struct Entry {
    float factor;
    uint32_t offset;  // in b, from the first row of this depth
  } entries[kRows * kDepth];
  const Entry* ends[kRows];
  const Index vectors = ceil_div(s.columns, kLanes);
  Lookahead& ahead = *opaque(&lookahead);
  for (Index top = 0; top < s.rows; top += kRows)
    for (Index first = 0; first < s.depth; first += kDepth) {
      const Index rows = least(kRows, s.rows - top), depth = least(kDepth, s.depth - first);
      Entry* end = entries;
      for (Index i = 0; i < rows; ends[i++] = end)
#pragma GCC unroll 4
        for (Index k = 0; k < depth; ++k) {
          const float factor = a(top + i, first + k);
          *end = {factor, uint32_t(k * b.stride)};
          end += bit_cast<uint32_t>(factor) << 1 != 0;
        }
      const bool add = s.add || first > 0;
      for_each_tile<kVectors, 1>(vectors, [&]<int, int K>(Index vector) {
        const float* const from = &b(first, vector * kLanes);
        const Entry* entry = entries;
        for (Index i = 0; i < rows; ++i) {
          if (add && entry == ends[i]) continue;
          float* const to = opaque(&c(top + i, vector * kLanes));
          Vec<kLanes> total[K];
          for (int k = 0; k < K; ++k)
            total[k] = add ? load<kLanes>(to + k * kLanes) : Vec<kLanes>{};
          ahead.fetch((ends[i] - entry) * K / kStepsPerLine + 1);
          for (; entry < ends[i]; ++entry) {
            const float* const row = opaque(from + entry->offset);
            for (int k = 0; k < K; ++k) total[k] += entry->factor * load<kLanes>(row + k * kLanes);
          }
          for (int k = 0; k < K; ++k) store(to + k * kLanes, total[k]);
        }
      });
    }
}

// Judges by a few rows of `a` as it is stored. Zeros are common: most kinds of chain do not occur
// for a pair, and ReLU and dropout leave them in gradients.
template <bool Transposed>
TRUSTGTN_INLINE bool repays_skipping_zeros(Matrix<Transposed> a, ProductShape<Index> s) {
  constexpr float kListing = 3.5f, kAdding = 1.5f;  // in dense products of a number and a vector
  const Index vectors = ceil_div(s.columns, kLanes);
  if (vectors < 2 * kListing) return false;
  const Index rows = Transposed ? s.depth : s.rows, columns = Transposed ? s.rows : s.depth;
  Vec<kLanes, int32_t> used{};
  for (Index i = 0; i < rows; i += 8)
    for (Index d = 0; d < columns; d += kLanes) used -= load<kLanes>(a.row(i) + d) != 0;
  const float share =
      sum_lanes(__builtin_convertvector(used, Vec<kLanes>)) / (ceil_div(rows, 8) * columns);
  return kListing + kAdding * share * vectors < vectors;
}

template <bool Exact, class A>
TRUSTGTN_INLINE void product(Matrix<> c, A a, Matrix<> b, ProductShape<Index> s) {
  if (repays_skipping_zeros(a, s))
    sparse_product(c, a, b, s);
  else
    dense_product(c, a, b, s);
}

}  // namespace trustgtn::TRUSTGTN_TARGET
