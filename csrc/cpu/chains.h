// Pair features on the CPU. Once a list has been searched enough to pay for it, a thread writes it
// into a table by neighbour, and the further pairs that share the list need no search.
#pragma once

#include "common/chains.h"
#include "cpu/parallel.h"

namespace trustgtn::TRUSTGTN_TARGET {

inline void chains(const ChainArgs& a, int threads) {
  constexpr int kSearchCost = 8;  // in entries written to a table
  for_each_range(a.pairs, 512, threads, [&](int64_t first, int64_t end) {
    uint32_t* const places = a.tables ? a.tables + omp_get_thread_num() * a.nodes : nullptr;
    int64_t current = -1, searched = 0;
    bool tabled = false;
    for (int64_t n = first; n < end; ++n) {
      const int64_t pair = a.order[n], u = a.source[pair], v = a.target[pair];
      const int64_t longer = list_size(a, u) <= list_size(a, v) ? v : u;
      if (longer != current) current = longer, searched = 0, tabled = false;
      searched += list_size(a, u + v - longer);
      if (places && !tabled && kSearchCost * searched >= list_size(a, longer)) {
        for (int64_t at = a.offsets[longer + 1] - 1; at >= a.offsets[longer]; --at)
          places[a.neighbor[at]] = at;
        tabled = true;
      }
      describe_pair(a, pair, tabled ? places : nullptr);
    }
  });
}

}  // namespace trustgtn::TRUSTGTN_TARGET
