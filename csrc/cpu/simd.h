// Portable SIMD on the vector extensions of GCC and Clang: one source for every instruction set.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "cpu/compiler.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

namespace trustgtn::TRUSTGTN_TARGET {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

template <class T, int W>
struct VectorOf {
  typedef T type __attribute__((vector_size(W * sizeof(T))));
};
template <int W, class T = float>
using Vec = typename VectorOf<T, W>::type;

template <class V>
constexpr int kWidth = sizeof(V) / sizeof(float);
template <class V>
using BitsOf = Vec<kWidth<V>, uint32_t>;

struct BFloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

template <class To, class From>
TRUSTGTN_INLINE To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

constexpr uint16_t kAllLanes = 0xffff;  // GCC 12 warns of its own intrinsics that take no mask

// W numbers of any element type, as float32.
template <int W, class T>
TRUSTGTN_INLINE Vec<W> load(const T* from) {
  using V = Vec<W>;
  if constexpr (std::is_same_v<T, float>) {
    V v;
    std::memcpy(&v, from, sizeof v);
    return v;
#ifdef __F16C__
  } else if constexpr (std::is_same_v<T, Float16> && W == 8) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#endif
#ifdef __AVX512F__
  } else if constexpr (std::is_same_v<T, Float16> && W == 16) {
    return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_loadu_epi16(from));
#endif
  } else {
    BitsOf<V> bits;
    for (int k = 0; k < W; ++k) bits[k] = from[k].bits;
    if constexpr (std::is_same_v<T, BFloat16>) return bit_cast<V>(bits << 16);
    // The product moves the exponent's bias from 15 to 127, for subnormal numbers too.
    const V size = bit_cast<V>((bits & 0x7fff) << 13) * 0x1p112f;
    const auto wide = bit_cast<BitsOf<V>>(size);
    return bit_cast<V>((size >= 0x1p16f ? wide | 0x7f800000 : wide) | (bits & 0x8000) << 16);
  }
}

// Rounds to nearest, ties to even.
template <class T, class V>
TRUSTGTN_INLINE void store(T* to, V v) {
  if constexpr (std::is_same_v<T, float>) {
    std::memcpy(to, &v, sizeof v);
#ifdef __F16C__
  } else if constexpr (std::is_same_v<T, Float16> && kWidth<V> == 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
#endif
#ifdef __AVX512F__
  } else if constexpr (std::is_same_v<T, Float16> && kWidth<V> == 16) {
    _mm256_storeu_epi16(to, _mm512_maskz_cvtps_ph(kAllLanes, v, _MM_FROUND_TO_NEAREST_INT));
#endif
  } else {
    using Bits = BitsOf<V>;
    const Bits bits = bit_cast<Bits>(v);
    Bits rounded;
    if constexpr (std::is_same_v<T, BFloat16>) {
      rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    } else {
      const Bits size_bits = bits & 0x7fffffff;
      const V size = bit_cast<V>(size_bits);
      const Bits normal = (size_bits - (112u << 23) + 0xfff + (size_bits >> 13 & 1)) >> 13;
      const Bits subnormal = bit_cast<Bits>(size + 0.5f) & 0x7ff;  // its last place is 2^-24
      rounded = size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : Bits{} + 0x7c00;
      rounded |= bits >> 16 & 0x8000;
    }
    const auto narrow =
        __builtin_convertvector(v == v ? rounded : Bits{} + 0x7fff, Vec<kWidth<V>, uint16_t>);
    std::memcpy(to, &narrow, sizeof narrow);
  }
}

constexpr int kLine = 64;  // bytes

// Whether N numbers fill whole cache lines, which can be written without entering the caches.
template <class T, int N>
constexpr bool kCanStream = kLanes >= 8 && N * sizeof(T) % kLine == 0;

template <class T, int N>
TRUSTGTN_INLINE void stream_lines(T* to, const T (&from)[N]) {
  using V = Vec<kLanes>;
  if constexpr (kCanStream<T, N>)
    for (int n = 0; n < N; n += sizeof(V) / sizeof(T)) {
      V v;
      std::memcpy(&v, from + n, sizeof v);
      asm volatile("vmovntps %1, %0" : "=m"(*reinterpret_cast<V*>(to + n)) : "v"(v));
    }
}

// Only after this may other threads read what was streamed.
TRUSTGTN_INLINE void finish_streams() {
  if constexpr (kLanes >= 8) asm volatile("sfence" ::: "memory");
}

template <class V>
TRUSTGTN_INLINE void add_to(float* to, V v) {
  store(to, load<kWidth<V>>(to) + v);
}

#if !__has_builtin(__builtin_shufflevector)
// GCC 11 lacks this builtin: the lanes K of two vectors, where b's are numbered after a's.
template <int... K, class V>
TRUSTGTN_INLINE Vec<sizeof...(K)> shuffle(V a, V b) {
  if constexpr (sizeof...(K) == kWidth<V>)
    return __builtin_shuffle(a, b, BitsOf<V>{K...});
  else
    return Vec<sizeof...(K)>{(K < kWidth<V> ? a : b)[K % kWidth<V>]...};
}
#define __builtin_shufflevector(a, b, ...) shuffle<__VA_ARGS__>(a, b)
#endif

// Adds a vector's halves until W lanes are left.
template <int W, class V>
TRUSTGTN_INLINE Vec<W> fold(V v) {
  if constexpr (kWidth<V> == W) {
    return v;
  } else if constexpr (kWidth<V> == 4) {  // no register is narrower
    v += __builtin_shufflevector(v, v, 2, 3, 2, 3);
    return fold<W>(__builtin_shufflevector(v, v, 0, 1));
  } else {
    return [&]<int... K>(std::integer_sequence<int, K...>) {
      return fold<W>(__builtin_shufflevector(v, v, K...) +
                     __builtin_shufflevector(v, v, (K + sizeof...(K))...));
    }(std::make_integer_sequence<int, kWidth<V> / 2>());
  }
}

