// ops/plan.py's plan for a small graph, whose hundreds of PyTorch launches would take far longer
// than a mini-batch's forward and backward.
//
// The three groupings of the edges (by target, by source and by relation) lie end to end, with
// their rows numbered through, so one sort and one scan serve them all.
#include <bit>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/warp.cuh"

namespace trustgtn::gpu {
namespace {

constexpr int kGroupings = 3, kByRelation = 2, kLengthBits = 9;

// How many chunks, in the low half, and hubs, in the high half.
using Tally = uint64_t;

// The arguments, and the buffers that are cut from their `workspace`.
struct Planner : PlanArgs {
  int rows;
  uint32_t *keys[2], *chunk_keys[2];  // before and after sorting
  int32_t *values[2], *chunk_values[2];
  int32_t *place, *start;  // of an edge in the side by source; of a row among the sorted edges
  Tally *own, *before;     // of a row
  void* spare;
  size_t spare_bytes = 0, bytes = 0;

  explicit Planner(const PlanArgs& args) : PlanArgs(args), rows(targets + sources + relations) {
    const int items = kGroupings * edges, chunks = rows + items / least(limit, relation_limit);
    const auto take = [&]<class T>(T*& buffer, size_t count) {
      buffer = reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(workspace) + bytes);
      bytes += ceil_div(count * sizeof(T), 256) * 256;
    };
    for (int n = 0; n < 2; ++n) {
      take(keys[n], items), take(values[n], items);
      take(chunk_keys[n], chunks), take(chunk_values[n], chunks);
    }
    take(place, edges), take(start, rows + 1), take(own, rows + 1), take(before, rows + 1);
    size_t needs[3] = {};
    sort(nullptr, needs[0], keys, values, items, key_bits(), nullptr);
    sort(nullptr, needs[1], chunk_keys, chunk_values, chunks, kLengthBits + 2, nullptr);
    check(cub::DeviceScan::ExclusiveSum(nullptr, needs[2], own, before, rows + 1));
    for (const size_t need : needs) spare_bytes = need > spare_bytes ? need : spare_bytes;
    char* first;
    take(first, spare_bytes);
    spare = first;
  }

  int key_bits() const { return std::bit_width(uint64_t(targets + 2 * sources) * relations); }

  static void sort(void* spare, size_t& bytes, uint32_t* const* keys, int32_t* const* values,
                   int count, int bits, cudaStream_t stream) {
    check(cub::DeviceRadixSort::SortPairs(spare, bytes, keys[0], keys[1], values[0], values[1],
                                          count, 0, bits, stream));
  }

  __device__ int first_row(int grouping) const {
    return (grouping > 0) * targets + (grouping > 1) * sources + (grouping > 2) * relations;
  }
  __device__ int grouping_of(int row) const {
    return (row >= first_row(1)) + (row >= first_row(2));
  }
  __device__ int limit_of(int row) const { return row < first_row(2) ? limit : relation_limit; }

  // A row's edges are sorted by relation or, where the rows are relations, by source.
  __device__ uint32_t first_key(int row) const {
    const int nodes = first_row(kByRelation);
    return row < nodes ? row * relations : nodes * relations + (row - nodes) * sources;
  }
};

// The first n in [0, size) for which reached(n) holds, or `size`.
template <class Reached>
__device__ int search(int size, Reached reached) {
  int low = 0;
  for (int high = size; low < high;) {
    const int middle = (low + high) / 2;
    reached(middle) ? high = middle : low = middle + 1;
  }
  return low;
}

__device__ void make_keys(const Planner& p, int e) {
  const uint64_t source = p.source[e], target = p.target[e], relation = p.relation[e];
  const bool valid = source < p.sources && target < p.targets && relation < p.relations;
  if (!valid) p.totals[2 * kGroupings] = 1;
  const uint64_t rows[] = {target, source, relation};
  for (int g = 0; g < kGroupings; ++g) {
    const uint32_t key =
        p.first_key(p.first_row(g) + rows[g]) + (g == kByRelation ? source : relation);
    p.keys[0][g * p.edges + e] = valid ? key : 0;
    p.values[0][g * p.edges + e] = e;
  }
}

__device__ void count_pieces(const Planner& p, int row) {
  const auto start = [&](int row) {
    return search(kGroupings * p.edges, [&](int n) { return p.keys[1][n] >= p.first_key(row); });
  };
  const int first = p.start[row] = start(row);
  const Tally pieces = row < p.rows ? ceil_div(start(row + 1) - first, p.limit_of(row)) : 0;
  p.own[row] = pieces > 1 ? pieces + (Tally{1} << 32) : 1;
}

// Also tells the host, in `totals`, how large the results are.
__device__ void place_edge(const Planner& p, int n) {
  if (n < p.edges) p.place[p.values[1][p.edges + n]] = n;
  if (n >= kGroupings) return;
  const Tally total = p.before[p.first_row(n + 1)] - p.before[p.first_row(n)];
  p.totals[2 * n] = uint32_t(total);
  p.totals[2 * n + 1] = total >> 32;
}

__device__ void write_edge(const Planner& p, int n) {
  for (int g = 0; g < kByRelation; ++g) {
    const int e = p.values[1][g * p.edges + n];
    p.out[g].order[n] = e;
    p.out[g].neighbor[n] = g ? p.target[e] : p.source[e];
    p.out[g].relation[n] = p.relation[e];
    if (g == 0) p.position[n] = p.place[e];
  }
  const int e = p.values[1][kByRelation * p.edges + n];
  p.by_relation[n] = {int32_t(p.source[e]), int32_t(p.target[e]), p.place[e]};
}

// The n-th chunk in edge order, in its own grouping's numbers.
struct Located {
  int grouping, first_chunk, hub, piece, pieces;
  Chunk chunk;

