// relation_spmm on a GPU.
//
// A group of lanes takes a chunk in one channel. Each lane weighs one edge, so a gate is computed
// once; then the group reads those edges' rows together, several at a time to hide the latency. A
// run of one relation is summed in registers and rotated once. Rows wider than the group are
// walked once per tile of columns.
//
// The backward is the same walk over the transposed graph. Its one extra product per edge,
// <gradient, rotated x>, is the gradient of the edge's weight, from which all the others follow.
// Each thread keeps its own sums for every relation in shared memory, so none needs an atomic.
// Where R is too large for that, a second kernel walks the edges by relation.
//
// Only Extended kernels look for a relation_vector, an edge_factor and a shared x. The gradient of
// the first always comes from the second kernel.
#pragma once

#include "cuda/features.cuh"
#include "cuda/warp.cuh"

namespace trustgtn::gpu {

// w = relation_weight * base + gate_weight * gate, where base and gate carry the edge's scale.
// slope is the derivative of w by the score. All are 0 for a hidden edge.
struct Weight {
  float w, base, gate, slope;

  __device__ Weight operator*(float factor) const {
    return {w * factor, base * factor, gate * factor, slope * factor};
  }
};

// The edge_factor of an edge of the pass's side.
__device__ inline float factor_of(const SpmmArgs& a, int edge, unsigned channel) {
  const int64_t place = __ldg(a.side.order + edge);
  return __ldg(a.edge_factor + (a.factor_channels == 1 ? place : place * a.channels + channel));
}

// An edge as seen from its row. One that is hidden, or past the chunk's end, has relation -1 and
// leads to node 0, whose row is then always in the cache, and is never used.
struct Link {
  int neighbor = 0, relation = -1;
  float scale = 0, base = 0;

  static __device__ Link of(const Side& side, int edge, int neighbor, int relation) {
    const float scale = side.scale ? __ldg(side.scale + edge) : 1.f;
    const float weight = side.weight ? __ldg(side.weight + edge) : 1.f;
    return scale == 0 ? Link{} : Link{neighbor, relation, scale, scale * weight};
  }

  __device__ bool visible() const { return relation >= 0; }

  __device__ Weight weigh(const SpmmArgs& a, int row, unsigned channel, unsigned C) const {
    if (!visible()) return {};
    const auto of = [&](const float* table, unsigned index) {
      return __ldg(table + (uint64_t{index} * C + channel));
    };
    const float relation_weight = of(a.relation_weight, relation);
    if (!a.gate_weight) return {relation_weight * base, base, 0, 0};
    const float gate_weight = of(a.gate_weight, relation);
    const float score = of(a.row_score, row) + of(a.neighbor_score, neighbor);
    const float below = __expf(score > 0 ? 0.f : score);  // fminf would drop a NaN
    const float gate = __expf(score > 0 ? -score : 1 - below) * scale;
    return {relation_weight * base + gate_weight * gate, base, gate, -gate_weight * gate * below};
  }
};

// For sums over all of D. The same thread comes back with every tile of columns.
__device__ inline void add_tile(float* to, float value, int tile) {
  *to = tile ? *to + value : value;
}

// One lane's share of one relation's gradients.
template <int V>
struct RelationSums {
  float weight, gate, phase[V];

  template <int G>
  __device__ void write(const SpmmArgs& a, const GradientArgs& g, const Chunk& chunk,
                        const Seat<G>& seat, const Share<V>& share, int tile) const {
    const float d_weight = group_sum<G>(weight), d_gate = group_sum<G>(gate);
    if (chunk.row < 0 || !share.inside) return;
    const int c = seat.channel;
    if (seat.lane == 0) {
      add_tile(destination(g.d_relation_weight, chunk, a.channels) + c, d_weight, tile);
      if (a.gate_weight)
        add_tile(destination(g.d_gate_weight, chunk, a.channels) + c, d_gate, tile);
    }
    if (!a.rotation) return;
    float* to = destination(g.d_phase, chunk, share.stride / 2) + c * share.half + share.column;
    for (int k = 0; k < V; ++k) to[k] = phase[k];
  }
};

// The RelationSums of a block's threads for one relation, laid out so that no banks conflict.
template <int V>
struct Table {
  float weight[kThreads], gate[kThreads], phase[V][kThreads];

  static __device__ Table& of(int relation) { return reinterpret_cast<Table*>(shared)[relation]; }

  __device__ void clear(int thread) {
    weight[thread] = gate[thread] = 0;
    for (int k = 0; k < V; ++k) phase[k][thread] = 0;
  }

