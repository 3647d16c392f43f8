// The buffers of relation_spmm, as the CPU and CUDA kernels see them. ops/plan.py builds the
// plan, and ops/reference.py defines the operator.
#pragma once

#include <cstdint>

#include "common/anywhere.h"

namespace trustgtn {

enum class DType { kFloat32, kBFloat16, kFloat16 };

// Consecutive edges of one row. A row cut into several chunks sums each into a slot of its own.
struct alignas(16) Chunk {
  int32_t row, first, length, slot;  // slot is -1 for a whole row
};

// A row that was cut, and the slots whose sum it is.
struct Hub {
  int32_t row, first_slot, end_slot;
};

// The edges grouped by one of their ends, the row, and by relation within a row.
struct Side {
  const Chunk* chunks;
  const Hub* hubs;
  const int32_t *neighbor, *relation, *order;  // the last is the edge's place in the caller's order
  const float *weight, *scale;                 // null means 1
  int64_t num_chunks, num_hubs;
};

// One pass over a side. The forward's rows are targets, and it gathers x. The backward's rows are
// sources; it gathers the output's gradient, and `out` is the gradient of x.
struct SpmmArgs {
  Side side;
  DType dtype;
  int64_t relations, channels, width;  // R, C and D, which is even
  const void* gathered;                // [neighbors, C, D]
  const float* relation_weight;        // [R, C]
  const float* gate_weight;            // [R, C], or null for no gate
  const float *row_score, *neighbor_score;
  const float* rotation;  // [R, C, D], cosines then sines, or null for no rotation
  void* out;              // [rows, C, D]
  float* slots;           // [slots, C, D]

  // The backward only: `x` is null in the forward.
  const void* x;
  float* d_score;  // [edges, C]: the gradient of the sum of an edge's two scores
  int64_t parts;   // of the work; in the backward, each sums the relations' gradients in a table

  // What makes a pass extended. Such a pass has kernels of its own, so the others pay nothing.
  const float* relation_vector;  // or null; [R, C, D] on a GPU, and [C, R, D] on the CPU
  const float* edge_factor;      // [edges, factor_channels] in the caller's order, or null
  int64_t factor_channels;       // C or 1
  float* d_edge_factor;          // [edges, C] in the caller's order; hidden edges' are not written
  // Whether x is [sources, 1, D]. The CPU's gradient of x then has that shape, and is float32. A
  // GPU's has C channels, which the caller adds up.
  bool shared_x;

  bool extended() const { return relation_vector || edge_factor || shared_x; }
};

struct Edge {
  int32_t source, target, place;  // in the side by source
};

// The edges in chunks whose rows are relations. Only a GPU's plan has them.
struct ByRelation {
  const Chunk* chunks;
  const Hub* hubs;
  const Edge* edges;
  int64_t num_chunks, num_hubs;
};

// A sum for each row, and the slots of the chunks of hubs. Null where the operand is absent.
struct Sums {
  float *out, *slots;
};

// Where a chunk's sum goes.
TRUSTGTN_SHARED float* destination(const Sums& sums, const Chunk& chunk, int64_t width) {
  return chunk.slot < 0 ? sums.out + chunk.row * width : sums.slots + chunk.slot * width;
}

// What the backward needs beyond its pass over the side by source.
struct GradientArgs {
  Side by_target;
  const int32_t* position;
  ByRelation by_relation;
  Sums d_source_score, d_target_score;
  // With tables these have a slot for each part and relation; without, by_relation's slots.
  Sums d_relation_weight, d_gate_weight, d_phase, d_relation_vector;
};

struct BackwardArgs {
  SpmmArgs pass;
  GradientArgs gradients;
};

// SpmmArgs::rotation, from the `size` phases.
struct RotationArgs {
  int64_t size, half;
  const float* phase;
  float* out;
};

}  // namespace trustgtn
