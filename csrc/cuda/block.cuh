// A block of the dense kernels on a GPU: teams of eight lanes. cpu/block.h explains each name.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <type_traits>

#include "cuda/launch.cuh"
#include "cuda/vector.cuh"
#include "cuda/warp.cuh"
#include "dense/block.h"

#define TRUSTGTN_TARGET gpu
#define TRUSTGTN_PRAGMA(text) _Pragma(#text)
#define TRUSTGTN_UNROLL(times) TRUSTGTN_PRAGMA(unroll times)

namespace trustgtn::gpu {

using Queue = cudaStream_t;
using Index = int;

constexpr int kTeamLanes = 8, kTeams = 32, kProductTeams = 64;
constexpr int kPiece = 4 * kTeamLanes;
constexpr int kBlockRows = kTeams, kBlockNumbers = kTeams * kTeamLanes;
constexpr int kSkew = 4;
constexpr bool kTransposes = true, kStages = true, kCompilesForms = true;

// One block to a multiprocessor, with all of its shared memory.
inline Capacity capacity_of(Queue, const LinearShape&) {
  return {.blocks = device_attribute(cudaDevAttrMultiProcessorCount),
          .scratch = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) / int(sizeof(float)),
          .weights = 1 << 20,
          .tile_rows = 128,
          .fewest_rows = 64};
}

template <int Teams, class Kernel>
__global__ void __launch_bounds__(Teams* kTeamLanes)
    block_kernel(const __grid_constant__ Kernel kernel) {
  kernel(blockIdx.x, shared);
}

template <int Teams = kTeams, class Kernel>
void launch(Queue stream, Grid grid, const Kernel& kernel) {
  const int64_t bytes = grid.scratch * sizeof(float);
  enqueue(block_kernel<Teams, Kernel>, {grid.blocks, Teams * kTeamLanes, bytes}, stream, kernel);
}

TRUSTGTN_INLINE int team() { return threadIdx.x / kTeamLanes; }
TRUSTGTN_INLINE int team_lane() { return threadIdx.x % kTeamLanes; }
TRUSTGTN_INLINE bool is_leader() { return team_lane() == 0; }

TRUSTGTN_INLINE void barrier() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

template <class Join>
TRUSTGTN_INLINE float team_reduce(float value, Join join) {
  const unsigned lanes = 0xffu << (threadIdx.x % kWarp - team_lane());
  for (int step = 1; step < kTeamLanes; step *= 2)
    value = join(value, __shfl_xor_sync(lanes, value, step));
  return value;
}

TRUSTGTN_INLINE float team_sum(float value) {
  return team_reduce(value, [](float a, float b) { return a + b; });
}

TRUSTGTN_INLINE float team_max(float value) {
  return team_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

template <class Body>
TRUSTGTN_INLINE void for_each_row(Index rows, Body body) {
#pragma unroll 1
  for (Index i = team(); i < rows; i += blockDim.x / kTeamLanes) body(i);
}

template <class Body>
TRUSTGTN_INLINE void for_each_number(Index size, Body body) {
#pragma unroll 1
  for (Index d = team_lane(); d < size; d += kTeamLanes) body(d);
}

template <class Body>
TRUSTGTN_INLINE void for_each_vector(Index size, Index stride, Body body) {
  if ((size | stride) % 4)
    return for_each_number(size, [&](Index d) { body.template operator()<1>(d); });
  const Index own = 4 * team_lane(), whole = size & -2 * kPiece;
#pragma unroll 1
  for (Index at = 0; at < whole; at += 2 * kPiece) {  // two at a time, so that their loads overlap
    body.template operator()<4>(at + own);
    body.template operator()<4>(at + own + kPiece);
  }
#pragma unroll 1
  for (Index at = whole; at < size; at += kPiece)
    if (at + own < size) body.template operator()<4>(at + own);
}

template <class Body>
TRUSTGTN_INLINE void for_each_vector(Index size, Body body) {
  for_each_vector(size, size, body);
}

template <class Body>
TRUSTGTN_INLINE void for_each_lane(Index size, Body body) {
  for (Index d = threadIdx.x; d < size; d += blockDim.x) body.template operator()<1>(d);
}

template <class Term>
TRUSTGTN_INLINE float sum_over(Index size, Term term) {
  float total = 0;
  for_each_vector(size, [&]<int W>(Index d) {
    const Vec<W> terms = term.template operator()<W>(d);
    for (int k = 0; k < W; ++k) total += terms[k];
  });
  return team_sum(total);
}

// Float32 goes straight to shared memory, while the thread runs on.
template <class T>
TRUSTGTN_INLINE void copy(float* to, const T* from, Index size, Index stride) {
  for_each_vector(size, stride, [&]<int W>(Index d) {
    if constexpr (std::is_same_v<T, float>)
      __pipeline_memcpy_async(to + d, from + d, W * sizeof(float));
    else
      store(to + d, load<W>(from + d));
  });
}

TRUSTGTN_INLINE void copy_number(float* to, const float* from) {
  __pipeline_memcpy_async(to, from, sizeof(float));
}

template <class T>
TRUSTGTN_INLINE void prefetch([[maybe_unused]] const T* row, [[maybe_unused]] Index size) {
#ifdef __CUDA_ARCH__
  constexpr int kLine = 128 / sizeof(T);
#pragma unroll 1
  for (Index d = team_lane() * kLine; d < size; d += kTeamLanes * kLine)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row + d));
#endif
}

constexpr int kAheadRows = 0;

TRUSTGTN_INLINE void prefetch_near(const void*, Index) {}

template <int W>
TRUSTGTN_INLINE Vec<W> load_strided(const float* from, Index) {
  static_assert(W == 1);
  return *from;
}

}  // namespace trustgtn::gpu
