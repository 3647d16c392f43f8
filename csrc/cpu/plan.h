// The plan that ops/plan.py defines, by counting sorts.
//
// A side's edges are dealt into buckets of consecutive rows, each small enough for a core's cache.
// A thread then sorts a bucket by relation and by row. Every step keeps ties in their order, so the
// plan does not depend on the number of threads. Edges that come in order of row need no dealing,
// and those that also come in order of relation need no sorting.
#pragma once

#include <cstring>
#include <initializer_list>

#include "cpu/parallel.h"
#include "cpu/plan_args.h"

namespace trustgtn::TRUSTGTN_TARGET {

template <class Index>
class SideSorter {
 public:
  // `spare` holds a number per edge.
  SideSorter(const PlanArgs& a, const PlanSide& side, int32_t* spare, int threads)
      : a(a),
        side(side),
        rows(static_cast<const Index*>(side.given_row)),
        neighbors(static_cast<const Index*>(side.given_neighbor)),
        relations(static_cast<const Index*>(a.edge_type)),
        spare(spare),
        threads(least(threads, a.edges / kBucketEdges + 1)) {
    const int64_t wanted = least(kMostBuckets, a.edges / kBucketEdges + 1);
    while ((side.rows - 1) >> shift >= wanted) ++shift;
    buckets = ((side.rows - 1) >> shift) + 1;
  }

  // Fills the side's lists and a.row_end. Returns false if a row or relation is out of range.
  bool sort() {
    const Survey found = survey();
    if (found.invalid) return false;
    if (found.rows_descend) {
      deal();
      sort_buckets([dealt = a.dealt](int64_t n) { return dealt[n]; });
    } else if (found.relations_descend) {
      for (int64_t b = 0; b <= buckets; ++b) bucket_start[b] = first_edge_from_row(b << shift);
      sort_buckets([this](int64_t n) { return given(n); });
    } else {
      copy();
    }
    return true;
  }

 private:
  static constexpr int64_t kBucketEdges = 8192, kMostBuckets = 512;
  static constexpr int kMostDealers = 32, kDigitBits = 10;

  struct Survey {
    int invalid = 0, rows_descend = 0, relations_descend = 0;  // anywhere; the last within a row
  };

  PlanEdge given(int64_t e) const {
    return {int32_t(rows[e]), int32_t(neighbors[e]), int32_t(relations[e]), int32_t(e)};
  }

  Survey survey() const {
    Survey all;
    for_each_range(a.edges, kBucketEdges, threads, [&](int64_t first, int64_t end) {
      const auto outside = [&](int64_t e) {
        return (uint64_t(rows[e]) >= uint64_t(side.rows)) |
               (uint64_t(relations[e]) >= uint64_t(a.relations));
      };
      Survey own{.invalid = outside(first)};
      for (int64_t e = first ? first : 1; e < end; ++e) {
        own.invalid |= outside(e);
        own.rows_descend |= rows[e] < rows[e - 1];
        own.relations_descend |= (rows[e] == rows[e - 1]) & (relations[e] < relations[e - 1]);
      }
      __atomic_fetch_or(&all.invalid, own.invalid, __ATOMIC_RELAXED);
      __atomic_fetch_or(&all.rows_descend, own.rows_descend, __ATOMIC_RELAXED);
      __atomic_fetch_or(&all.relations_descend, own.relations_descend, __ATOMIC_RELAXED);
    });
    return all;
  }

  // For edges in order of row.
  int64_t first_edge_from_row(int64_t row) const {
    int64_t low = 0, high = a.edges;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (rows[middle] < row)
        low = middle + 1;
      else
        high = middle;
    }
    return low;
  }

  // For edges in order of row and relation.
  void copy() const {
    std::memset(a.row_end, 0, side.rows * sizeof(int32_t));
    for (int64_t e = 0; e < a.edges; ++e) a.row_end[rows[e]] = e + 1;
    for (int64_t row = 1, end = a.row_end[0]; row < side.rows; ++row)
      a.row_end[row] = end = a.row_end[row] ? a.row_end[row] : end;
    for_each_range(a.edges, kBucketEdges, threads, [&](int64_t first, int64_t end) {
      for (int64_t e = first; e < end; ++e) put(e, given(e));
    });
  }

  // Each dealer takes a stretch of the edges, and has places of its own in every bucket.
  void deal() {
    int32_t next[kMostDealers][kMostBuckets];
    const int64_t dealers = least(threads, kMostDealers);
    const auto for_each_edge = [&](auto visit) {
      for_each_part(dealers, threads, [&, shift = shift](int64_t dealer) {
        const int64_t end = a.edges * (dealer + 1) / dealers;
        for (int64_t e = a.edges * dealer / dealers; e < end; ++e)
          visit(next[dealer][rows[e] >> shift], e);
      });
    };
    std::memset(next, 0, dealers * sizeof next[0]);
    for_each_edge([](int32_t& count, int64_t) { ++count; });
    int32_t total = 0;
    for (int64_t b = 0; b < buckets; ++b) {
      bucket_start[b] = total;
      for (int64_t dealer = 0; dealer < dealers; ++dealer) to_place(next[dealer][b], total);
    }
    bucket_start[buckets] = total;
    for_each_edge([&](int32_t& place, int64_t e) { a.dealt[place++] = given(e); });
  }

