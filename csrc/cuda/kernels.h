// The CUDA kernels' launchers. They only enqueue work, and throw if CUDA refuses it.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/chains.h"
#include "common/softmax_args.h"
#include "common/spmm.h"
#include "common/timeline.h"
#include "dense/args.h"

namespace trustgtn::gpu {

// `sort_edges` fills `totals`, by which the host makes the results for `write_plan`.
struct PlanArgs {
  int64_t edges, sources, targets, relations;
  int64_t limit, relation_limit;  // on a chunk's length, which is below 512
  const int64_t *source, *target, *relation;
  void* workspace;  // as many bytes as `plan_workspace` asks for
  int32_t* totals;  // each grouping's chunks and hubs, and whether an index is out of range

  struct Grouping {
    Chunk* chunks;
    Hub* hubs;
    int32_t *neighbor, *relation, *order;
  } out[3];
  int32_t* position;
  Edge* by_relation;
  int64_t chunks;
};

int64_t plan_workspace(const PlanArgs& args, cudaStream_t);
void sort_edges(const PlanArgs& args, cudaStream_t stream);
void write_plan(const PlanArgs& args, cudaStream_t stream);

// SpmmArgs::parts for the backward: how many tables of the relations' sums it writes, or 0 if a
// table does not fit in shared memory. With a relation_vector, `parts` must be 0.
int64_t count_tables(int64_t chunks, int64_t relations, int64_t channels, int64_t width,
                     bool extended);

// Rows of features, `rotation` and `relation_vector` must start at a multiple of 16 bytes.
void forward(const SpmmArgs& args, cudaStream_t stream);
void backward(const BackwardArgs& args, cudaStream_t stream);
void softmax(const SoftmaxArgs& args, cudaStream_t stream);
void rotation(const RotationArgs& args, cudaStream_t stream);
void chains(const ChainArgs& args, cudaStream_t stream);
void timeline(const TimelineArgs& args, cudaStream_t stream);

DenseKernels<cudaStream_t> dense_kernels();

// Throws unless the driver and the current device can run this build's code.
void probe();

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string("the cuda backend cannot run: ") +
                           cudaGetErrorString(error));
}

}  // namespace trustgtn::gpu
