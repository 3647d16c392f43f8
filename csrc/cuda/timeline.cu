// A timeline's queries on a GPU: a thread for each.
#include "common/timeline.h"
#include "cuda/launch.cuh"

namespace trustgtn::gpu {
namespace {

constexpr int kQueriesPerBlock = 64;  // few, so that a mini-batch reaches every multiprocessor

__global__ void __launch_bounds__(kQueriesPerBlock) timeline_kernel(const TimelineArgs a) {
  const int64_t query = int64_t{blockIdx.x} * kQueriesPerBlock + threadIdx.x;
  if (query < a.queries) answer_query(a, query);
}

}  // namespace

void timeline(const TimelineArgs& a, cudaStream_t stream) {
  enqueue(timeline_kernel, {ceil_div(a.queries, kQueriesPerBlock), kQueriesPerBlock}, stream, a);
}

}  // namespace trustgtn::gpu
