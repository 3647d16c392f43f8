// A Linear with all that comes before and after it, in one pass over the rows.
//
// A tile of the input is computed into scratch memory, meets the weight there, and is finished on
// its way out. So neither Eq. 11's mix nor an activation's input is ever stored.
#pragma once

#include "dense/rows.h"
#include "dense/tiling.h"

namespace trustgtn::TRUSTGTN_TARGET {

// Fills a tile's rows with fill(i, row), and its padding with zeros.
template <class Fill>
TRUSTGTN_INLINE void fill_tile(Matrix<> tile, Index rows, Index columns, Fill fill) {
  for_each_row(padded(rows), [&](Index i) {
    float* const row = tile.row(i);
    if (i < rows) fill(i, row);
    const Index used = i < rows ? columns : 0;
    for_each_number(padded(columns) - used, [&](Index d) { row[used + d] = 0; });
  });
}

// The input columns that a block works on.
struct Slice {
  Index at, size;
};

// What the forward and the backward share. In is the input's element type, and T the output's.
template <class In, class T>
struct LinearStages {
  static constexpr bool kExact = std::is_same_v<T, float>;

  LinearArgs a;
  Tiling tiling;

  TRUSTGTN_INLINE Slice slice(Index number) const {
    const Index at = number * tiling.slice;
    return {at, Index(least(tiling.slice, a.shape.inputs - at))};
  }

  TRUSTGTN_INLINE const In* input_row(const void* rows, int64_t row, Slice slice) const {
    return static_cast<const In*>(rows) + row * a.shape.inputs + slice.at;
  }

  TRUSTGTN_INLINE const In* x_row(int64_t row, Slice slice) const {
    return input_row(a.x, a.x_rows ? a.x_rows[row] : row, slice);
  }

  TRUSTGTN_INLINE const T* output_row(const void* rows, int64_t row) const {
    return static_cast<const T*>(rows) + row * a.shape.outputs;
  }

  TRUSTGTN_INLINE void read_weight(Matrix<> tile, Slice slice, bool by_outputs) const {
    const LinearShape& s = a.shape;
    const Index output_step = s.transposed ? 1 : s.inputs;
    const Index input_step = s.transposed ? s.outputs : 1;
    const Index rows = by_outputs ? s.outputs : slice.size;
    const Index columns = by_outputs ? slice.size : s.outputs;
    const Index down = by_outputs ? output_step : input_step;
    const Index across = by_outputs ? input_step : output_step;
    fill_tile(tile, rows, columns, [&](Index i, float* to) {
      const float* from = a.weight + slice.at * input_step + i * down;
      if (across == 1) return copy(to, from, columns, down);
      for_each_number(columns, [&](Index j) { copy_number(to + j, from + j * across); });
    });
  }

  TRUSTGTN_INLINE void read_input(Matrix<> tile, int64_t first, Index count, Slice slice) const {
    const Index width = a.shape.mixed_width;
    fill_tile(tile, count, slice.size, [&](Index i, float* to) {
      if (a.x_rows && i + kAheadRows < count)
        prefetch_near(x_row(first + i + kAheadRows, slice), slice.size);
      const In* x = x_row(first + i, slice);
      if (!a.y) return copy(to, x, slice.size, a.shape.inputs);
      const In* y = input_row(a.y, first + i, slice);
      for (const In* end = y + slice.size; y < end; x += width, y += width, to += width) {
        const Norm norm(y, width, a.normalize);
        for_each_vector(width, [&]<int W>(Index d) {
          store(to + d, elu(a.gamma * load<W>(x + d) + (1 - a.gamma) * norm(load<W>(y + d))));
        });
      }
    });
  }

  TRUSTGTN_INLINE void prefetch_input(int64_t first, Index count, Slice slice) const {
    for_each_row(count, [&](Index i) {
      prefetch(x_row(first + i, slice), slice.size);
      if (a.y) prefetch(input_row(a.y, first + i, slice), slice.size);
    });
  }
};

template <class In, class T>
struct Linear : LinearStages<In, T> {
  using Base = LinearStages<In, T>;
  using Base::a, Base::tiling;

