// A thread's few consecutive numbers, with the operators that cpu/simd.h gets from the compiler.
#pragma once

#include <cuda_bf16.h>

#include <cmath>
#include <cstdint>

#define TRUSTGTN_INLINE __device__ __forceinline__

namespace trustgtn::gpu {

using BFloat16 = __nv_bfloat16;

template <int W, class T = float>
struct alignas(W * sizeof(T)) Vec {
  T lanes[W];

  Vec() = default;
  TRUSTGTN_INLINE Vec(T all) {
    for (T& lane : lanes) lane = all;
  }

  TRUSTGTN_INLINE T& operator[](int k) { return lanes[k]; }
  TRUSTGTN_INLINE const T& operator[](int k) const { return lanes[k]; }
  TRUSTGTN_INLINE void operator+=(Vec other) { *this = *this + other; }

#define TRUSTGTN_BY_LANE(op, Result)                                \
  friend TRUSTGTN_INLINE Vec<W, Result> operator op(Vec a, Vec b) { \
    Vec<W, Result> out;                                             \
    for (int k = 0; k < W; ++k) out[k] = a[k] op b[k];              \
    return out;                                                     \
  }
  TRUSTGTN_BY_LANE(+, T)
  TRUSTGTN_BY_LANE(-, T)
  TRUSTGTN_BY_LANE(*, T)
  TRUSTGTN_BY_LANE(/, T)
  TRUSTGTN_BY_LANE(^, T)
  TRUSTGTN_BY_LANE(>>, T)
  TRUSTGTN_BY_LANE(>, bool)
  TRUSTGTN_BY_LANE(==, bool)
#undef TRUSTGTN_BY_LANE
};

template <class To, int W, class From>
TRUSTGTN_INLINE Vec<W, To> convert(Vec<W, From> v) {
  Vec<W, To> out;
  for (int k = 0; k < W; ++k) out[k] = To(v[k]);
  return out;
}

template <int W, class T>
TRUSTGTN_INLINE Vec<W> load(const T* from) {
  return convert<float>(*reinterpret_cast<const Vec<W, T>*>(from));
}

template <int W, class T>
TRUSTGTN_INLINE void store(T* to, Vec<W> v) {
  *reinterpret_cast<Vec<W, T>*>(to) = convert<T>(v);
}

template <int W>
TRUSTGTN_INLINE Vec<W> where(Vec<W, bool> mask, Vec<W> yes, Vec<W> no) {
  for (int k = 0; k < W; ++k) yes[k] = mask[k] ? yes[k] : no[k];
  return yes;
}

template <int W>
TRUSTGTN_INLINE Vec<W> exponential(Vec<W> x) {
  for (float& lane : x.lanes) lane = __expf(lane);
  return x;
}

template <int W>
TRUSTGTN_INLINE Vec<W> logarithm(Vec<W> x) {
  for (float& lane : x.lanes) lane = logf(lane);
  return x;
}

template <int W>
TRUSTGTN_INLINE Vec<W> square_root(Vec<W> x) {
  for (float& lane : x.lanes) lane = lane > 0 && lane < INFINITY ? lane * rsqrtf(lane) : lane;
  return x;
}

template <int W>
TRUSTGTN_INLINE Vec<W> quotient(Vec<W> a, Vec<W> b) {
  for (int k = 0; k < W; ++k) a[k] = __fdividef(a[k], b[k]);
  return a;
}

// Near 0, where e^x - 1 would lose its digits, a series takes its place.
template <int W>
TRUSTGTN_INLINE Vec<W> elu(Vec<W> x) {
  const Vec<W> series = x + x * x * (0.5f + x * (1.f / 6 + x * (1.f / 24 + x * (1.f / 120))));
  return where(x > 0.f, x, where(x > -0.15f, series, exponential(x) - 1.f));
}

}  // namespace trustgtn::gpu
