// Launch settings and launches. They depend on shapes alone, never on the card, so that sums are
// added in the same order everywhere.
#include "cuda/kernels.h"

#include <algorithm>
#include <bit>

#include "cuda/launch.cuh"
#include "cuda/spmm.cuh"
#include "cuda/sums.cuh"

namespace trustgtn::gpu {
namespace {

constexpr int64_t kMaxBlocks = 4224;  // a few waves on the largest cards

// Vectors divide D / 2, which keeps them aligned. Each pair of vector and group is compiled for
// every dtype and pass, so there are only six.
Layout choose_layout(int64_t channels, int64_t width) {
  if (channels * width >= 1 << 30)
    throw std::invalid_argument("the cuda backend needs C * D < 2^30");
  const unsigned C = channels, half = width / 2;
  const unsigned vector = half % 2 ? 1 : half % 4 || half <= 32 ? 2 : 4;
  const unsigned group =
      vector == 1 ? 16 : std::clamp(std::bit_ceil(half / vector), 4u, 8 * vector);
  const unsigned together = std::min(kWarp / group, C & -C);  // a power of 2 that divides C
  return {C, half, vector, group, together * group, C / together};
}

// Calls visit.operator()<T, V, G>() for the dtype and the layout.
template <class Visit>
void dispatch(DType dtype, const Layout& layout, Visit visit) {
  const auto as = [&]<class T>(T) {
    if (layout.vector == 1) return visit.template operator()<T, 1, 16>();
    if (layout.group == 4) return visit.template operator()<T, 2, 4>();
    if (layout.group == 8) return visit.template operator()<T, 2, 8>();
    if (layout.vector == 2) return visit.template operator()<T, 2, 16>();
    if (layout.group == 16) return visit.template operator()<T, 4, 16>();
    return visit.template operator()<T, 4, 32>();
  };
  switch (dtype) {
    case DType::kFloat32:
      return as(float{});
    case DType::kBFloat16:
      return as(__nv_bfloat16{});
    case DType::kFloat16:
      return as(__half{});
  }
}

// Two chunks a team until the card is full, and then more, which shares the cost of a table.
int64_t count_parts(int64_t chunks, const Layout& layout) {
  return std::min(ceil_div(chunks, tune("T_CHUNKS", 2) * kThreads / layout.team),
                  ceil_div(tune("T_BLOCKS", kMaxBlocks), layout.slices));
}

int64_t table_bytes(int64_t relations, const Layout& layout) {
  return relations * (2 + layout.vector) * kThreads * sizeof(float);
}

void add(Joins& joins, Join join) {
  if (!join.out || join.num_hubs == 0) return;
  // Few hubs may be deep ones, so their blocks go down more than across.
  join.columns = join.width <= 8 || join.num_hubs * join.width < 32 * 1024 ? 8 : 32;
  const int64_t first_block = joins.count ? joins.list[joins.count - 1].end_block : 0;
  join.end_block = first_block + join.num_hubs * ceil_div(join.width, join.columns);
  joins.list[joins.count++] = join;
}

template <class Rows>
Join join_of(const Rows& side, int64_t width, const Sums& sums) {
  return {.hubs = side.hubs,
          .num_hubs = side.num_hubs,
          .width = width,
          .slots = sums.slots,
          .out = sums.out};
}

Join join_of_output(const SpmmArgs& a) {
  Join join = join_of(a.side, a.channels * a.width, {.slots = a.slots});
  join.out = a.out;
  join.dtype = a.dtype;
  return join;
}

template <bool Backward>
void spmm(const SpmmArgs& a, const GradientArgs& g, cudaStream_t stream) {
  const Layout layout = choose_layout(a.channels, a.width);
  const int64_t blocks = count_parts(a.side.num_chunks, layout) * layout.slices;
  const int64_t bytes = a.parts ? table_bytes(a.relations, layout) : 0;
  dispatch(a.dtype, layout, [&]<class T, int V, int G> {
    enqueue(spmm_kernel<T, V, G, Backward>, {blocks, kThreads, bytes}, stream, a, g, layout);
  });
}

void relation_gradient(const SpmmArgs& a, const GradientArgs& g, cudaStream_t stream) {
  const Layout layout = choose_layout(a.channels, a.width);
  const int64_t blocks = count_parts(g.by_relation.num_chunks, layout) * layout.slices;
  dispatch(a.dtype, layout, [&]<class T, int V, int G> {
    enqueue(relation_gradient_kernel<T, V, G>, {blocks, kThreads}, stream, a, g, layout);
  });
}

void row_sum(const RowSumArgs& a, cudaStream_t stream) {
  const int64_t threads = a.side.num_chunks * a.channels * kRowSumGroup;
  enqueue(row_sum_kernel, {ceil_div(threads, kThreads), kThreads}, stream, a);
}

void join(const Joins& joins, cudaStream_t stream) {
  if (joins.count == 0) return;
  const int64_t blocks = joins.list[joins.count - 1].end_block;
  enqueue(join_kernel, {blocks, kThreads, kThreads * sizeof(float)}, stream, joins);
}

__global__ void __launch_bounds__(kThreads) chains_kernel(const ChainArgs a) {
  await_earlier_kernels();
  const int64_t n = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (n < a.pairs) describe_pair(a, a.order[n], nullptr);
}

__global__ void __launch_bounds__(kThreads) rotation_kernel(const RotationArgs a) {
  await_earlier_kernels();
  const int64_t n = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (n >= a.size) return;
  float* const cosine = a.out + n + n / a.half * a.half;
  sincosf(a.phase[n], cosine + a.half, cosine);
}

}  // namespace

int64_t count_tables(int64_t chunks, int64_t relations, int64_t channels, int64_t width) {
  const Layout layout = choose_layout(channels, width);
  return table_bytes(relations, layout) <= kSharedBytes ? count_parts(chunks, layout) : 0;
}

void forward(const SpmmArgs& a, cudaStream_t stream) {
  spmm<false>(a, {}, stream);
  Joins joins;
  add(joins, join_of_output(a));
  join(joins, stream);
}

void backward(const BackwardArgs& args, cudaStream_t stream) {
  const SpmmArgs& a = args.pass;
  const GradientArgs& g = args.gradients;
  const int64_t C = a.channels;
  spmm<true>(a, g, stream);
  if (!a.parts) relation_gradient(a, g, stream);
  if (a.gate_weight) {
    const auto [out, slots] = g.d_target_score;
    row_sum({g.by_target, C, a.d_score, g.position, out, slots}, stream);
  }

  Joins joins;  // the deepest first
  const auto add_relation = [&](const Sums& sums, int64_t width) {
    const Join tables{.num_hubs = 1,
                      .num_slots = a.parts,
                      .width = a.relations * width,
                      .slots = sums.slots,
                      .out = sums.out};
    add(joins, a.parts ? tables : join_of(g.by_relation, width, sums));
  };
  add_relation(g.d_relation_weight, C);
  add_relation(g.d_gate_weight, C);
  add_relation(g.d_phase, C * a.width / 2);
  add(joins, join_of_output(a));
  add(joins, join_of(a.side, C, g.d_source_score));
  add(joins, join_of(g.by_target, C, g.d_target_score));
  join(joins, stream);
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
