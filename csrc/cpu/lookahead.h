// Memory that a thread will soon need. A product leaves the memory idle, so between its steps it
// fetches a little of this; otherwise a Linear would wait for its rows and multiply them in turn.
#pragma once

#include <cstdint>

#include "cpu/compiler.h"

namespace trustgtn::TRUSTGTN_TARGET {

class Lookahead {
 public:
  // Stretches are fetched in the order of their adding. Any beyond the capacity are left out.
  void add(const void* start, int64_t bytes) {
    const char* const from = static_cast<const char*>(start);
    if (bytes > 0 && count < kCapacity) stretches[count++] = {from, from + bytes};
  }

  void clear() { first = count = 0; }

  TRUSTGTN_INLINE void fetch(int64_t lines) {
    if (first == count) return;
    Stretch& stretch = stretches[first];
    const char* at = stretch.next;
    for (int64_t n = 0; n < lines; ++n, at += 64) __builtin_prefetch(at, 0, 2);
    stretch.next = at;
    first += at >= stretch.end;
  }

 private:
  static constexpr int kCapacity = 4;
  struct Stretch {
    const char *next, *end;
  } stretches[kCapacity];
  int first, count;
};

inline thread_local Lookahead lookahead;

}  // namespace trustgtn::TRUSTGTN_TARGET
