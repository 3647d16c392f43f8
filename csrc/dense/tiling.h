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

struct Tiling {
  int64_t parts = 0, part_rows;  // no parts means that the shape does not fit
  Index tile_rows, slices, slice;
  Region weight, input, output, d_input;
  int64_t scratch;

  // The backward takes each score's gradient as one more output, so its product serves them too.
  static TRUSTGTN_ANYWHERE int64_t all_outputs(const LinearShape& s) {
    return s.outputs + 2 * s.score_channels;
  }

  static Tiling choose(const LinearShape& s, bool backward, Queue queue) {
    const Capacity capacity = capacity_of(queue, s.rows);
    if (s.inputs * s.outputs > capacity.weights) return {};
    int64_t unit = s.mixed_width ? s.mixed_width : kPad;  // a slice holds whole channels
    while (unit % kPad) unit *= 2;
    for (int64_t pieces = 1;; ++pieces) {
      Tiling t;
      t.slice = least(s.inputs, ceil_div(s.inputs, pieces * unit) * unit);
      t.slices = ceil_div(s.inputs, t.slice);
      const int64_t parts = backward ? capacity.blocks / t.slices : capacity.blocks;
      t.part_rows = padded(ceil_div(s.rows, parts ? parts : 1));
      const bool thinnest = s.score_channels || t.slice <= unit || t.slice <= 32;
      const int64_t fewest_rows = least(thinnest ? kPad : capacity.fewest_rows, t.part_rows);
      for (int64_t rows = capacity.tile_rows; rows >= fewest_rows; rows -= kPad) {
        t.tile_rows = padded(ceil_div(t.part_rows, ceil_div(t.part_rows, rows)));
        if (!t.place(s, backward, capacity.scratch)) continue;
        t.parts = ceil_div(s.rows, t.part_rows);
        return t;
      }
      if (thinnest) return {};
    }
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

 private:
  bool place(const LinearShape& s, bool backward, int64_t limit) {
    scratch = 0;
    const auto take = [&](int64_t rows, int64_t columns, int64_t skew) {
      const Region region{Index(scratch), Index(padded(columns) + skew)};
      scratch += padded(rows) * (padded(columns) + skew);
      return region;
    };
    weight = backward           ? take(s.outputs, slice, 2 * kSkew)
             : kWeightByOutputs ? take(s.outputs, slice, kSkew)
                                : take(slice, s.outputs, kSkew);
    input = take(tile_rows, slice, kSkew);
    output = take(tile_rows, backward ? all_outputs(s) : s.outputs, kSkew);
    d_input = take(backward ? tile_rows : 0, slice, kSkew);
    return scratch <= limit;
  }
};

}  // namespace trustgtn::TRUSTGTN_TARGET
