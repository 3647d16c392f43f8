// The dense kernels for one target, whose block, product and pair_sum_backward come before this.
#pragma once

#include "dense/adam.h"
#include "dense/linear_backward.h"
#include "dense/pairs.h"
#include "dense/relations.h"

namespace trustgtn::TRUSTGTN_TARGET {

constexpr DenseKernels<Queue> kDense = {linear_workspace,
                                        linear,
                                        linear_backward,
                                        pair_sum,
                                        pair_sum_backward,
                                        cross_entropy,
                                        phases,
                                        phases_backward,
                                        hop_weights,
                                        hop_weights_backward,
                                        adam};

}  // namespace trustgtn::TRUSTGTN_TARGET
