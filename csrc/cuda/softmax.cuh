// edge_softmax on a GPU: a thread takes one chunk, or one hub, in one channel. The plan puts chunks
// of similar length side by side, so a warp's threads finish together.
#pragma once

#include "cuda/block.cuh"
// After the block, whose vectors it uses.
#include "common/softmax.h"

namespace trustgtn::gpu {

__global__ void __launch_bounds__(kThreads)
    softmax_kernel(const __grid_constant__ SoftmaxArgs a, const SoftmaxStage stage) {
  const int64_t n = int64_t{blockIdx.x} * kThreads + threadIdx.x, item = n / a.channels;
  if (item < count_items(a, stage)) EdgeSoftmax<1>{a, n % a.channels}.run(stage, item);
}

}  // namespace trustgtn::gpu