  template <class Read>
  void sort_buckets(Read edge) const {
    for_each_part(buckets, threads, [&](int64_t b) {
      const int32_t first = bucket_start[b], end = bucket_start[b + 1];
      const int64_t first_row = b << shift, end_row = least((b + 1) << shift, side.rows);
      order_by_relation(edge, first, end);

      int32_t* const next = a.row_end;  // each row's next place, and so its end at last
      for (int64_t row = first_row; row < end_row; ++row) next[row] = 0;
      for (int32_t n = first; n < end; ++n) ++next[edge(n).row];
      int32_t total = first;
      for (int64_t row = first_row; row < end_row; ++row) to_place(next[row], total);
      for (int32_t n = first; n < end; ++n) {
        const PlanEdge taken = edge(spare[n]);
        put(next[taken.row]++, taken);
      }
    });
  }

  // Lists the edges [first, end) in `spare`, sorted by relation, the lowest digit first.
  template <class Read>
  void order_by_relation(Read edge, int32_t first, int32_t end) const {
    constexpr int32_t kDigits = 1 << kDigitBits;
    for (int low = 0; low == 0 || (a.relations - 1) >> low; low += kDigitBits) {
      const auto digit = [&](int32_t n) { return edge(n).relation >> low & (kDigits - 1); };
      int32_t* const earlier = side.order;  // which is not written until the sort by row
      if (low) std::memcpy(earlier + first, spare + first, (end - first) * sizeof(int32_t));
      int32_t next[kDigits]{}, total = first;
      for (int32_t n = first; n < end; ++n) ++next[digit(n)];
      for (int32_t& count : next) to_place(count, total);
      for (int32_t n = first; n < end; ++n) {
        const int32_t taken = low ? earlier[n] : n;
        spare[next[digit(taken)]++] = taken;
      }
    }
  }

  // Turns a group's count into its first place, given the total of the groups before it.
  static void to_place(int32_t& count, int32_t& total) {
    total += count;
    count = total - count;
  }

  void put(int64_t place, PlanEdge edge) const {
    side.neighbor[place] = edge.neighbor;
    side.relation[place] = edge.relation;
    side.order[place] = edge.order;
  }

  const PlanArgs a;
  const PlanSide side;
  const Index *const rows, *const neighbors, *const relations;
  int32_t* const spare;
  const int threads;
  int shift = 0;  // from a row to its bucket
  int64_t buckets;
  int32_t bucket_start[kMostBuckets + 1];
};

// Cuts the rows that end at a.row_end into chunks.
inline void cut_rows(const PlanArgs& a, const PlanSide& side) {
  Chunk* chunk = side.chunks;
  Hub* hub = side.hubs;
  const int32_t limit = a.limit;
  for (int32_t row = 0, first = 0, slot = 0; row < side.rows; ++row) {
    const int32_t end = a.row_end[row], first_slot = slot;
    if (end - first <= limit) {
      *chunk++ = {row, first, end - first, -1};
    } else {
      for (; first < end; first += limit)
        *chunk++ = {row, first, int32_t(least(limit, end - first)), slot++};
      *hub++ = {row, first_slot, slot};
    }
    first = end;
  }
  side.counts[0] = chunk - side.chunks;
  side.counts[1] = hub - side.hubs;
}

// Returns false, and leaves the plan unfinished, if an index is out of range.
inline bool build_plan(const PlanArgs& a, int threads) {
  for (const PlanSide* side : {&a.by_target, &a.by_source}) {
    const bool valid = a.wide ? SideSorter<int64_t>(a, *side, a.position, threads).sort()
                              : SideSorter<int32_t>(a, *side, a.position, threads).sort();
    if (!valid) return false;
    cut_rows(a, *side);
  }
  constexpr int64_t kGrain = 1 << 15;
  int32_t* const place = reinterpret_cast<int32_t*>(a.dealt);  // of each edge in by_source
  // Threads that scatter into a list that fits their caches only take its lines from each other.
  for_each_range(a.edges, 32 * kGrain, threads, [&](int64_t first, int64_t end) {
    for (int64_t n = first; n < end; ++n) place[a.by_source.order[n]] = n;
  });
  for_each_range(a.edges, kGrain, threads, [&](int64_t first, int64_t end) {
    for (int64_t n = first; n < end; ++n) a.position[n] = place[a.by_target.order[n]];
  });
  return true;
}

}  // namespace trustgtn::TRUSTGTN_TARGET
