// Hints to the compiler. None changes a result or is an instruction; without them the innermost
// loops run out of registers, and spill.
#pragma once

#include <cstdint>
#include <type_traits>

#define TRUSTGTN_INLINE inline __attribute__((always_inline))
#define TRUSTGTN_APART __attribute__((noinline))

namespace trustgtn::TRUSTGTN_TARGET {

// An integer that the compiler knows to be N.
template <int64_t N>
struct Known {
  constexpr explicit Known(int64_t) {}
  constexpr operator int64_t() const { return N; }
};

template <bool Condition, int64_t N>
using KnownIf = std::conditional_t<Condition, Known<N>, int64_t>;

// Hides where a pointer came from, so that it is one register and constant offsets.
template <class T>
TRUSTGTN_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Hides where a vector came from, so that it is not loaded again for each use.
template <class V>
TRUSTGTN_INLINE V in_register(V v) {
#ifdef __x86_64__
  if constexpr (sizeof v >= 16) asm("" : "+v"(v));
#endif
  return v;
}

}  // namespace trustgtn::TRUSTGTN_TARGET
