#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/cpu/tile.h"

namespace tdreduce::cpu {

// Prefetches the next tile, and the memory that this one's results will go to, a line with each
// step of a kernel's loop. It is for kernels that are slower than memory, where a Prefetcher's own
// arithmetic would cost more than it gains.
class Lookahead {
 public:
  Lookahead(const Tile& tile, std::span<const std::byte> destination, int64_t steps)
      : input_(tile.ahead.data()),
        input_step_(std::ssize(tile.ahead) / steps),
        output_(destination.data()),
        output_step_(std::ssize(destination) / steps) {}

  void Step() {
    __builtin_prefetch(input_, /*rw=*/0, /*locality=*/2);
    __builtin_prefetch(output_, /*rw=*/0, /*locality=*/2);
    input_ += input_step_;
    output_ += output_step_;
  }

 private:
  const std::byte* input_;
  int64_t input_step_;
  const std::byte* output_;
  int64_t output_step_;
};

}  // namespace tdreduce::cpu
