#pragma once

#include <cstddef>
#include <span>

#include "engine/cpu/load/blocks.h"
#include "engine/stats/sum.h"

namespace tdreduce::cpu {

// ScanBlock's fast way with float sums. It returns false, with the states as they were, if a sum is
// rescaled or stops being finite.
bool ScanSums(bool narrow, const Block& block, std::span<const std::byte> destination,
              Sum::State* states, double* results);

// How a running sum gets from one element to the next, as in ScanStep and ScanBlock.
struct Recurrence {
  bool reverse = false;
  double discount = 1;
  const double* resets = nullptr;
};

// The same for any recurrence. It also returns false if an element is not finite.
bool ScanDiscountedSums(const Recurrence& recurrence, bool narrow, const Block& block,
                        std::span<const std::byte> destination, Sum::State* states,
                        double* results);

}  // namespace tdreduce::cpu
