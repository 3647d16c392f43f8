// The buffers of cpu/plan.h.
#pragma once

#include "common/spmm.h"

namespace trustgtn {

struct PlanEdge {
  int32_t row, neighbor, relation, order;
};

struct PlanSide {
  int64_t rows;
  const void *given_row, *given_neighbor;  // the edges' two ends, in the caller's order
  Chunk* chunks;                           // with space for rows + edges / limit
  Hub* hubs;                               // with space for edges / limit
  int32_t *neighbor, *relation, *order;
  int64_t* counts;  // of the chunks and of the hubs that were written
};

// No size is 0.
struct PlanArgs {
  int64_t edges, relations, limit;  // the last on a chunk's length
  bool wide;                        // whether the given indices are int64, and not int32
  const void* edge_type;
  PlanSide by_target, by_source;
  int32_t* position;

  // Workspace.
  PlanEdge* dealt;   // [edges]
  int32_t* row_end;  // for the rows of the larger side
};

}  // namespace trustgtn
