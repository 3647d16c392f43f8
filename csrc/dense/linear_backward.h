// Every gradient of dense/linear.h in one pass over the rows, which computes the input again.
//
// Each part sums the parameters' gradients into a slot of its own, and a second kernel adds up the
// slots in order.
#pragma once

#include "dense/adam.h"
#include "dense/linear.h"

namespace trustgtn::TRUSTGTN_TARGET {

// A slot holds the weight's gradient, padded, and then those of the bias and of the score.
struct Slot {
  int64_t stride, bias, score, size;

  static Slot of(const LinearShape& s) {
    const int64_t outputs = padded(Tiling::all_outputs(s)), inputs = padded(s.inputs);
    const int64_t bias = outputs * inputs;
    return {s.transposed ? outputs : inputs, bias, bias + outputs, bias + 3 * outputs};
  }
};

template <class In, class T>
struct LinearBackward : LinearStages<In, T> {
  using Base = LinearStages<In, T>;
  using Base::a, Base::tiling;

  LinearBackwardArgs g;
  Slot slot;

  TRUSTGTN_INLINE void operator()(int64_t block, float* scratch) const {
    const LinearShape& s = a.shape;
    const Matrix<> weight = tiling.weight.in(scratch), input = tiling.input.in(scratch);
    const Matrix<> grad = tiling.output.in(scratch), d_input = tiling.d_input.in(scratch);
    const Index part = Index(block) / tiling.slices, outputs = Tiling::all_outputs(s);
    const Slice slice = this->slice(Index(block) % tiling.slices);
    float* const sums = g.room + part * slot.size;
    const Matrix<> d_weight{sums + slice.at * (s.transposed ? slot.stride : 1), Index(slot.stride)};
    const int64_t seed = a.seed ? *a.seed : 0;
    const bool to_input = g.d_x || g.state.parameter;

    if (to_input) this->read_weight(weight, slice, true);
    bool started = false;
    tiling.for_each_tile(part, s.rows, [&](int64_t first, Index count, Index next) {
      this->read_input(input, first, count, slice);
      fill_tile(grad, count, outputs,
                [&](Index i, float* to) { read_grad(first + i, to, seed, slice.at == 0); });
      prefetch_next(first, count, next, slice);
      barrier();

      if (g.d_bias && slice.at == 0) add_bias(sums + slot.bias, grad, count, started);
      product<Base::kExact>(d_weight, (s.transposed ? input : grad).t(),
                            s.transposed ? grad : input,
                            {.rows = s.transposed ? slice.size : outputs,
                             .columns = s.transposed ? outputs : slice.size,
                             .depth = count,
                             .add = started});
      started = true;
      if (to_input)
        product<Base::kExact>(d_input, grad, weight,
                              {.rows = count, .columns = slice.size, .depth = Index(s.outputs)});
      barrier();
      if (g.state.parameter) step_input(first, count, slice, input, d_input);
      for_each_row(g.d_x ? count : 0,
                   [&](Index i) { finish(first + i, slice, input.row(i), d_input.row(i)); });
      if (a.y || g.state.parameter) barrier();  // the next tile overwrites the input
    });
    if (a.score) write_score(sums + slot.score, d_weight);
  }

  TRUSTGTN_INLINE void prefetch_next(int64_t first, Index count, Index next, Slice slice) const {
    for_each_row(g.state.parameter ? count : 0, [&](Index i) {
      prefetch(this->input_row(g.state.mean, first + i, slice), slice.size);
      prefetch(this->input_row(g.state.square, first + i, slice), slice.size);
    });
    this->prefetch_input(first + count, next, slice);
    const auto prefetch_rows = [&](const void* rows) {
      for_each_row(rows ? next : 0, [&](Index i) {
        prefetch(this->output_row(rows, first + count + i), a.shape.outputs);
      });
    };
    prefetch_rows(g.grad);
    prefetch_rows(g.other_grad);
    prefetch_rows(a.out);
  }

