// Threads and memory for the CPU kernels.
#pragma once

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace trustgtn::TRUSTGTN_TARGET {

// Runs body(part) for each part. Results never depend on which thread took which part. With one
// thread no team is woken, so a forked worker never waits for its parent's threads.
template <class Body>
void for_each_part(int64_t parts, int threads, Body body) {
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (threads > 1 && parts > 1)
  for (int64_t part = 0; part < parts; ++part) body(part);
}

// Runs body(first, end) over [0, size), in ranges of `grain`.
template <class Body>
void for_each_range(int64_t size, int64_t grain, int threads, Body body) {
  for_each_part((size + grain - 1) / grain, threads, [&](int64_t part) {
    body(part * grain, (part + 1) * grain < size ? (part + 1) * grain : size);
  });
}

// Faulting in a fresh output 4 KiB at a time takes longer than computing it.
inline void prefer_huge_pages([[maybe_unused]] void* buffer, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(buffer);
  const uintptr_t first = (start + kPage - 1) & -kPage, end = (start + bytes) & -kPage;
  if (buffer && end > first + kPage)
    madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace trustgtn::TRUSTGTN_TARGET
