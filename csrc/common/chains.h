// Pair features: the two-step chains u - w - v of each kind, for the CPU and CUDA alike.
//
// One thread takes one pair. It walks the shorter of the two sorted neighbour lists and looks each
// neighbour up in the longer one, so a hub costs a logarithm, not its degree. Pairs that share
// their longer list are taken together.
#pragma once

#include "common/anywhere.h"

namespace trustgtn {

// With R relations, a step's kind is r along an edge of relation r, and R + r against one.
struct Step {
  int32_t kind;
  float count;  // of parallel edges
};

struct ChainArgs {
  const int64_t* offsets;   // [N + 1]: each node's steps, sorted by neighbour
  const int32_t* neighbor;  // where each step leads
  const Step* steps;
  const float* node_weight;  // [N]: what a chain through the node weighs
  const int64_t *source, *target;
  const int64_t* order;  // of the pairs, by the node that has the longer list
  uint32_t* tables;      // the CPU's scratch, or null: [threads, N], all bits set
  int64_t nodes, pairs, relations;
  float* out;  // [pairs, feature_count(relations)]
};

TRUSTGTN_SHARED int64_t feature_count(int64_t relations) {
  return 1 + relations + 2 * (2 * relations) * (2 * relations);
}

// The first position in [at, end) whose neighbour is at least `wanted`. Strides double first,
// since the answer is usually near.
TRUSTGTN_SHARED int64_t seek(const int32_t* neighbor, int64_t at, int64_t end, int32_t wanted) {
  constexpr int kWindow = 8;
  int64_t stride = kWindow;
  for (; at + stride <= end && neighbor[at + stride - 1] < wanted; stride *= 2) at += stride;
  while (stride > kWindow) {
    stride /= 2;
    at += at + stride <= end && neighbor[at + stride - 1] < wanted ? stride : 0;
  }
  if (at + kWindow > end) {
    while (at < end && neighbor[at] < wanted) ++at;
    return at;
  }
  int smaller = 0;  // counting has no branch to mispredict
  for (int k = 0; k < kWindow; ++k) smaller += neighbor[at + k] < wanted;
  return at + smaller;
}

TRUSTGTN_SHARED int64_t list_size(const ChainArgs& a, int64_t node) {
  return a.offsets[node + 1] - a.offsets[node];
}

// Writes one row of features, in the order that ops/chains.py documents, before their
// logarithm. `places` may give, for each neighbour in the longer list, its first place there; its
// other entries lie outside that list.
TRUSTGTN_SHARED void describe_pair(const ChainArgs& a, int64_t pair, const uint32_t* places) {
  const int R = a.relations, kinds = 2 * R;
  const int64_t u = a.source[pair], v = a.target[pair];
  float* row = a.out + pair * feature_count(R);
  for (int64_t k = 0; k < feature_count(R); ++k) row[k] = 0;
  row[0] = u == v;
  if (u == v) return;
  float *reverse = row + 1, *count = reverse + R, *weight = count + kinds * kinds;

  float replies = 0;
  for (int64_t at = seek(a.neighbor, a.offsets[v], a.offsets[v + 1], u);
       at < a.offsets[v + 1] && a.neighbor[at] == u && a.steps[at].kind < R; ++at)
    replies += reverse[a.steps[at].kind] = a.steps[at].count;
  if (replies > 1)
    for (int r = 0; r < R; ++r) reverse[r] /= replies;

  const bool from_u = list_size(a, u) <= list_size(a, v);
  const int64_t shorter = from_u ? u : v, longer = from_u ? v : u, stop = a.offsets[shorter + 1];
  const int64_t start = a.offsets[longer], end = a.offsets[longer + 1];
  for (int64_t next = a.offsets[shorter], at = start; next < stop;) {
    // Common neighbours are listed first, since a branch on each would often be mispredicted.
    constexpr int kBatch = 32;
    uint32_t ours[kBatch], theirs[kBatch];
    int found = 0;
    for (const int64_t last = next + kBatch < stop ? next + kBatch : stop; next < last; ++next) {
      const int32_t w = a.neighbor[next];
      at = places ? places[w] : seek(a.neighbor, at, end, w);
      ours[found] = next;
      theirs[found] = at;
      found +=
          places ? uint64_t(at - start) < uint64_t(end - start) : at < end && a.neighbor[at] == w;
    }
    for (int hit = 0; hit < found; ++hit) {
      const int64_t i = ours[hit], w = a.neighbor[i];
      int64_t j = theirs[hit];
      do {
        const Step first = a.steps[from_u ? i : j], back = a.steps[from_u ? j : i];
        // v's list holds the step from v to w; the chain takes it the other way.
        const int kind = first.kind * kinds + (back.kind < R ? back.kind + R : back.kind - R);
        count[kind] += first.count * back.count;
        weight[kind] += first.count * back.count * a.node_weight[w];
      } while (++j < end && a.neighbor[j] == w);
    }
  }
}

}  // namespace trustgtn
