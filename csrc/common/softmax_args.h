// The buffers of edge_softmax, as the CPU and CUDA kernels see them.
#pragma once

#include "common/spmm.h"

namespace trustgtn {

// Values lie in the caller's order of edges, and the rest is the plan's side by target.
struct SoftmaxArgs {
  const Chunk* chunks;
  const Hub* hubs;
  const int32_t* order;
  const float* scale;  // 0 hides an edge; null hides none
  int64_t num_chunks, num_hubs, edges, channels;
  const float* values;  // [E, C]: the logits or, in the backward, their softmax
  const float* grad;    // [E, C], or null in the forward
  float* out;           // [E, C]: the softmax, or the gradient of the logits
  float* slots;         // [slots, 2, C]
};

}  // namespace trustgtn