  // The gradient of the product's result, and after it those of the scores.
  TRUSTGTN_INLINE void read_grad(int64_t row, float* to, int64_t seed, bool first_slice) const {
    const Index outputs = a.shape.outputs, channels = a.shape.score_channels;
    const T* grad = this->output_row(g.grad, row);
    if (g.other_grad) {
      const T* other = this->output_row(g.other_grad, row);
      const Index width = outputs / channels;
      for (Index c = 0; c < channels; ++c) {
        const float d_source = a.source_score[row * channels + c];
        const float d_target = a.target_score[row * channels + c];
        for_each_vector(width, [&]<int W>(Index d) {
          d += c * width;
          store(to + d, load<W>(grad + d) + load<W>(other + d) + d_source * load<W>(a.score + d) +
                            d_target * load<W>(a.score + outputs + d));
        });
        if (is_leader()) to[outputs + c] = d_source, to[outputs + channels + c] = d_target;
      }
    } else if (a.activation == Activation::kNone) {
      copy(to, grad, outputs, outputs);
    } else {
      const T* out = this->output_row(a.out, row);
      const float kept = 1 / (1 - a.dropout);
      for_each_vector(outputs, [&]<int W>(Index d) {
        const Vec<W> result = load<W>(out + d);
        Vec<W> below{};  // the slope where the result is not positive
        if (a.activation == Activation::kElu)
          below = a.seed ? result + dropout_factor<W>(a.dropout, seed, row * outputs + d)
                         : result + 1.f;
        const Vec<W> d_sum = load<W>(grad + d) * where(result > 0.f, Vec<W>{} + kept, below);
        store(to + d, d_sum);
        if (g.d_ends && first_slice) store(static_cast<T*>(g.d_ends) + row * outputs + d, d_sum);
      });
    }
  }

  TRUSTGTN_INLINE void add_bias(float* d_bias, Matrix<> grad, Index count, bool started) const {
    const Index columns = padded(a.shape.outputs);
    for_each_row(ceil_div(columns, kPiece), [&](Index piece) {
      for_each_vector(least(kPiece, columns - piece * kPiece), [&]<int W>(Index d) {
        d += piece * kPiece;
        const Vec<W> before = started ? load<W>(d_bias + d) : Vec<W>{};
        Vec<W> total{};
        TRUSTGTN_UNROLL(8)
        for (Index i = 0; i < count; ++i) total += load<W>(grad.row(i) + d);
        store(d_bias + d, before + total);
      });
    });
  }

  TRUSTGTN_INLINE void step_input(int64_t first, Index count, Slice slice, Matrix<> input,
                                  Matrix<> d_input) const {
    const AdamStep step(g.adam);
    for_each_row(count, [&](Index i) {
      const int64_t at = (first + i) * a.shape.inputs + slice.at;
      for_each_vector(slice.size, a.shape.inputs, [&]<int W>(Index d) {
        step.apply<W>(g.state, at + d, load<W>(input.row(i) + d), load<W>(d_input.row(i) + d));
      });
    });
  }

  // From the input's gradient to those of x and y.
  TRUSTGTN_INLINE void finish(int64_t row, Slice slice, const float* input, float* d_input) const {
    const Index inputs = a.shape.inputs, width = a.shape.mixed_width;
    In* d_x = static_cast<In*>(g.d_x) + row * inputs + slice.at;
    if (!a.y)
      return for_each_vector(slice.size, inputs,
                             [&]<int W>(Index d) { store(d_x + d, load<W>(d_input + d)); });
    In* d_y = static_cast<In*>(g.d_y) + row * inputs + slice.at;
    const In* y = this->input_row(a.y, row, slice);
    for (Index at = 0; at < slice.size; at += width) {
      const Norm norm(y + at, width, a.normalize);
      const float total = sum_over(width, [&]<int W>(Index d) {
        const Vec<W> d_mixed = load<W>(d_input + at + d) * elu_slope(load<W>(input + at + d));
        store(d_x + at + d, a.gamma * d_mixed);
        if (a.normalize)
          store(d_input + at + d, d_mixed);
        else
          store(d_y + at + d, (1 - a.gamma) * d_mixed);
        return d_mixed;
      });
      if (!a.normalize) continue;
      const float share = 1.f / width, shift = share * total;
      const float tilt = share * sum_over(width, [&]<int W>(Index d) {
                           return load<W>(d_input + at + d) * norm(load<W>(y + at + d));
                         });
      for_each_vector(width, [&]<int W>(Index d) {
        const Vec<W> d_norm = load<W>(d_input + at + d) - shift - tilt * norm(load<W>(y + at + d));
        store(d_y + at + d, (1 - a.gamma) * norm.scale * d_norm);
      });
    }
  }

