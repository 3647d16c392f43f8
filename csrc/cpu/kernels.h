// The CPU kernels of one instruction set.
#pragma once

#include "common/chains.h"
#include "common/spmm.h"
#include "dense/args.h"

namespace trustgtn {

struct Kernels {
  void (*spmm)(const SpmmArgs&, int threads);
  void (*row_sum)(const RowSumArgs&, int threads);
  void (*chains)(const ChainArgs&, int threads);
  DenseKernels<int> dense;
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
