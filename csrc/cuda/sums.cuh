// The small sums that follow a pass. Each adds in a fixed order.
#pragma once

#include "cuda/spmm.cuh"
#include "cuda/vector.cuh"

namespace trustgtn::gpu {

// out[row, c] = the sum of values[position[e], c] over the row's edges e.
struct RowSumArgs {
  Side side;
  int64_t channels;
  const float* values;
  const int32_t* position;
  float *out, *slots;
};

constexpr int kRowSumGroup = 4;  // lanes per chunk and channel: most rows are short

__device__ inline void row_sum(const RowSumArgs& a, unsigned block) {
  const int64_t item = (int64_t{block} * kThreads + threadIdx.x) / kRowSumGroup;
  const int64_t C = a.channels, index = item / C, c = item % C;
  const int lane = threadIdx.x % kRowSumGroup;
  const Chunk chunk = chunk_or_none(a.side.chunks, a.side.num_chunks, index);
  float total = 0;
#pragma unroll 8
  for (int k = lane; k < chunk.length; k += kRowSumGroup)
    total += a.values[a.position[chunk.first + k] * C + c];
  total = group_sum<kRowSumGroup>(total);
  if (lane == 0 && chunk.row >= 0) destination({a.out, a.slots}, chunk, C)[c] = total;
}

// Adds each hub's slots into its row of `out`.
struct Join {
  const Hub* hubs;  // null means that hub n has `span` slots from n * span, up to `num_slots`
  int64_t num_hubs, span, num_slots;
  int64_t width, slot_stride, out_stride;
  const float* slots;
  void* out;
  DType dtype;
  unsigned lanes;  // side by side in a block, whose further threads share the slots
  int64_t end_block;

  TRUSTGTN_ANYWHERE int vector() const { return width % 4 ? 1 : 4; }

  template <int W>
  __device__ void add_up(unsigned block) const {
    const unsigned n = block % unsigned(num_hubs);
    const Hub hub =
        hubs ? hubs[n]
             : Hub{int32_t(n), int32_t(n * span), int32_t(least((n + 1) * span, num_slots))};
    const int64_t column = (int64_t{block / unsigned(num_hubs)} * lanes + threadIdx.x % lanes) * W;

    Vec<W> total{};
    if (column < width) {
#pragma unroll 8
      for (int slot = hub.first_slot + threadIdx.x / lanes; slot < hub.end_slot;
           slot += kThreads / lanes)
        total += load<W>(slots + slot * slot_stride + column);
    }
    for (unsigned step = lanes; step < kWarp; step *= 2)
      for (int k = 0; k < W; ++k) total[k] += __shfl_xor_sync(kAllLanes, total[k], step);
    store(shared + threadIdx.x * W, total);
    __syncthreads();
    if (threadIdx.x >= lanes || column >= width) return;
    for (int thread = threadIdx.x + kWarp; thread < kThreads; thread += kWarp)
      total += load<W>(shared + thread * W);

    const int64_t at = hub.row * out_stride + column;
    if (dtype == DType::kFloat32) store(static_cast<float*>(out) + at, total);
    if (dtype == DType::kBFloat16) store(static_cast<__nv_bfloat16*>(out) + at, total);
    if (dtype == DType::kFloat16) store(static_cast<__half*>(out) + at, total);
  }
};

// Sums that do not depend on each other, and so take one launch together.
struct Joins {
  Join list[6];
  int count = 0;
  RowSumArgs rows{};  // for the blocks after the joins'

  TRUSTGTN_ANYWHERE int64_t end_block() const { return count ? list[count - 1].end_block : 0; }
};

__global__ void __launch_bounds__(kThreads) sums_kernel(const __grid_constant__ Joins joins) {
  if (blockIdx.x >= joins.end_block()) return row_sum(joins.rows, blockIdx.x - joins.end_block());
  const Join* join = joins.list;
  while (blockIdx.x >= join->end_block) ++join;
  const unsigned block = join->end_block - 1 - blockIdx.x;
  join->vector() == 4 ? join->add_up<4>(block) : join->add_up<1>(block);
}

}  // namespace trustgtn::gpu
