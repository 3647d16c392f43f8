// The small sums that follow a pass. Each adds in a fixed order.
#pragma once

#include "cuda/spmm.cuh"

namespace trustgtn::gpu {

constexpr int kRowSumGroup = 8;  // lanes per chunk and channel: most rows are short

__global__ void __launch_bounds__(kThreads) row_sum_kernel(const RowSumArgs a) {
  await_earlier_kernels();
  const int64_t item = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kRowSumGroup;
  const int64_t C = a.channels, index = item / C, c = item % C;
  const int lane = threadIdx.x % kRowSumGroup;
  const Chunk chunk = chunk_or_none(a.side.chunks, a.side.num_chunks, index);
  float total = 0;
#pragma unroll 4
  for (int k = lane; k < chunk.length; k += kRowSumGroup)
    total += a.values[a.position[chunk.first + k] * C + c];
  total = group_sum<kRowSumGroup>(total);
  if (lane == 0 && chunk.row >= 0) destination({a.out, a.slots}, chunk, C)[c] = total;
}

// Adds each hub's slots into its row of `out`.
struct Join {
  const Hub* hubs;  // null means one hub: row 0, with `num_slots` slots
  int64_t num_hubs, num_slots, width;
  const float* slots;
  void* out;
  DType dtype;
  int columns;  // per block, whose threads share the slots of each
  int64_t end_block;
};

// All of a pass's joins, which take one launch together.
struct Joins {
  Join list[6];
  int count = 0;
};

__global__ void __launch_bounds__(kThreads) join_kernel(const __grid_constant__ Joins joins) {
  await_earlier_kernels();
  const Join* join = joins.list;
  while (blockIdx.x >= join->end_block) ++join;
  const int columns = join->columns;
  const int64_t width = join->width;
  const unsigned block = join->end_block - 1 - blockIdx.x, hubs = join->num_hubs;
  const Hub hub = join->hubs ? join->hubs[block % hubs] : Hub{0, 0, int32_t(join->num_slots)};
  const int64_t column = int64_t{block / hubs} * columns + threadIdx.x % columns;

  float total = 0;
  if (column < width) {
#pragma unroll 8
    for (int slot = hub.first_slot + threadIdx.x / columns; slot < hub.end_slot;
         slot += kThreads / columns)
      total += join->slots[slot * width + column];
  }
  shared[threadIdx.x] = total;
  __syncthreads();
  if (int(threadIdx.x) >= columns || column >= width) return;
  for (int thread = threadIdx.x + columns; thread < kThreads; thread += columns)
    total += shared[thread];

  const int64_t at = hub.row * width + column;
  if (join->dtype == DType::kFloat32) static_cast<float*>(join->out)[at] = total;
  if (join->dtype == DType::kBFloat16) static_cast<__nv_bfloat16*>(join->out)[at] = total;
  if (join->dtype == DType::kFloat16) static_cast<__half*>(join->out)[at] = total;
}

}  // namespace trustgtn::gpu
