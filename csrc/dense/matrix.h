// A matrix in a block's scratch memory.
#pragma once

#include "dense/block.h"

namespace trustgtn::TRUSTGTN_TARGET {

constexpr int kPad = 16;  // `product` may read and write up to this multiple in each direction

template <class Integer>
TRUSTGTN_ANYWHERE Integer padded(Integer size) {
  return (size + kPad - 1) & -kPad;
}

template <bool Transposed = false>
struct Matrix {
  float* data;
  Index stride;

  TRUSTGTN_INLINE float& operator()(Index i, Index j) const {
    return Transposed ? data[j * stride + i] : data[i * stride + j];
  }
  TRUSTGTN_INLINE float* row(Index i) const { return data + i * stride; }
  TRUSTGTN_INLINE Matrix<!Transposed> t() const { return {data, stride}; }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
