#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/simd/tile.h"

namespace tdreduce::cpu {

// Prefetches the next tile, and the memory that this one's results will go to, a line of each with
// each step of a kernel's loop.
class Lookahead {
 public:
  Lookahead(const Tile& tile, std::span<const std::byte> destination, int64_t steps)
      : input_(tile.ahead, steps), output_(destination, steps) {}

  void Step() {
    input_.Step<Prefetcher::kLine>();
    output_.Step<Prefetcher::kLine>();
  }

 private:
  Prefetcher input_;
  Prefetcher output_;
};

}  // namespace tdreduce::cpu
