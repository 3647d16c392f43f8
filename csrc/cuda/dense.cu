// The dense kernels, compiled for a GPU.
#include "cuda/product.cuh"
#include "cuda/scatter.cuh"
#include "dense/kernels.h"

namespace trustgtn::gpu {

DenseKernels<cudaStream_t> dense_kernels() { return kDense; }

}  // namespace trustgtn::gpu
