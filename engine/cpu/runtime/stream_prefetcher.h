#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/simd/tile.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {

// A Prefetcher for what is `ahead` of a tile. One core fetches four distant streams faster than it
// does one: 256 MiB take 6.3 ms and not 7.3 on two cores of Zen 3. So while a kernel reads one
// block of a long stretch in order, this fetches the four quarters of the next block side by side.
class StreamPrefetcher {
 public:
  static constexpr int64_t kBlockBytes = 128 << 10;

  StreamPrefetcher() = default;  // It fetches nothing.
  StreamPrefetcher(const Tile& tile, int64_t steps)
      : due_(reinterpret_cast<intptr_t>(tile.ahead.data())),
        done_(RoundUp(due_, kStreams * Prefetcher::kLine)),
        step_(CeilDiv(std::ssize(tile.ahead), steps)),
        block_mask_(tile.in_long_stretch ? kBlockBytes - 1 : 0),
        spacing_(tile.in_long_stretch ? kBlockBytes / kStreams : Prefetcher::kLine) {}

  [[gnu::always_inline]] void Step() {
    for (due_ += step_; done_ < due_; done_ += kStreams * Prefetcher::kLine) {
      const intptr_t first = (done_ | block_mask_) + 1 + ((done_ & block_mask_) >> 2);
#pragma GCC unroll 4
      for (int64_t i = 0; i < kStreams; ++i) PrefetchIntoCache(first + i * spacing_);
    }
  }

 private:
  static constexpr int64_t kStreams = 1 << 2;

  // These two are the addresses that a fetch in order would have reached.
  intptr_t due_ = 0;
  intptr_t done_ = 0;
  int64_t step_ = 0;
  intptr_t block_mask_ = 0;
  int64_t spacing_ = 0;
};

}  // namespace tdreduce::cpu
