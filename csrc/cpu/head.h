// The head: logits = dropout(relu(nodes[u, 0] + nodes[v, 1] + features @ feature_weight)) @ weight.
//
// With no `weight`, the sum itself is the logits.
//
// Most kinds of chain do not occur for a given pair, so only its non-zero features are multiplied.
// A pair's logits depend on that pair alone, to the last bit.
#pragma once

#include "cpu/dense.h"

namespace trustgtn::TRUSTGTN_ISA {

// Calls body(indices, count) with the positions of the non-zero values, a batch at a time, and at
// least once.
template <class Body>
TRUSTGTN_INLINE void for_nonzeros(const float* values, int64_t size, Body body) {
  constexpr int kBatch = 256;
  int32_t indices[kBatch];
  int64_t at = 0;
  do {
    int count = 0;
    for (const int64_t end = at + kBatch < size ? at + kBatch : size; at < end; ++at) {
      indices[count] = at;
      count += bit_cast<uint32_t>(values[at]) != 0;
    }
    body(indices, count);
  } while (at < size);
}

// to += the sum over n < count of factors[index(n)] * rows[index(n)].
template <class Index>
TRUSTGTN_INLINE void add_rows(float* to, int64_t width, const float* factors, const float* rows,
                              int count, Index index) {
  for_each_tile<8>(width, [&]<int W, int K>(int64_t at) {
    Vec<W> total[K];
    for (int k = 0; k < K; ++k) total[k] = load<W>(to + at + k * W);
    for (int n = 0; n < count; ++n)
      for (int k = 0; k < K; ++k)
        total[k] += factors[index(n)] * load<W>(rows + index(n) * width + at + k * W);
    for (int k = 0; k < K; ++k) store(to + at + k * W, total[k]);
  });
}

// rows[index(n)] += factors[index(n)] * from, for each n < count: the transpose of add_rows.
template <class Index>
TRUSTGTN_INLINE void add_to_rows(const float* from, int64_t width, const float* factors,
                                 float* rows, int count, Index index) {
  for_each_tile<8>(width, [&]<int W, int K>(int64_t at) {
    Vec<W> tile[K];
    for (int k = 0; k < K; ++k) tile[k] = load<W>(from + at + k * W);
    for (int n = 0; n < count; ++n) {
      const float factor = factors[index(n)];
      float* const row = rows + index(n) * width + at;
      for (int k = 0; k < K; ++k) add_to(row + k * W, factor * tile[k]);
    }
  });
}

TRUSTGTN_INLINE void prefetch_row(const float* row, int64_t width) {
  for (int64_t at = 0; at < width; at += 16) __builtin_prefetch(row + at);
}

inline void head(const HeadArgs& args, int threads) {
  prefer_huge_pages(args.hidden, args.pairs * args.width * sizeof(float));
  for_each_row(args.pairs, threads, [a = args](int64_t pair) {
    const int64_t H = a.width, next = pair + 2 < a.pairs ? pair + 2 : pair;
    const auto truster = [&](int64_t p) { return a.nodes + a.source[p] * 2 * H; };
    const auto trustee = [&](int64_t p) { return a.nodes + a.target[p] * 2 * H + H; };
    prefetch_row(truster(next), H);
    prefetch_row(trustee(next), H);

    float* const hidden = a.hidden + pair * H;
    const float *u = truster(pair), *v = trustee(pair);
    for_each_vector(H,
                    [&]<int W>(int64_t d) { store(hidden + d, load<W>(u + d) + load<W>(v + d)); });
    if (!a.weight) return;
    const float* features = a.features + pair * a.num_features;
    for_nonzeros(features, a.num_features, [&](const int32_t* indices, int count) {
      add_rows(hidden, H, features, a.feature_weight, count, [&](int n) { return indices[n]; });
    });
    for_each_vector(H, [&]<int W>(int64_t d) {
      Vec<W> h = load<W>(hidden + d);
      h = h < 0 ? Vec<W>{} : h;
      store(hidden + d, a.dropout.rate > 0 ? h * dropout_factor<W>(a.dropout, pair * H + d) : h);
    });
    for (int64_t level = 0; level < a.levels; ++level)
      a.logits[pair * a.levels + level] = sum_over(H, [&]<int W>(int64_t d) {
        return load<W>(hidden + d) * load<W>(a.weight + level * H + d);
      });
  });
}

// From the logits' gradient to those of the hidden layer's input and of both weights.
inline void hidden_backward(const HeadArgs a, int threads) {
  const int64_t H = a.width, sums = (a.levels + a.num_features) * H;
  const auto all = [](int n) { return n; };
  prefer_huge_pages(a.d_hidden, a.pairs * H * sizeof(float));
  for_each_part(a.parts, threads, [&](int64_t part) {
    float *const d_weight = a.d_weights + part * sums, *const d_features = d_weight + a.levels * H;
    const float kept = 1 / (1 - a.dropout.rate);
    std::memset(d_weight, 0, sums * sizeof(float));
    for (int64_t pair = a.pairs * part / a.parts; pair < a.pairs * (part + 1) / a.parts; ++pair) {
      const float *grad = a.grad + pair * a.levels, *hidden = a.hidden + pair * H;
      float* const d_hidden = a.d_hidden + pair * H;
      add_to_rows(hidden, H, grad, d_weight, a.levels, all);
      for_each_vector(H, [&]<int W>(int64_t d) {
        Vec<W> total{};
        for (int64_t level = 0; level < a.levels; ++level)
          total += grad[level] * load<W>(a.weight + level * H + d);
        store(d_hidden + d, load<W>(hidden + d) == 0 ? Vec<W>{} : total * kept);
      });
      const float* features = a.features + pair * a.num_features;
      for_nonzeros(features, a.num_features, [&](const int32_t* indices, int count) {
        add_to_rows(d_hidden, H, features, d_features, count, [&](int n) { return indices[n]; });
      });
    }
  });
}

inline void head_backward(const HeadArgs& args, int threads) {
  const HeadArgs a = args;
  const int64_t H = a.width;
  if (a.weight) hidden_backward(a, threads);
  prefer_huge_pages(a.d_nodes, a.num_nodes * 2 * H * sizeof(float));
  // A part owns a range of nodes in one role, so its sums need no atomics and have a fixed order.
  const int64_t ranges = (threads + 1) / 2;
  for_each_part(2 * ranges, threads, [&](int64_t part) {
    const int64_t role = part % 2, first = a.num_nodes * (part / 2) / ranges;
    const int64_t end = a.num_nodes * (part / 2 + 1) / ranges;
    const int64_t* node = role ? a.target : a.source;
    const auto row = [&](int64_t n) { return a.d_nodes + (n * 2 + role) * H; };
    for (int64_t n = first; n < end; ++n) std::memset(row(n), 0, H * sizeof(float));
    for (int64_t pair = 0; pair < a.pairs; ++pair) {
      if (node[pair] < first || node[pair] >= end) continue;
      float* const to = row(node[pair]);
      for_each_vector(
          H, [&]<int W>(int64_t d) { add_to(to + d, load<W>(a.d_hidden + pair * H + d)); });
    }
  });
}

}  // namespace trustgtn::TRUSTGTN_ISA
