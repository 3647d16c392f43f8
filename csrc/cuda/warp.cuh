// How a block's threads share chunks, channels and columns, and how they talk to each other.
#pragma once

#include "cuda/launch.cuh"

namespace trustgtn::gpu {

constexpr int kWarp = 32, kThreads = 128;
constexpr unsigned kAllLanes = 0xffffffff;

extern __shared__ __align__(16) float shared[];

// A group of lanes takes one chunk in one channel, and a team of groups takes the same chunk in
// several. At C = 2 and D = 64 a team is a warp; narrower rows put several teams in one, which
// then walk in lockstep. Channels that do not fit in a warp go to the next blocks, as slices.
struct Layout {
  unsigned channels, half;  // C and D / 2, as 32-bit numbers for cheap addresses
  unsigned vector;          // complex numbers per lane
  unsigned group;           // lanes per group
  unsigned team;            // lanes per team
  unsigned slices;          // blocks that take the same chunks
};

// For lanes that have no chunk, but must take part in their warp's shuffles.
__device__ inline Chunk chunk_or_none(const Chunk* chunks, unsigned count, unsigned index) {
  return index < count ? chunks[index] : Chunk{.row = -1, .first = 0, .length = 0, .slot = -1};
}

// One thread's place in a Layout.
template <int G>
struct Seat {
  __device__ explicit Seat(const Layout& layout)
      : lane(threadIdx.x % G),
        channel((blockIdx.x % layout.slices * layout.team + threadIdx.x % layout.team) / G),
        team(threadIdx.x / layout.team),
        teams(kThreads / layout.team),
        part(blockIdx.x / layout.slices),
        parts(gridDim.x / layout.slices) {}

  // Deals the chunks round the teams; they come longest first, so all get the same load.
  template <class Visit>
  __device__ void for_each_chunk(const Chunk* chunks, unsigned count, Visit visit) const {
    for (unsigned i = part * teams + team; __any_sync(kAllLanes, i < count); i += parts * teams)
      visit(chunk_or_none(chunks, count, i));
  }

  const int lane;  // in the group
  const unsigned channel;
  const int team, teams;  // in the block
  const int part, parts;  // of the chunks
};

// The value that one lane of this thread's group holds.
template <int G, class Value>
__device__ Value from_lane(Value value, int lane) {
  return __shfl_sync(kAllLanes, value, lane, G);
}

template <int G, int First = 1>
__device__ float group_sum(float value) {
#pragma unroll
  for (int step = First; step < G; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

// Sums N values over the group at once, and gives each lane the sum of values[lane % N]. Lanes
// trade half of their values at each step, so 4 sums over 16 lanes take 5 shuffles, not 16.
template <int G, int N>
__device__ float group_sums(float (&values)[N]) {
#pragma unroll
  for (int n = N / 2; n > 0; n /= 2) {
    const bool upper = threadIdx.x & n;
#pragma unroll
    for (int k = 0; k < N / 2; ++k) {
      if (k >= n) break;
      const float low = values[k], high = values[k + n];
      values[k] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, n);
    }
  }
  return group_sum<G, N>(values[0]);
}

}  // namespace trustgtn::gpu