  TRUSTGTN_INLINE void operator()(int64_t part, float* scratch) const {
    const Matrix<> weight = tiling.weight.in(scratch), input = tiling.input.in(scratch);
    const Matrix<> sums = tiling.output.in(scratch);
    const int64_t seed = a.seed ? *a.seed : 0;
    bool has_weight = false;
    tiling.for_each_tile(part, a.shape.rows, [&](int64_t first, Index count, Index next) {
      for (Index number = 0; number < tiling.slices; ++number) {
        const Slice slice = this->slice(number);
        if (!has_weight) this->read_weight(weight, slice, kWeightByOutputs);
        has_weight = tiling.slices == 1;
        this->read_input(input, first, count, slice);

        if (number + 1 < tiling.slices) {
          this->prefetch_input(first, count, this->slice(number + 1));
        } else {
          prefetch_ends(first, count);
          this->prefetch_input(first + count, next, this->slice(0));
        }
        barrier();
        product<Base::kExact>(sums, input, Matrix<kWeightByOutputs>{weight.data, weight.stride},
                              {.rows = count,
                               .columns = Index(a.shape.outputs),
                               .depth = slice.size,
                               .add = number > 0});
        barrier();
      }
      for_each_row(count, [&](Index i) { finish(first + i, sums.row(i), seed); });
    });
  }

  TRUSTGTN_INLINE void prefetch_ends(int64_t first, Index count) const {
    for_each_row(a.ends.nodes ? count : 0, [&](Index i) {
      const EndRows<T> ends(a.ends, first + i, a.shape.outputs);
      prefetch(ends.source, a.shape.outputs);
      prefetch(ends.target, a.shape.outputs);
    });
  }

  TRUSTGTN_INLINE void finish(int64_t row, const float* sums, int64_t seed) const {
    const Index outputs = a.shape.outputs, channels = a.shape.score_channels;
    const EndRows<T> ends(a.ends, row, outputs);
    if (a.ends.nodes && row + kAheadRows < a.shape.rows) {
      const EndRows<T> later(a.ends, row + kAheadRows, outputs);
      prefetch_near(later.source, outputs);
      prefetch_near(later.target, outputs);
    }
    T* const out = static_cast<T*>(a.out) + row * outputs;
    for_each_vector(outputs, [&]<int W>(Index d) {
      Vec<W> v = load<W>(sums + d);
      if (a.bias) v += load<W>(a.bias + d);
      if (a.ends.nodes) v += ends.template sum<W>(d);
      if (a.activation == Activation::kElu) v = elu(v);
      if (a.activation == Activation::kRelu) v = where(0.f > v, Vec<W>{}, v);
      if (a.seed) v = v * dropout_factor<W>(a.dropout, seed, row * outputs + d);
      store(out + d, v);
    });
    const Index width = channels ? outputs / channels : 0;
    for (Index c = 0; c < channels; ++c) {
      const auto score = [&](const float* vector) {
        return sum_over(width, [&]<int W>(Index d) {
          return load<W>(sums + c * width + d) * load<W>(vector + c * width + d);
        });
      };
      const float as_source = score(a.score), as_target = score(a.score + outputs);
      if (!is_leader()) continue;
      a.source_score[row * channels + c] = as_source;
      a.target_score[row * channels + c] = as_target;
    }
  }
};

// Calls visit.operator()<In, T>() for the input's and the output's element types.
template <class Visit>
void with_dtypes(const LinearArgs& a, Visit visit) {
  if (a.input_dtype != DType::kFloat32) return visit.template operator()<BFloat16, BFloat16>();
  with_dtype(a.dtype, [&]<class T> { visit.template operator()<float, T>(); });
}

inline void linear(const LinearArgs& a, Queue queue) {
  const Tiling tiling = Tiling::choose(a.shape, false, queue);
  with_dtypes(a, [&]<class In, class T> {
    prefer_huge_pages(a.out, a.shape.rows * a.shape.outputs * sizeof(T));
    launch<kProductTeams>(queue, {tiling.parts, tiling.scratch}, Linear<In, T>{{a, tiling}});
  });
}

}  // namespace trustgtn::TRUSTGTN_TARGET
