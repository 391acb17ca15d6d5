#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {

// Fetches into L2, since two tiles overflow an L1 of 32 KiB: on Zen 4, fetching into L1 makes
// columns 1.5 times as slow. The address is a number because it may lie outside every object.
[[gnu::always_inline]] inline void PrefetchIntoCache(intptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), /*rw=*/0, /*locality=*/2);
}

// Keeps memory busy for a loop, by fetching a little of what comes next with each of its steps.
class Prefetcher {
 public:
  static constexpr int64_t kLine = 64;

  // That many steps go through `memory`, moved on by `lead` bytes. If it is empty they stay on the
  // stack, since an unmapped address would cost a walk of the page tables each time.
  Prefetcher(std::span<const std::byte> memory, int64_t steps, int64_t lead = 0)
      : next_(memory.empty() ? reinterpret_cast<intptr_t>(__builtin_frame_address(0))
                             : reinterpret_cast<intptr_t>(memory.data()) + lead),
        step_(CeilDiv(std::ssize(memory), steps)) {}

  // For a loop that reads at most kBytes in a step.
  template <int64_t kBytes>
  [[gnu::always_inline]] void Step() {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kBytes; i += kLine) PrefetchIntoCache(next_ + i);
    next_ += step_;
  }

  // For steps of any size.
  [[gnu::always_inline]] void Step() {
    for (int64_t i = 0; i < step_; i += kLine) PrefetchIntoCache(next_ + i);
    next_ += step_;
  }

 private:
  intptr_t next_;
  int64_t step_;
};

}  // namespace tdreduce::cpu
