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
  TRUSTGTN_INLINE Complex operator*(float w) const { return {w * re, w * im}; }
  TRUSTGTN_INLINE Complex conjugate() const { return {re, -im}; }

  // The two terms of a dot product, or two real products.
  TRUSTGTN_INLINE Complex by_parts(Complex z) const { return {re * z.re, im * z.im}; }

  // *this + a * b, in four fused steps.
  TRUSTGTN_INLINE Complex plus_product(Complex a, Complex b) const {
    return {re + a.re * b.re - a.im * b.im, im + a.re * b.im + a.im * b.re};
  }
};

// Vectors of W complex numbers in memory, from some column of a channel on.
template <int W, class T>
struct Columns {
  T *re, *im;

  TRUSTGTN_INLINE Columns(T* first, int64_t half)
      : re(opaque(first)), im(__builtin_constant_p(half) ? re + half : opaque(first + half)) {}

  TRUSTGTN_INLINE Complex<W> operator[](int k) const {
    return {load<W>(re + k * W), load<W>(im + k * W)};
  }

  // For numbers that are used twice.
  TRUSTGTN_INLINE Complex<W> held(int k) const {
    const Complex<W> z = (*this)[k];
    return {in_register(z.re), in_register(z.im)};
  }

  TRUSTGTN_INLINE void add(int k, Complex<W> z) const {
    add_to(re + k * W, z.re);
    add_to(im + k * W, z.im);
  }

  template <int K>
  TRUSTGTN_INLINE void set(const Complex<W> (&z)[K]) const {
    for (int k = 0; k < K; ++k) store(re + k * W, z[k].re), store(im + k * W, z[k].im);
  }

  // The same past the caches. Both parts must be whole cache lines.
  template <int K>
  TRUSTGTN_INLINE void stream(const Complex<W> (&z)[K]) const {
    T parts[2][K * W];
    for (int k = 0; k < K; ++k) store(parts[0] + k * W, z[k].re), store(parts[1] + k * W, z[k].im);
    stream_lines(re, parts[0]);
    stream_lines(im, parts[1]);
  }

  TRUSTGTN_INLINE void prefetch(int vectors) const {
    for (int d = 0; d < vectors * W; d += kLine / sizeof(T)) {
      __builtin_prefetch(re + d);
      __builtin_prefetch(im + d);
    }
  }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
