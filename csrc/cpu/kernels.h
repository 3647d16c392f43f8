// The CPU kernels of one instruction set, and the arguments of those that only the CPU has.
#pragma once

#include "common/chains.h"
#include "common/spmm.h"

namespace trustgtn {

struct Dropout {
  float rate;
  int64_t seed;
};

// out = dropout(elu(x)) or, where `grad` is given, the gradient of x.
struct ActivateArgs {
  int64_t rows, width;
  Dropout dropout;
  const float *x, *grad;
  float* out;
};

// out = elu(gamma * x + (1 - gamma) * y), with each row of y normalised first if asked.
struct MixArgs {
  int64_t rows, width;
  float gamma;
  bool normalize;
  const float *x, *y;
  float* out;

  // The backward only.
  const float* grad;
  float *d_x, *d_y;
};

struct HeadArgs {
  int64_t pairs, num_nodes, num_features, width, levels;
  Dropout dropout;
  const int64_t *source, *target;
  const float* nodes;           // [num_nodes, 2, width]: as truster and as trustee
  const float* features;        // [pairs, num_features]
  const float* feature_weight;  // [num_features, width]
  const float* weight;          // [levels, width]
  float *hidden, *logits;

  // The backward only.
  const float* grad;
  float *d_hidden, *d_nodes;
  float* d_weights;  // [parts, levels + num_features, width]
  int64_t parts;
};

struct Kernels {
  void (*spmm)(const SpmmArgs&, int threads);
  void (*row_sum)(const RowSumArgs&, int threads);
  void (*chains)(const ChainArgs&, int threads);
  void (*activate)(const ActivateArgs&, int threads);
  void (*mix)(const MixArgs&, int threads);
  void (*mix_backward)(const MixArgs&, int threads);
  void (*head)(const HeadArgs&, int threads);
  void (*head_backward)(const HeadArgs&, int threads);
};

namespace baseline {
extern const Kernels kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace avx512 {
extern const Kernels kernels;
}

}  // namespace trustgtn
