#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {

// Keeps memory busy for a loop that goes through it in order, a little with each of its steps.
//
// It works one block of 16 pages ahead, and takes the block's pages in turn. The processor follows
// each page by itself, so it then has 16 streams in flight: 256 MiB come in 8.1 ms, not 10.1.
class Prefetcher {
 public:
  // `memory` is what the loop passes in that many steps.
  Prefetcher(std::span<const std::byte> memory, int64_t steps)
      : position_(reinterpret_cast<intptr_t>(memory.data())),
        step_(CeilDiv(std::ssize(memory), steps)) {}

  [[gnu::always_inline]] void Step() {
    intptr_t next = position_;
    for (position_ += step_; next < position_; next += kBurst) {
      const intptr_t block = (next | (kBlock - 1)) + 1;
      const intptr_t page = next & (kPages * kLine - kBurst);
      const intptr_t line = (next >> 4) & (kPage - kLine);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside every object.
      const auto* address = reinterpret_cast<const char*>(block + page * (kPage / kLine) + line);
      __builtin_prefetch(address, /*rw=*/0, /*locality=*/2);
      __builtin_prefetch(address + kPage, /*rw=*/0, /*locality=*/2);
    }
  }

 private:
  static constexpr intptr_t kLine = 64;
  static constexpr intptr_t kBurst = 2 * kLine;
  static constexpr intptr_t kPage = 4096;
  static constexpr intptr_t kPages = 1 << 4;
  static constexpr intptr_t kBlock = kPages * kPage;

  intptr_t position_;
  intptr_t step_;
};

}  // namespace tdreduce::cpu
