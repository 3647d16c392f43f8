// One lane's share of a row of features: V complex numbers, whose real and imaginary parts lie
// half a row apart.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "cuda/warp.cuh"

namespace trustgtn::gpu {

template <int V>
struct Features {
  float re[V], im[V];

  __device__ void add(float w, const Features& other) {
    for (int k = 0; k < V; ++k) {
      re[k] += w * other.re[k];
      im[k] += w * other.im[k];
    }
  }

  __device__ float dot(const Features& other) const {
    float sum = 0;
    for (int k = 0; k < V; ++k) sum = fmaf(re[k], other.re[k], fmaf(im[k], other.im[k], sum));
    return sum;
  }

  // The derivative of dot(other) by the phase of this one's k-th number.
  __device__ float cross(const Features& other, int k) const {
    return re[k] * other.im[k] - im[k] * other.re[k];
  }

  // Number by number, with no regard to real and imaginary parts.
  __device__ Features times(const Features& other) const {
    Features out;
    for (int k = 0; k < V; ++k) {
      out.re[k] = re[k] * other.re[k];
      out.im[k] = im[k] * other.im[k];
    }
    return out;
  }

  template <bool Back = false>
  __device__ Features rotated(const Features& by) const {
    Features out;
    for (int k = 0; k < V; ++k) {
      const float cos = by.re[k], sin = Back ? -by.im[k] : by.im[k];
      out.re[k] = re[k] * cos - im[k] * sin;
      out.im[k] = re[k] * sin + im[k] * cos;
    }
    return out;
  }
};

// Features as they lie in memory. Widening is a step of its own, since it waits for the load.
template <class T, int V>
struct Packed {
  static constexpr int kBytes = sizeof(T) * V;
  using Word = std::conditional_t<(kBytes < 8), std::conditional_t<kBytes == 2, uint16_t, uint32_t>,
                                  std::conditional_t<kBytes == 8, uint2, uint4>>;

  Word re, im;

  static __device__ Packed narrow(const Features<V>& features) {
    T numbers[2][V];
    for (int k = 0; k < V; ++k) {
      numbers[0][k] = T(features.re[k]);
      numbers[1][k] = T(features.im[k]);
    }
    Packed out;
    memcpy(&out, numbers, sizeof(out));
    return out;
  }

  __device__ Features<V> widen() const {
    T numbers[2][V];
    memcpy(static_cast<void*>(numbers), this, sizeof(numbers));
    Features<V> out;
    for (int k = 0; k < V; ++k) {
      out.re[k] = float(numbers[0][k]);
      out.im[k] = float(numbers[1][k]);
    }
    return out;
  }
};

// Where a lane's share lies in any array [rows, C, D]. Reads have no condition, which would make
// each wait for the last: a lane past D reads column 0, and must not use it.
template <int V>
struct Share {
  __device__ Share(const Layout& layout, unsigned channel, unsigned column)
      : inside(column < layout.half),
        column(inside ? column : 0),
        half(layout.half),
        stride(layout.channels * 2 * half),
        offset(channel * 2 * half + this->column) {}

  // The same columns of an array [rows, 1, D].
  __device__ Share of_one_channel(Layout layout) const {
    layout.channels = 1;
    return Share(layout, 0, inside ? column : half);
  }

  template <class T>
  __device__ Packed<T, V> read(const T* rows, unsigned row) const {
    return {__ldg(word(rows + offset, row)), __ldg(word(rows + offset + half, row))};
  }

  template <class T>
  __device__ void write(T* rows, unsigned row, const Features<V>& features) const {
    if (!inside) return;
    const auto packed = Packed<T, V>::narrow(features);
    *word(rows + offset, row) = packed.re;
    *word(rows + offset + half, row) = packed.im;
  }

  const bool inside;
  const unsigned column, half, stride, offset;

 private:
  // In bytes, a 64-bit address is one multiply-add of 32-bit numbers.
  template <class T>
  __device__ auto* word(const T* first_row, unsigned row) const {
    char* bytes = reinterpret_cast<char*>(const_cast<T*>(first_row));
    using Word = typename Packed<T, V>::Word;
    return reinterpret_cast<Word*>(bytes + uint64_t{row} * unsigned(stride * sizeof(T)));
  }
};

}  // namespace trustgtn::gpu
