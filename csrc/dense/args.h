// The arguments of the dense kernels: what surrounds the operator in a training step.
//
// These kernels are written once, for a block of teams that share rows. cpu/block.h makes a block
// one thread with SIMD, and cuda/block.cuh makes a team eight lanes. ops/dense/ holds their
// definitions in plain PyTorch.
#pragma once

#include "common/spmm.h"

namespace trustgtn {

enum class Activation { kNone, kElu, kRelu };

// For each pair, nodes[source, 0] + nodes[target, 1].
struct PairEnds {
  const void* nodes;  // [N, 2, width]
  const int64_t *source, *target;
};

struct LinearShape {
  int64_t rows, inputs, outputs;
  int64_t mixed_width;     // D of a channel of the input, or 0 with no `y`
  int64_t score_channels;  // C of the output, or 0 with no `score`
  bool transposed;         // the weight is [inputs, outputs]
  Activation activation;
  bool input_gradient;  // whether the backward computes it
};

// out = dropout(activation(input @ weight.T + bias + ends)). The input is x or, with y,
// elu(gamma * x + (1 - gamma) * y), where each channel of y is normalised first if asked.
struct LinearArgs {
  LinearShape shape;
  DType input_dtype, dtype;  // float32 or bfloat16; a narrow input has a narrow output
  const void *x, *y;
  const int64_t* x_rows;  // which row of x each row is, or null for all in order
  float gamma;
  bool normalize;
  const float *weight, *bias;
  PairEnds ends;
  float dropout;
  const int64_t* seed;
  const float* score;  // [2, C, D]: each channel of `out` is multiplied with both vectors
  float *source_score, *target_score;  // [rows, C]; the backward reads their gradients here
  void* out;
};

// The gradients of absent arguments are null.
struct LinearBackwardArgs {
  LinearArgs forward;
  const void *grad, *other_grad;  // they add up
  void *d_x, *d_y, *d_ends;
  float *d_weight, *d_bias, *d_score;
  float* workspace;  // as many numbers as `linear_workspace` asks for
};

struct PairSumArgs {
  int64_t pairs, width;
  DType dtype;
  PairEnds ends;
  void* out;

  // The backward only, whose `out` is the gradient of the nodes.
  int64_t num_nodes;
  const void* grad;
  const int32_t *order, *offsets;  // a GPU's: the 2P ends, sorted by which of 2N rows they read
};

// out = each row's loss or, where `grad` is given, the gradient of the logits for their mean.
struct CrossEntropyArgs {
  int64_t rows, levels;
  const float* logits;
  const int64_t* level;
  const float* grad;
  float* out;
};

// phase = the angles of pairs = elu(vector @ projection), read as real and imaginary halves.
struct PhaseArgs {
  int64_t relations, channels, half, edge_dim;
  const float *vector, *projection;  // [R, edge_dim], or null for ones; [R, edge_dim, C * D]
  float *pairs, *phase;              // the backward reads the gradient in `phase`
  float *d_vector, *d_projection;
};

struct HopWeightArgs {
  int64_t hops, channels, relations;
  bool gated;
  const float* filters;  // [hops, C, R]
  float* weights;        // [hops, 1 + gated, R, C]

  // The backward only.
  const float* grad;
  float* d_filters;
  float* carried;  // [1 + gated, R, C]: what later hops add to the gradients of a hop's weights
};

struct AdamSettings {
  const float *rate, *step;
  float rest1, rest2;  // 1 - beta
  float log_beta1, log_beta2, eps, decay;
  bool decoupled;
};

struct AdamState {
  float *parameter, *mean, *square;
};

struct AdamTensor {
  AdamState state;
  const float* grad;
  int64_t size;
};

struct AdamArgs {
  static constexpr int kMaxTensors = 48;
  AdamSettings settings;
  AdamTensor tensors[kMaxTensors];
  int count;
};

// One device's kernels. A Queue is the CPU's number of threads, or a CUDA stream.
template <class Queue>
struct DenseKernels {
  template <class Args>
  using Kernel = void (*)(const Args&, Queue);

  // The size of the backward's `workspace`, or 0 if the shape does not fit the device.
  int64_t (*linear_workspace)(const LinearShape&, Queue);
  Kernel<LinearArgs> linear;
  Kernel<LinearBackwardArgs> linear_backward;
  Kernel<PairSumArgs> pair_sum, pair_sum_backward;
  Kernel<CrossEntropyArgs> cross_entropy;
  Kernel<PhaseArgs> phases, phases_backward;
  Kernel<HopWeightArgs> hop_weights, hop_weights_backward;
  Kernel<AdamArgs> adam;
};

}  // namespace trustgtn
