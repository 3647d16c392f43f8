// Threads and memory for the CPU kernels.
#pragma once

#include <omp.h>

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23  // Linux 5.14; an older kernel refuses it, which does no harm
#endif
#endif

namespace trustgtn::TRUSTGTN_TARGET {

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
#pragma omp parallel num_threads(threads) if (threads > 1 && parts > 1)
  for (int s = 0; s < count; ++s) {
    Share& share = shares[(omp_get_thread_num() + s) % count];
    const auto take = [&] { return __atomic_fetch_add(&share.next, 1, __ATOMIC_RELAXED); };
    if (__atomic_load_n(&share.next, __ATOMIC_RELAXED) >= share.end) continue;
    for (int64_t part = take(); part < share.end; part = take()) body(part);
  }
}

// Runs body(first, end) over [0, size), in ranges of `grain`.
template <class Body>
void for_each_range(int64_t size, int64_t grain, int threads, Body body) {
  for_each_part((size + grain - 1) / grain, threads, [&](int64_t part) {
    body(part * grain, (part + 1) * grain < size ? (part + 1) * grain : size);
  });
}

// Faulting in a fresh output page by page takes longer than computing it. So its whole huge
// pages are asked for as such, and the pages before and after them are mapped many at a time.
inline void prepare_output([[maybe_unused]] void* buffer, [[maybe_unused]] int64_t bytes,
                           [[maybe_unused]] int threads) {
#ifdef __linux__
  constexpr int64_t kStretch = 256 << 10, kHugePage = 2 << 20;
  if (!buffer || bytes < kStretch) return;
  const auto at = [](int64_t address) { return reinterpret_cast<void*>(address); };
  const int64_t page = getpagesize(), start = reinterpret_cast<intptr_t>(buffer);
  const int64_t first = (start + page - 1) & -page, end = (start + bytes) & -page;
  unsigned char mapped = 0;
  if (mincore(at(end - page), page, &mapped) || mapped & 1) return;

  int64_t first_huge = (first + kHugePage - 1) & -kHugePage, end_huge = end & -kHugePage;
  if (first_huge < end_huge)
    madvise(at(first_huge), end_huge - first_huge, MADV_HUGEPAGE);
  else
    first_huge = end_huge = end;
  const auto map = [&](int64_t from, int64_t to) {
    for_each_range(to - from, kStretch, threads, [&](int64_t low, int64_t high) {
      madvise(at(from + low), high - low, MADV_POPULATE_WRITE);
    });
  };
  map(first, first_huge);
  map(end_huge, end);
#endif
}

}  // namespace trustgtn::TRUSTGTN_TARGET
