// Launch settings and launches. They depend on shapes alone, never on the card, so that sums are
// added in the same order everywhere.
#include "cuda/kernels.h"

#include <algorithm>
#include <bit>

#include "cuda/launch.cuh"
#include "cuda/softmax.cuh"
#include "cuda/spmm.cuh"
#include "cuda/sums.cuh"

namespace trustgtn::gpu {
namespace {

constexpr int64_t kFullBlocks = 4224;  // a few waves on the largest cards

// Vectors divide D / 2, which keeps them aligned. Each pair of vector and group is compiled for
// every dtype and pass, so there are only six, and three of them for extended passes.
Layout choose_layout(int64_t channels, int64_t width, bool extended) {
  if (channels * width >= 1 << 30)
    throw std::invalid_argument("the cuda backend needs C * D < 2^30");
  const unsigned C = channels, half = width / 2, fewest_lanes = extended ? 8 : 4;
  const unsigned vector = half % 2 ? 1 : half % 4 || half <= 32 || extended ? 2 : 4;
  const unsigned group =
      vector == 1 ? 16 : std::clamp(std::bit_ceil(half / vector), fewest_lanes, 8 * vector);
  const unsigned together = std::min(kWarp / group, C & -C);  // a power of 2 that divides C
  return {C, half, vector, group, together * group, C / together};
}

// Calls visit.operator()<T, V, G, Extended>() for the pass and its layout.
template <class Visit>
void dispatch(const SpmmArgs& a, const Layout& layout, Visit visit) {
  const auto as = [&]<class T>(T) {
    if (a.extended()) {
      if (layout.vector == 1) return visit.template operator()<T, 1, 16, true>();
      if (layout.group == 8) return visit.template operator()<T, 2, 8, true>();
      return visit.template operator()<T, 2, 16, true>();
    }
    if (layout.vector == 1) return visit.template operator()<T, 1, 16, false>();
    if (layout.group == 4) return visit.template operator()<T, 2, 4, false>();
    if (layout.group == 8) return visit.template operator()<T, 2, 8, false>();
    if (layout.vector == 2) return visit.template operator()<T, 2, 16, false>();
    if (layout.group == 16) return visit.template operator()<T, 4, 16, false>();
    return visit.template operator()<T, 4, 32, false>();
  };
  switch (a.dtype) {
    case DType::kFloat32:
      return as(float{});
    case DType::kBFloat16:
      return as(__nv_bfloat16{});
    case DType::kFloat16:
      return as(__half{});
  }
}

// Two chunks a team until the card is full, and then up to 64 a block, which share the cost of
// its table.
int64_t count_parts(int64_t chunks, const Layout& layout) {
  const int64_t most = std::max(ceil_div(kFullBlocks, layout.slices), chunks / 64);
  return std::min(ceil_div(chunks, 2 * kThreads / layout.team), most);
}

int64_t table_bytes(int64_t relations, const Layout& layout) {
  return relations * (2 + layout.vector) * kThreads * sizeof(float);
}

void add(Joins& joins, Join join) {
  if (!join.out || join.num_hubs == 0) return;
  // Few hubs may be deep ones, so their blocks go down more than across.
  const int64_t vectors = join.width / join.vector();
  const int64_t most = join.num_hubs * vectors < 512 ? 2 : join.num_hubs * vectors < 8192 ? 8 : 32;
  join.lanes = std::bit_ceil(unsigned(std::min(vectors, most)));
  join.end_block = joins.end_block() + join.num_hubs * ceil_div(vectors, join.lanes);
  joins.list[joins.count++] = join;
}

template <class Rows>
Join join_of(const Rows& side, int64_t width, const Sums& sums) {
  return {.hubs = side.hubs,
          .num_hubs = side.num_hubs,
          .width = width,
          .slot_stride = width,
          .out_stride = width,
          .slots = sums.slots,
          .out = sums.out};
}

// Thousands of tables are added in two rounds: each run of them into its first, and then those.
void add_tables(Joins& first, Joins& second, int64_t tables, int64_t width, const Sums& sums) {
  constexpr int64_t kRun = 64;
  const int64_t runs = ceil_div(tables, kRun);
  Join join{.num_hubs = runs,
            .span = kRun,
            .num_slots = tables,
            .width = width,
            .slot_stride = width,
            .out_stride = kRun * width,
            .slots = sums.slots,
            .out = sums.slots};
  add(first, join);
  join.num_hubs = 1;
  join.span = join.num_slots = runs;
  join.slot_stride = kRun * width;
  join.out = sums.out;
  add(second, join);
}

Join join_of_output(const SpmmArgs& a) {
  Join join = join_of(a.side, a.channels * a.width, {.slots = a.slots});
  join.out = a.out;
  join.dtype = a.dtype;
  return join;
}

template <bool Backward>
void spmm(const SpmmArgs& a, const GradientArgs& g, cudaStream_t stream) {
  const Layout layout = choose_layout(a.channels, a.width, a.extended());
  const int64_t blocks = count_parts(a.side.num_chunks, layout) * layout.slices;
  const int64_t bytes = a.parts ? table_bytes(a.relations, layout) : 0;
  dispatch(a, layout, [&]<class T, int V, int G, bool Extended> {
    enqueue(spmm_kernel<T, V, G, Backward, Extended>, {blocks, kThreads, bytes}, stream, a, g,
            layout);
  });
}

void relation_gradient(const SpmmArgs& a, const GradientArgs& g, cudaStream_t stream) {
  const Layout layout = choose_layout(a.channels, a.width, a.extended());
  const int64_t blocks = count_parts(g.by_relation.num_chunks, layout) * layout.slices;
  dispatch(a, layout, [&]<class T, int V, int G, bool Extended> {
    enqueue(relation_gradient_kernel<T, V, G, Extended>, {blocks, kThreads}, stream, a, g, layout);
  });
}

void sum(const Joins& joins, cudaStream_t stream) {
  const int64_t row_threads = joins.rows.side.num_chunks * joins.rows.channels * kRowSumGroup;
  const int64_t blocks = joins.end_block() + ceil_div(row_threads, kThreads);
  enqueue(sums_kernel, {blocks, kThreads, kThreads * sizeof(Vec<4>)}, stream, joins);
}

__global__ void __launch_bounds__(kThreads) chains_kernel(const ChainArgs a) {
  const int64_t n = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (n < a.pairs) describe_pair(a, a.order[n], nullptr);
}

__global__ void __launch_bounds__(kThreads) rotation_kernel(const RotationArgs a) {
  const int64_t n = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (n >= a.size) return;
  float* const cosine = a.out + n + n / a.half * a.half;
  sincosf(a.phase[n], cosine + a.half, cosine);
}

}  // namespace

int64_t count_tables(int64_t chunks, int64_t relations, int64_t channels, int64_t width,
                     bool extended) {
  const Layout layout = choose_layout(channels, width, extended);
  return table_bytes(relations, layout) <= kSharedBytes ? count_parts(chunks, layout) : 0;
}

void forward(const SpmmArgs& a, cudaStream_t stream) {
  spmm<false>(a, {}, stream);
  Joins joins;
  add(joins, join_of_output(a));
  sum(joins, stream);
}

void backward(const BackwardArgs& args, cudaStream_t stream) {
  const SpmmArgs& a = args.pass;
  const GradientArgs& g = args.gradients;
  const int64_t C = a.channels;
  spmm<true>(a, g, stream);
  if (!a.parts) relation_gradient(a, g, stream);

  Joins first, second;
  const auto add_relation = [&](const Sums& sums, int64_t width) {
    if (a.parts)
      add_tables(first, second, a.parts, a.relations * width, sums);
    else
      add(first, join_of(g.by_relation, width, sums));
  };
  add_relation(g.d_relation_weight, C);
  add_relation(g.d_gate_weight, C);
  add_relation(g.d_phase, C * a.width / 2);
  add_relation(g.d_relation_vector, C * a.width);
  add(first, join_of_output(a));
  add(first, join_of(a.side, C, g.d_source_score));
  const auto [out, slots] = g.d_target_score;
  if (a.gate_weight) first.rows = {g.by_target, C, a.d_score, g.position, out, slots};
  add(second, join_of(g.by_target, C, g.d_target_score));
  sum(first, stream);
  sum(second, stream);
}

void softmax(const SoftmaxArgs& a, cudaStream_t stream) {
  for (const auto stage :
       {SoftmaxStage::kChunks, SoftmaxStage::kHubs, SoftmaxStage::kChunksOfHubs}) {
    const int64_t blocks = ceil_div(count_items(a, stage) * a.channels, kThreads);
    enqueue(softmax_kernel, {blocks, kThreads}, stream, a, stage);
  }
}

void rotation(const RotationArgs& a, cudaStream_t stream) {
  enqueue(rotation_kernel, {ceil_div(a.size, kThreads), kThreads}, stream, a);
}

void chains(const ChainArgs& a, cudaStream_t stream) {
  enqueue(chains_kernel, {ceil_div(a.pairs, kThreads), kThreads}, stream, a);
}

void probe() {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, chains_kernel));
}

}  // namespace trustgtn::gpu
