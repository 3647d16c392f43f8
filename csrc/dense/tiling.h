// How a Linear is cut into tiles that fit in a block's scratch memory.
//
// A part takes consecutive rows, a tile at a time. A weight that is too large is cut into slices
// of input columns: the forward walks them in turn, and the backward gives each its own blocks.
#pragma once

#include "dense/args.h"
#include "dense/matrix.h"

namespace trustgtn::TRUSTGTN_TARGET {

// A place in the scratch memory. The strides keep a GPU's shared-memory banks from conflicting.
struct Region {
  Index offset, stride;

  TRUSTGTN_INLINE Matrix<> in(float* scratch) const { return {scratch + offset, stride}; }
};

// The backward takes each score's gradient as one more output, so its product serves them too.
TRUSTGTN_SHARED int64_t all_outputs(const LinearShape& s) {
  return s.outputs + 2 * s.score_channels;
}

// Whether the backward reads a second matrix beside the gradient: the other gradient, or the
// output.
TRUSTGTN_SHARED bool is_partnered(const LinearShape& s) {
  return s.score_channels || s.activation != Activation::kNone;
}

// Whether the forward's copy of the weight has a row for each output.
TRUSTGTN_SHARED bool by_outputs(const LinearShape& s) { return kTransposes && !s.transposed; }

struct Tiling {
  int64_t parts = 0, part_rows;  // no parts means that the shape does not fit
  Index tile_rows, slices, slice;
  Region weight, input, output, d_input;
  Region beside_input, beside_output;  // for y, and for a gradient's partner
  int64_t scratch;

  static Tiling choose(const LinearShape& s, bool backward, Queue queue) {
    const Capacity capacity = capacity_of(queue, s);
    if (s.inputs * s.outputs > capacity.weights) return {};
    int64_t unit = s.mixed_width ? s.mixed_width : s.inputs > 256 ? 64 : 32;  // whole channels
    while (unit % kPad) unit *= 2;
    for (int64_t pieces = 1;; ++pieces) {
      Tiling t;
      t.slice = least(s.inputs, ceil_div(s.inputs, pieces * unit) * unit);
      t.slices = ceil_div(s.inputs, t.slice);
      const bool thinnest = s.score_channels || t.slice <= unit;
      // A last slice of under three quarters would leave its blocks idle.
      if (!thinnest && t.slices > 2 && 4 * (t.slices * t.slice - s.inputs) > t.slice) continue;
      const int64_t parts = backward ? capacity.blocks / t.slices : capacity.blocks;
      t.part_rows = padded(ceil_div(s.rows, parts ? parts : 1));
      const int64_t fewest_rows = least(thinnest ? kPad : capacity.fewest_rows, t.part_rows);
      for (int64_t rows = capacity.tile_rows; rows >= fewest_rows; rows -= kPad) {
        t.tile_rows = padded(ceil_div(t.part_rows, ceil_div(t.part_rows, rows)));
        t.place(s, backward);
        if (t.scratch > capacity.scratch) continue;
        t.parts = ceil_div(s.rows, t.part_rows);
        return t;
      }
      if (thinnest) return {};
    }
  }

  TRUSTGTN_ANYWHERE void place(const LinearShape& s, bool backward) {
    scratch = 0;
    const auto take = [&](bool needed, int64_t rows, int64_t columns, int64_t skew = kSkew) {
      const Region region{Index(scratch), Index(padded(columns) + skew)};
      scratch += needed ? padded(rows) * region.stride : 0;
      return region;
    };
    const bool to_input = backward && s.input_gradient;
    weight = backward        ? take(to_input, s.outputs, slice, 2 * kSkew)
             : by_outputs(s) ? take(true, s.outputs, slice)
                             : take(true, slice, s.outputs, 2 * kSkew);
    input = take(true, tile_rows, slice);
    output = take(true, tile_rows, backward ? all_outputs(s) : s.outputs);
    d_input = take(to_input, tile_rows, slice);
    beside_input = take(kStages && s.mixed_width, tile_rows, slice);
    beside_output = take(kStages && backward && is_partnered(s), tile_rows, s.outputs);
  }

  // Calls body(first, count, next) for each tile of a part; `next` counts the following one.
  template <class Body>
  TRUSTGTN_INLINE void for_each_tile(int64_t part, int64_t rows, Body body) const {
    const int64_t end = least((part + 1) * part_rows, rows);
    for (int64_t first = part * part_rows; first < end; first += tile_rows) {
      const Index count = least(tile_rows, end - first);
      body(first, count, Index(least(tile_rows, end - first - count)));
    }
  }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