  // A score is the input times (weight^T score), whose gradient lies in the slot's further rows.
  TRUSTGTN_INLINE void write_score(float* d_score, Matrix<> d_weight) const {
    const Index inputs = a.shape.inputs, outputs = a.shape.outputs;
    const Index width = outputs / Index(a.shape.score_channels);
    for_each_row(2 * outputs, [&](Index i) {
      const float* weight = a.weight + i % outputs * inputs;
      const float* d_thin = d_weight.row(outputs + i / width);
      const float total = sum_over(
          inputs, [&]<int W>(Index d) { return load<W>(weight + d) * load<W>(d_thin + d); });
      if (is_leader()) d_score[i] = total;
    });
  }
};

// Adds up the slots. A block takes a piece of one row of one of the three gradients.
struct SumSlots {
  struct Table {
    float* out;
    int64_t offset, rows, columns;

    TRUSTGTN_ANYWHERE int64_t blocks() const { return out ? rows * ceil_div(columns, kPiece) : 0; }
  };

  const float* room;
  int64_t parts;
  Slot slot;
  Table tables[3];

  TRUSTGTN_INLINE void operator()(int64_t block, float* scratch) const {
    const Table* table = tables;
    for (; block >= table->blocks(); ++table) block -= table->blocks();
    const Index pieces = ceil_div(table->columns, kPiece);
    const Index row = Index(block) / pieces, at = Index(block) % pieces * kPiece;
    const float* from = room + table->offset + row * slot.stride + at;
    float* to = table->out + row * table->columns + at;
    sum_rows(
        parts, least(kPiece, table->columns - at), table->columns, scratch,
        [&]<int W>(Index part, Index d) { return load<W>(from + part * slot.size + d); },
        [&]<int W>(Index d, Vec<W> total) { store(to + d, total); });
  }
};

inline int64_t linear_room(const LinearShape& s, Queue queue) {
  if (!Tiling::choose(s, false, queue).parts) return 0;
  return Tiling::choose(s, true, queue).parts * Slot::of(s).size;
}

inline void linear_backward(const LinearBackwardArgs& g, Queue queue) {
  const LinearArgs& a = g.forward;
  const LinearShape& s = a.shape;
  const Tiling tiling = Tiling::choose(s, true, queue);
  const Slot slot = Slot::of(s);
  with_dtypes(a, [&]<class In, class T> {
    prefer_huge_pages(g.d_x, s.rows * s.inputs * sizeof(In));
    prefer_huge_pages(g.d_y, s.rows * s.inputs * sizeof(In));
    prefer_huge_pages(g.d_ends, s.rows * s.outputs * sizeof(T));
    launch<kProductTeams>(queue, {tiling.parts * tiling.slices, tiling.scratch},
                          LinearBackward<In, T>{{a, tiling}, g, slot});
  });

  const SumSlots sum{
      g.room,
      tiling.parts,
      slot,
      {{g.d_weight, 0, s.transposed ? s.inputs : s.outputs, s.transposed ? s.outputs : s.inputs},
       {g.d_bias, slot.bias, 1, s.outputs},
       {g.d_score, slot.score, 1, 2 * s.outputs}}};
  int64_t blocks = 0;
  for (const SumSlots::Table& table : sum.tables) blocks += table.blocks();
  launch(queue, {blocks, kSumScratch}, sum);
}

}  // namespace trustgtn::TRUSTGTN_TARGET