  __device__ void add_to(RelationSums<V>& sums, int thread) const {
    sums.weight += weight[thread];
    sums.gate += gate[thread];
    for (int k = 0; k < V; ++k) sums.phase[k] += phase[k][thread];
  }
};

// Adds up the teams' tables into the block's slots. The teams share the relations.
template <int V, int G>
__device__ void write_table(const SpmmArgs& a, const GradientArgs& g, const Layout& layout,
                            const Seat<G>& seat, const Share<V>& share, int tile) {
  const int R = a.relations;
  __syncthreads();
  for (int r = seat.team; __any_sync(kAllLanes, r < R); r += seat.teams) {
    RelationSums<V> sums{};
#pragma unroll 1
    for (int thread = threadIdx.x % layout.team; r < R && thread < kThreads; thread += layout.team)
      Table<V>::of(r).add_to(sums, thread);
    const Chunk slot{.row = r < R ? r : -1, .first = 0, .length = 0, .slot = seat.part * R + r};
    sums.write(a, g, slot, seat, share, tile);
  }
  __syncthreads();
}

// Sums one tile of one chunk in one channel.
template <class T, int V, int G, bool Backward, bool Extended>
__device__ void walk(const SpmmArgs& a, const GradientArgs& g, const Layout& layout,
                     const Chunk chunk, const Seat<G>& seat, const Share<V>& share, int tile) {
  constexpr int kAhead = sizeof(T) == 2 && G >= 8 ? 8 : 4;  // rows in flight
  const Side& side = a.side;
  const bool tabled = Backward && a.parts;
  const bool has_vector = Extended && a.relation_vector, factored = Extended && a.edge_factor;
  const Share<V> of_x = Extended && a.shared_x ? share.of_one_channel(layout) : share;
  const Share<V>& of_gathered = Backward ? share : of_x;

  Features<V> total{}, run{}, x{};
  Features<V> transform{}, y{};  // the current run's rotation or vector, and what it makes of x
  if (Backward) y = x = of_x.read(static_cast<const T*>(a.x), max(chunk.row, 0)).widen();
  int current = -1;  // the run's relation; with no transform the whole chunk is one run
  float d_row_score = 0;

  const auto end_run = [&] {
    if (current < 0) return;
    if (tabled)
      for (int k = 0; k < V; ++k) Table<V>::of(current).phase[k][threadIdx.x] += y.cross(run, k);
    total.add(1, has_vector ? run.times(transform) : run.template rotated<Backward>(transform));
    run = {};
  };

  for (int done = 0; __any_sync(kAllLanes, done < chunk.length); done += G) {
    const int edge = chunk.first + done + seat.lane, left = chunk.length - done;
    Link link;
    if (seat.lane < left)
      link = Link::of(side, edge, __ldg(side.neighbor + edge), __ldg(side.relation + edge));

    Packed<T, V> rows[kAhead];
    const auto fetch = [&](int first) {
#pragma unroll
      for (int k = 0; k < kAhead; ++k)
        rows[k] = of_gathered.read(static_cast<const T*>(a.gathered),
                                   from_lane<G>(link.neighbor, first + k));
    };
    fetch(0);  // before weighing, so that the rows and the scores travel together
    const Weight before_factor = link.weigh(a, chunk.row, seat.channel, layout.channels);
    const Weight weight = factored && link.visible()
                              ? before_factor * factor_of(a, edge, seat.channel)
                              : before_factor;

    float d_w = 0;
    for (int first = 0;;) {
      float dots[kAhead];
#pragma unroll
      for (int k = 0; k < kAhead; ++k) {
        const int relation = from_lane<G>(link.relation, first + k);
        const float w = from_lane<G>(weight.w, first + k);
        if ((a.rotation || has_vector) && relation > current) {  // relations ascend within a row
          end_run();
          current = relation;
          transform = share.read(has_vector ? a.relation_vector : a.rotation, relation).widen();
          if (Backward) y = has_vector ? x.times(transform) : x.rotated(transform);
        }
        const Features<V> row = rows[k].widen();
        if (relation >= 0) run.add(w, row);
        if (Backward) dots[k] = share.inside ? y.dot(row) : 0;
      }
      const bool ours = seat.lane >= first;  // and overwritten if a later step has our edge
      first += kAhead;
      const bool more = first < G && __any_sync(kAllLanes, first < left);
      if (more) fetch(first);
      if (Backward) {
        const float dot = group_sums<G>(dots);
        if (ours && link.visible()) d_w = dot;
      }
      if (!more) break;
    }

    if (Backward && factored && link.visible()) {
      const int64_t place = __ldg(side.order + edge);
      add_tile(a.d_edge_factor + place * layout.channels + seat.channel, d_w * before_factor.w,
               tile);
    }
    if (tabled && link.visible()) {
      Table<V>::of(link.relation).weight[threadIdx.x] += d_w * weight.base;
      Table<V>::of(link.relation).gate[threadIdx.x] += d_w * weight.gate;
    }
    if (Backward && a.gate_weight && seat.lane < left) {
      add_tile(a.d_score + int64_t{edge} * layout.channels + seat.channel, d_w * weight.slope,
               tile);
      d_row_score += d_w * weight.slope;
    }
  }

  end_run();
  total.add(1, run);
  if (chunk.slot >= 0)
    share.write(a.slots, chunk.slot, total);
  else if (chunk.row >= 0)
    share.write(static_cast<T*>(a.out), chunk.row, total);
  if (Backward && a.gate_weight) {
    d_row_score = group_sum<G>(d_row_score);
    if (seat.lane == 0 && chunk.row >= 0)
      add_tile(destination(g.d_source_score, chunk, a.channels) + seat.channel, d_row_score, tile);
  }
}

template <class T, int V, int G, bool Backward, bool Extended>
__global__ void __launch_bounds__(kThreads)
    spmm_kernel(const SpmmArgs a, const GradientArgs g, const Layout layout) {
  const Seat<G> seat(layout);
  const bool tabled = Backward && a.parts;
  for (unsigned tile = 0; tile < layout.half; tile += G * V) {
    const Share<V> share(layout, seat.channel, tile + seat.lane * V);
#pragma unroll 1
    for (int r = 0; tabled && r < int(a.relations); ++r) Table<V>::of(r).clear(threadIdx.x);
    seat.for_each_chunk(a.side.chunks, a.side.num_chunks, [&](const Chunk chunk) {
      walk<T, V, G, Backward, Extended>(a, g, layout, chunk, seat, share, tile);
    });
    if (tabled) write_table(a, g, layout, seat, share, tile);
  }
}

// The relations' gradients with no table: a chunk has one relation, so its sums fit in registers.
template <class T, int V, int G, bool Extended>
__global__ void __launch_bounds__(kThreads)
    relation_gradient_kernel(const SpmmArgs a, const GradientArgs g, const Layout layout) {
  constexpr int kAhead = 2;  // edges in flight, of two rows each
  const Seat<G> seat(layout);
  for (unsigned tile = 0; tile < layout.half; tile += G * V) {
    const Share<V> share(layout, seat.channel, tile + seat.lane * V);
    const Share<V> of_x = Extended && a.shared_x ? share.of_one_channel(layout) : share;
    const bool has_vector = Extended && a.relation_vector;
    seat.for_each_chunk(g.by_relation.chunks, g.by_relation.num_chunks, [&](const Chunk chunk) {
      const float* const table = has_vector ? a.relation_vector : a.rotation;
      const auto transform = table ? share.read(table, max(chunk.row, 0)).widen() : Features<V>{};
      Features<V> d_vector{};
      RelationSums<V> sums{};
      for (int done = 0; __any_sync(kAllLanes, done < chunk.length); done += G) {
        Edge edge{};
        Link link;
        if (done + seat.lane < chunk.length) {
          edge = g.by_relation.edges[chunk.first + done + seat.lane];
          link = Link::of(a.side, edge.place, edge.target, chunk.row);
        }
        Weight weight = link.weigh(a, edge.source, seat.channel, layout.channels);
        if (Extended && a.edge_factor && link.visible())
          weight = weight * factor_of(a, edge.place, seat.channel);
        const int source = link.visible() ? edge.source : 0;

#pragma unroll 1
        for (int first = 0; first < G; first += kAhead) {
          Packed<T, V> xs[kAhead], grads[kAhead];
#pragma unroll
          for (int k = 0; k < kAhead; ++k) {
            xs[k] = of_x.read(static_cast<const T*>(a.x), from_lane<G>(source, first + k));
            grads[k] = share.read(static_cast<const T*>(a.gathered),
                                  from_lane<G>(link.neighbor, first + k));
          }
#pragma unroll
          for (int k = 0; k < kAhead; ++k) {
            const float w = from_lane<G>(weight.w, first + k);
            const float base = from_lane<G>(weight.base, first + k);
            const float gate = from_lane<G>(weight.gate, first + k);
            if (from_lane<G>(link.relation, first + k) < 0 || !share.inside) continue;
            const Features<V> x = xs[k].widen(), grad = grads[k].widen();
            const Features<V> y = has_vector   ? x.times(transform)
                                  : a.rotation ? x.rotated(transform)
                                               : x;
            const float dot = y.dot(grad);
            sums.weight += dot * base;
            sums.gate += dot * gate;
            for (int i = 0; i < V; ++i) sums.phase[i] += w * y.cross(grad, i);
            if (has_vector) d_vector.add(w, x.times(grad));
          }
        }
      }
      sums.write(a, g, chunk, seat, share, tile);
      if (has_vector && chunk.slot >= 0)
        share.write(g.d_relation_vector.slots, chunk.slot, d_vector);
      else if (has_vector && chunk.row >= 0)
        share.write(g.d_relation_vector.out, chunk.row, d_vector);
    });
  }
}

}  // namespace trustgtn::gpu
