// Threads for the CPU kernels.
#pragma once

#include <cstdint>

#ifdef _OPENMP
#include <omp.h>
#else
// On Linux, torch runs on GCC's OpenMP runtime, but Clang's pragmas call LLVM's: a second set of
// threads, which would compete with torch's. So a Clang build calls GCC's runtime directly.
extern "C" void GOMP_parallel(void (*work)(void*), void* data, unsigned threads, unsigned flags);
extern "C" int omp_get_thread_num();
#endif

namespace trustgtn::TRUSTGTN_TARGET {

#ifndef _OPENMP
// `Team{threads} << work` runs work() on each thread, as `#pragma omp parallel` runs a block.
struct Team {
  int threads;

  template <class Work>
  void operator<<(Work work) const {
    GOMP_parallel([](void* data) { (*static_cast<Work*>(data))(); }, &work, threads, 0);
  }
};
#endif

// Runs body(part) for each part. Results never depend on which thread took which part.
//
// A thread works through a share of its own, and then helps with the others'. Threads that took
// neighboring parts would each fault in, and zero, the same huge page. With one thread no team is
// woken, so a forked worker never waits for its parent's threads.
template <class Body>
void for_each_part(int64_t parts, int threads, Body body) {
  constexpr int kMostShares = 64;
  struct alignas(64) Share {
    int64_t next, end;
  } shares[kMostShares];
  const int count = threads < kMostShares ? threads : kMostShares;
  for (int s = 0; s < count; ++s) shares[s] = {parts * s / count, parts * (s + 1) / count};
#ifdef _OPENMP
#pragma omp parallel num_threads(threads) if (threads > 1 && parts > 1)
#else
  Team{parts > 1 ? threads : 1} << [&]
#endif
  {
    for (int s = 0; s < count; ++s) {
      Share& share = shares[(omp_get_thread_num() + s) % count];
      const auto take = [&] { return __atomic_fetch_add(&share.next, 1, __ATOMIC_RELAXED); };
      if (__atomic_load_n(&share.next, __ATOMIC_RELAXED) >= share.end) continue;
      for (int64_t part = take(); part < share.end; part = take()) body(part);
    }
  };
}

// Runs body(first, end) over [0, size), in ranges of `grain`.
template <class Body>
void for_each_range(int64_t size, int64_t grain, int threads, Body body) {
  for_each_part((size + grain - 1) / grain, threads, [&](int64_t part) {
    body(part * grain, (part + 1) * grain < size ? (part + 1) * grain : size);
  });
}

}  // namespace trustgtn::TRUSTGTN_TARGET
