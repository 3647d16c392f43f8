// What the dense kernels and a target's block agree on.
#pragma once

#include "common/anywhere.h"
#include "dense/args.h"

namespace trustgtn {

struct Grid {
  int64_t blocks, scratch = 0;  // floats of scratch memory per block
};

// What a Linear may use.
struct Capacity {
  int64_t blocks, scratch, weights;
  int64_t tile_rows, fewest_rows;  // the weight is sliced before a tile gets fewer
};

// c = a b, or c += a b.
template <class Index>
struct ProductShape {
  Index rows, columns, depth;
  bool add = false;
  bool second = false;  // follows another with no barrier between, so the last warps go first
};

}  // namespace trustgtn
