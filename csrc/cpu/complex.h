// Features as complex numbers: the first half of a channel is real, and the second imaginary.
#pragma once

#include "cpu/simd.h"

namespace trustgtn::TRUSTGTN_TARGET {

template <int W>
struct Complex {
  Vec<W> re, im;

  TRUSTGTN_INLINE Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
  TRUSTGTN_INLINE Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  TRUSTGTN_INLINE Complex conjugate() const { return {re, -im}; }

  // *this + a * b, in four fused steps.
  TRUSTGTN_INLINE Complex plus_product(Complex a, Complex b) const {
    return {re + a.re * b.re - a.im * b.im, im + a.re * b.im + a.im * b.re};
  }
};

// Vectors of W complex numbers in memory, from some column of a channel on.
template <int W, class T>
struct Columns {
  T *re, *im;

  TRUSTGTN_INLINE Columns(T* first, int64_t half) : re(opaque(first)), im(opaque(first + half)) {}

  TRUSTGTN_INLINE Complex<W> operator[](int k) const {
    return {load<W>(re + k * W), load<W>(im + k * W)};
  }

  TRUSTGTN_INLINE void set(int k, Complex<W> z) const {
    store(re + k * W, z.re);
    store(im + k * W, z.im);
  }

  TRUSTGTN_INLINE void prefetch(int vectors) const {
    for (int d = 0; d < vectors * W; d += 64 / sizeof(T)) {
      __builtin_prefetch(re + d);
      __builtin_prefetch(im + d);
    }
  }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
