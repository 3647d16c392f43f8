// The CUDA kernels' launchers. They only enqueue work, and throw if CUDA refuses it.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "common/chains.h"
#include "common/spmm.h"
#include "dense/args.h"

namespace trustgtn::gpu {

struct Edge {
  int32_t source, target, place;  // in the side by source
};

// The edges in chunks whose rows are relations.
struct ByRelation {
  const Chunk* chunks;
  const Hub* hubs;
  const Edge* edges;
  int64_t num_chunks, num_hubs;
};

// A sum for each row, and the slots of the chunks of hubs. Null where the operand is absent.
struct Sums {
  float *out, *slots;
};

// What the backward needs beyond its pass over the side by source. It finishes every gradient
// itself, since on a small graph each further launch would show, and so has no use for d_relation.
struct GradientArgs {
  Side by_target;
  const int32_t* position;
  ByRelation by_relation;
  Sums d_source_score, d_target_score;
  // With tables these have a slot for each part and relation; without, by_relation's slots.
  Sums d_relation_weight, d_gate_weight, d_phase;
};

// SpmmArgs::rotation, from the `size` phases.
struct RotationArgs {
  int64_t size, half;
  const float* phase;
  float* out;
};

// SpmmArgs::parts for the backward: how many tables of the relations' sums it writes, or 0 if a
// table does not fit in shared memory.
int64_t count_tables(int64_t chunks, int64_t relations, int64_t channels, int64_t width);

// Rows of features and `rotation` must start at a multiple of 16 bytes.
void forward(const SpmmArgs& args, cudaStream_t stream);
void backward(const SpmmArgs& args, const GradientArgs& gradients, cudaStream_t stream);
void rotation(const RotationArgs& args, cudaStream_t stream);
void chains(const ChainArgs& args, cudaStream_t stream);

DenseKernels<cudaStream_t> dense_kernels();

// Throws unless the driver and the current device can run this build's code.
void probe();

inline void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  throw std::runtime_error(std::string("the cuda backend cannot run: ") +
                           cudaGetErrorString(error));
}

}  // namespace trustgtn::gpu
