// The product of two tiles in shared memory, on the tensor cores.
//
// They read 11 bits of each factor. An exact product therefore splits each into those bits and the
// rest, and adds three products, which is about as accurate as float32 and still faster.
#pragma once

#include "cuda/block.cuh"
#include "dense/matrix.h"

namespace trustgtn::gpu {

constexpr int kProductWarps = kProductTeams * kTeamLanes / kWarp;

// A warp's tile of 16 rows and 8 N columns. In each 8 columns, a lane holds two neighbours in its
// row and two in the row 8 below.
template <int N>
struct WarpTile {
  const Index row, column;  // the lane's first
  Vec<2> sums[N][2] = {};

#if __CUDA_ARCH__ >= 800
  template <int Size>
  struct Factors {
    float high[Size], low[Size];

    TRUSTGTN_INLINE void set(int k, float value) {
      high[k] = value;
      low[k] = value - __uint_as_float(__float_as_uint(value) & 0xffffe000);
    }
  };

  static TRUSTGTN_INLINE void mma(Vec<2> (&c)[2], const float (&a)[4], const float (&b)[2]) {
    const auto bits = [](float value) { return __float_as_uint(value); };
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0][0]), "+f"(c[0][1]), "+f"(c[1][0]), "+f"(c[1][1])
        : "r"(bits(a[0])), "r"(bits(a[1])), "r"(bits(a[2])), "r"(bits(a[3])), "r"(bits(b[0])),
          "r"(bits(b[1])));
  }

  template <bool Exact, bool Transposed, class B>
  TRUSTGTN_INLINE void multiply(Matrix<Transposed> a, B b, Index depth) {
    // Which two of 8 depths a lane reads is free, and chosen so that no banks conflict.
    constexpr int kSecond = Transposed ? 1 : 4;
    const int quad = threadIdx.x % 4, first = Transposed ? 2 * quad : quad;
    const Index b_column = column - 2 * quad + threadIdx.x % kWarp / 4;
    Vec<2> rests[N][2] = {};
#pragma unroll 2
    for (Index step = 0; step < depth; step += 8) {
      const Index k = step + first;
      Factors<4> left;
      for (int n = 0; n < 4; ++n) left.set(n, a(row + n % 2 * 8, k + n / 2 * kSecond));
#pragma unroll
      for (int j = 0; j < N; ++j) {
        Factors<2> right;
        for (int n = 0; n < 2; ++n) right.set(n, b(k + n * kSecond, b_column + 8 * j));
        if (Exact) mma(rests[j], left.low, right.high);
        mma(sums[j], left.high, right.high);
        if (Exact) mma(rests[j], left.high, right.low);
      }
    }
    if (Exact)
      for (int n = 0; n < 2 * N; ++n) sums[n / 2][n % 2] += rests[n / 2][n % 2];
  }
#else
  template <bool Exact, class A, class B>
  TRUSTGTN_INLINE void multiply(A a, B b, Index depth) {
    for (Index k = 0; k < padded(depth); ++k)
      for (int n = 0; n < 4 * N; ++n)
        sums[n / 4][n / 2 % 2][n % 2] +=
            a(row + n / 2 % 2 * 8, k) * b(k, column + n / 4 * 8 + n % 2);
  }
#endif
};

template <bool Exact, int N, class A, class B>
TRUSTGTN_INLINE void product_by(Matrix<> c, A a, B b, ProductShape<Index> s) {
  const unsigned across = padded(s.columns) / (8 * N), tiles = padded(s.rows) / 16 * across;
  const int lane = threadIdx.x % kWarp;
  const unsigned warp = threadIdx.x / kWarp;
  for (unsigned t = s.second ? kProductWarps - 1 - warp : warp; t < tiles; t += kProductWarps) {
    WarpTile<N> tile{Index(t / across * 16 + lane / 4), Index(t % across * 8 * N + lane % 4 * 2)};
    const auto place = [&](int n) { return &c(tile.row + n % 2 * 8, tile.column + n / 2 * 8); };
    // Added afterwards: the tensor cores round towards zero, which a long sum would show.
    Vec<2> before[2 * N];
    for (int n = 0; n < 2 * N; ++n) before[n] = s.add ? load<2>(place(n)) : Vec<2>{};
    tile.template multiply<Exact>(a, b, s.depth);
    for (int n = 0; n < 2 * N; ++n) store(place(n), before[n] + tile.sums[n / 2][n % 2]);
  }
}

template <bool Exact, class A, class B>
TRUSTGTN_INLINE void product(Matrix<> c, A a, B b, ProductShape<Index> s) {
  // Wide tiles read less, but must leave few warps idle.
  const Index columns = padded(s.columns), wide_tiles = padded(s.rows) / 16 * (columns / 32);
  const auto rounds = [](Index tiles) { return (tiles + kProductWarps - 1) / kProductWarps; };
  if (columns % 32 == 0 && 5 * rounds(wide_tiles) <= 3 * rounds(2 * wide_tiles))
    product_by<Exact, 4>(c, a, b, s);
  else
    product_by<Exact, 2>(c, a, b, s);
}

}  // namespace trustgtn::gpu
