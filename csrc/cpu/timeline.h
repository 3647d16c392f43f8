// A timeline's queries on the CPU.
#pragma once

#include "common/timeline.h"
#include "cpu/parallel.h"

namespace trustgtn::TRUSTGTN_TARGET {

inline void timeline(const TimelineArgs& a, int threads) {
  const int64_t grain = a.job == TimelineJob::kPairs ? 32 : 512;  // pairs differ much in their cost
  for_each_range(a.queries, grain, threads, [&](int64_t first, int64_t end) {
    for (int64_t query = first; query < end; ++query) answer_query(a, query);
  });
}

}  // namespace trustgtn::TRUSTGTN_TARGET
