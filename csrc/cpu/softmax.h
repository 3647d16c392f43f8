// edge_softmax on the CPU: threads share the chunks, and SIMD lanes the channels.
#pragma once

#include <initializer_list>

#include "cpu/block.h"
// After the block, whose vectors it uses.
#include "common/softmax.h"

namespace trustgtn::TRUSTGTN_TARGET {

inline void softmax(const SoftmaxArgs& args, int threads) {
  using enum SoftmaxStage;
  for (const SoftmaxStage stage : {kChunks, kHubs, kChunksOfHubs})
    for_each_range(count_items(args, stage), 256, threads, [&](int64_t first, int64_t end) {
      const SoftmaxArgs a = args;  // which no store can change, so its fields stay in registers
      for_each_tile<1>(a.channels, [&]<int W, int>(int64_t c) {
        for (int64_t item = first; item < end; ++item) EdgeSoftmax<W>{a, c}.run(stage, item);
      });
    });
}

}  // namespace trustgtn::TRUSTGTN_TARGET