template <class V>
TRUSTGTN_INLINE float sum_lanes(V v) {
  if constexpr (kWidth<V> == 1) {
    return v[0];
  } else {
    const Vec<2> pair = fold<2>(v);
    return pair[0] + pair[1];
  }
}

// For sums that a loop carries: GCC keeps a vector of one lane in memory.
template <int W>
using Numbers = std::conditional_t<W == 1, float, Vec<W>>;

template <int W>
TRUSTGTN_INLINE Numbers<W> load_numbers(const float* from) {
  Numbers<W> numbers;
  std::memcpy(&numbers, from, sizeof numbers);
  return numbers;
}

TRUSTGTN_INLINE float lane(float number, int) { return number; }
TRUSTGTN_INLINE float lane(Vec<2> numbers, int k) { return numbers[k]; }

// The sum of the lanes of each of one or two vectors.
template <int G, class V>
TRUSTGTN_INLINE Numbers<G> sum_each(const V* v) {
  if constexpr (G == 1) {
    return sum_lanes(v[0]);
  } else if constexpr (kWidth<V> < 4) {
    return Vec<2>{sum_lanes(v[0]), sum_lanes(v[1])};
  } else {
    // Interleaving within groups of four lanes is one instruction.
    return [&]<int... K>(std::integer_sequence<int, K...>) {
      constexpr auto low = [](int k) { return k / 4 * 4 + k % 4 / 2 + k % 2 * kWidth<V>; };
      return fold<2>(__builtin_shufflevector(v[0], v[1], low(K)...) +
                     __builtin_shufflevector(v[0], v[1], (low(K) + 2)...));
    }(std::make_integer_sequence<int, kWidth<V>>());
  }
}

// G numbers from table + index[k] * stride, for each of the vector's groups k.
template <int G>
TRUSTGTN_INLINE Vec<kLanes> gather(const float* table, const int32_t* index, int64_t stride) {
  using Group = std::conditional_t<G == 1, float, double>;
  const auto group = [&](int k) {
    Group numbers;
    std::memcpy(&numbers, table + index[k] * stride, sizeof numbers);
    return numbers;
  };
  return [&]<int... K>(std::integer_sequence<int, K...>) {
    return bit_cast<Vec<kLanes>>(Vec<kLanes / G, Group>{group(K)...});
  }(std::make_integer_sequence<int, kLanes / G>());
}

// G numbers, again and again.
template <int G>
TRUSTGTN_INLINE Vec<kLanes> repeat(const float* from) {
  constexpr int32_t kSame[kLanes]{};
  return gather<G>(from, kSame, 0);
}

// Each number G times.
template <int G>
TRUSTGTN_INLINE Vec<kLanes> stretch(const float* from) {
  const Vec<kLanes> v = load<kLanes>(from);
  return [&]<int... K>(std::integer_sequence<int, K...>) {
    return __builtin_shufflevector(v, v, K / G...);
  }(std::make_integer_sequence<int, kLanes>());
}

// e^x = scale * (1 + rest) for x < 88, kept apart so that e^x - 1 is accurate near 0 too.
// Both keep NaN. Below -87.7 the scale is 0, since some processors stall on subnormal numbers.
template <class V>
struct Exponential {
  V scale, rest;

  TRUSTGTN_INLINE explicit Exponential(V x) {
    // Adding it leaves the nearest integer in the low bits, with an exponent's bias.
    constexpr float kRound = 0x1.8p23f + 127;
    // Fitted to e^r - 1 for |r| < ln(2) / 2, to a relative 3e-8.
    constexpr float kC3 = 0.16666542f, kC4 = 0.041666733f, kC5 = 0.008366683f, kC6 = 0.001390943f;
    const V lowest = in_register(V{} - 88.f);
    x = lowest > x ? lowest : x;
    const V shifted = x * 1.44269504f + kRound, n = shifted - kRound;
    const V r = x - n * 0.693359375f + n * 2.12194440e-4f, square = r * r;  // ln 2 in two pieces
    rest = r + square * ((0.5f + r * kC3) + square * ((kC4 + r * kC5) + square * kC6));
    scale = bit_cast<V>(bit_cast<BitsOf<V>>(shifted) << 23);
  }
  TRUSTGTN_INLINE V value() const { return scale * rest + scale; }
  TRUSTGTN_INLINE V minus_one() const { return scale * rest + (scale - 1.f); }
};

// e^x for 0 <= x <= 1, fitted to a relative 3e-8.
template <class V>
TRUSTGTN_INLINE V exponential_up_to_1(V x) {
  const V square = x * x, high = (0.0424773544f + x * 0.00710554142f) + square * 0.00225895038f;
  return (1.f + x * 0.999998152f) + square * ((0.500038445f + x * 0.166403279f) + square * high);
}

template <class V>
TRUSTGTN_INLINE V elu(V x) {
  return x > 0 ? x : Exponential(x).minus_one();
}

// Covers [0, size) with tiles of K vectors of W lanes, widest first: body<W, K>(offset).
template <int K, int W = kLanes, class Body>
TRUSTGTN_INLINE void for_each_tile(int64_t size, Body body, int64_t at = 0) {
  for (; at + K * W <= size; at += K * W) body.template operator()<W, K>(at);
  if constexpr (K > 1)
    for_each_tile<K / 2, W>(size, body, at);
  else if constexpr (W > 1)
    for_each_tile<1, W / 2>(size, body, at);
}

}  // namespace trustgtn::TRUSTGTN_TARGET