  __device__ Located(const Planner& p, int n) {
    const int row = search(p.rows, [&](int row) { return int32_t(p.before[row + 1]) > n; });
    grouping = p.grouping_of(row);
    const Tally base = p.before[p.first_row(grouping)], earlier = p.before[row] - base;
    first_chunk = int32_t(base);
    hub = earlier >> 32;
    piece = n - int32_t(p.before[row]);
    pieces = int32_t(p.own[row]);
    const int first = p.start[row] + piece * p.limit_of(row);
    chunk.row = row - p.first_row(grouping);
    chunk.first = first - grouping * p.edges;
    chunk.length = least(p.limit_of(row), p.start[row + 1] - first);
    chunk.slot = pieces > 1 ? n - first_chunk - (chunk.row - hub) : -1;
  }
};

__device__ void make_chunk_key(const Planner& p, int n) {
  const Located at(p, n);
  p.chunk_keys[0][n] = ((at.grouping + 1) << kLengthBits) - 1 - at.chunk.length;  // longest first
  p.chunk_values[0][n] = n;
}

__device__ void write_chunk(const Planner& p, int n) {
  const Located at(p, p.chunk_values[1][n]);
  p.out[at.grouping].chunks[n - at.first_chunk] = at.chunk;
  if (at.pieces > 1 && at.piece == 0)
    p.out[at.grouping].hubs[at.hub] = {at.chunk.row, at.chunk.slot, at.chunk.slot + at.pieces};
}

template <auto Step>
__global__ void __launch_bounds__(kThreads)
    plan_kernel(const __grid_constant__ Planner p, int size) {
  const int n = blockIdx.x * kThreads + threadIdx.x;
  if (n < size) Step(p, n);
}

template <auto Step>
void each(const Planner& p, int size, cudaStream_t stream) {
  enqueue(plan_kernel<Step>, {ceil_div(size, kThreads), kThreads}, stream, p, size);
}

}  // namespace

int64_t plan_workspace(const PlanArgs& args, cudaStream_t) { return Planner(args).bytes; }

void sort_edges(const PlanArgs& args, cudaStream_t stream) {
  Planner p(args);
  each<make_keys>(p, p.edges, stream);
  p.sort(p.spare, p.spare_bytes, p.keys, p.values, kGroupings * p.edges, p.key_bits(), stream);
  each<count_pieces>(p, p.rows + 1, stream);
  check(cub::DeviceScan::ExclusiveSum(p.spare, p.spare_bytes, p.own, p.before, p.rows + 1, stream));
  each<place_edge>(p, p.edges + kGroupings, stream);
}

void write_plan(const PlanArgs& args, cudaStream_t stream) {
  Planner p(args);
  each<write_edge>(p, p.edges, stream);
  each<make_chunk_key>(p, p.chunks, stream);
  p.sort(p.spare, p.spare_bytes, p.chunk_keys, p.chunk_values, p.chunks, kLengthBits + 2, stream);
  each<write_chunk>(p, p.chunks, stream);
}

}  // namespace trustgtn::gpu
