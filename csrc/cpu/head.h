// The head: logits = dropout(relu(nodes[u, 0] + nodes[v, 1] + features @ feature_weight)) @ weight.
//
// With no `weight`, the sum itself is the logits.
//
// Most kinds of chain do not occur for a given pair, so only its non-zero features are multiplied.
// A pair's logits depend on that pair alone, to the last bit.
#pragma once

#include "cpu/dense.h"

namespace trustgtn::TRUSTGTN_ISA {

// to += the sum over n < size of factors[n * step] * rows[n], skipping factors that are 0.
TRUSTGTN_INLINE void add_rows(float* to, const float* factors, int64_t step, const float* rows,
                              int64_t size, int64_t width) {
  constexpr int kBatch = 256;
  int32_t used[kBatch];
  for (int64_t n = 0; n < size;) {
    int count = 0;
#pragma GCC unroll 4
    for (const int64_t end = n + kBatch < size ? n + kBatch : size; n < end; ++n) {
      used[count] = n;
      count += bit_cast<uint32_t>(factors[n * step]) != 0;
    }
    if (count == 0) continue;
    for_each_tile<8>(width, [&]<int W, int K>(int64_t at) {
      Vec<W> total[K];
      for (int k = 0; k < K; ++k) total[k] = load<W>(to + at + k * W);
      for (int i = 0; i < count; ++i)
        for (int k = 0; k < K; ++k)
          total[k] += factors[used[i] * step] * load<W>(rows + used[i] * width + at + k * W);
      for (int k = 0; k < K; ++k) store(to + at + k * W, total[k]);
    });
  }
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
    add_rows(hidden, a.features + pair * a.num_features, 1, a.feature_weight, a.num_features, H);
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
  constexpr int64_t kPairs = 48;  // whose rows stay in the first cache while each weight sums them
  const int64_t H = a.width, F = a.num_features, T = a.levels, sums = (T + F) * H;
  const float kept = 1 / (1 - a.dropout.rate);
  prefer_huge_pages(a.d_hidden, a.pairs * H * sizeof(float));
  for_each_part(a.parts, threads, [&](int64_t part) {
    float *const d_weight = a.d_weights + part * sums, *const d_feature_weight = d_weight + T * H;
    std::memset(d_weight, 0, sums * sizeof(float));
    const int64_t end = a.pairs * (part + 1) / a.parts;
    for (int64_t first = a.pairs * part / a.parts; first < end; first += kPairs) {
      const int64_t size = first + kPairs < end ? kPairs : end - first;
      const float *grad = a.grad + first * T, *hidden = a.hidden + first * H;
      float* const d_hidden = a.d_hidden + first * H;
      for (int64_t t = 0; t < T; ++t) add_rows(d_weight + t * H, grad + t, T, hidden, size, H);
      for (int64_t n = 0; n < size; ++n)
        for_each_tile<4>(H, [&]<int W, int K>(int64_t at) {
          Vec<W> total[K]{};
          for (int64_t t = 0; t < T; ++t)
            for (int k = 0; k < K; ++k)
              total[k] += grad[n * T + t] * load<W>(a.weight + t * H + at + k * W);
          for (int k = 0; k < K; ++k) {
            const int64_t d = n * H + at + k * W;
            store(d_hidden + d, load<W>(hidden + d) == 0 ? Vec<W>{} : total[k] * kept);
          }
        });
      for (int64_t f = 0; f < F; ++f)
        add_rows(d_feature_weight + f * H, a.features + first * F + f, F, d_hidden, size, H);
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
