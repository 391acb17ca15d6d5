#pragma once

#include <cstdint>
#include <span>

#include "engine/cpu/simd/tile.h"

// The vectorised loops of stateless_fold.h.
namespace tdreduce::cpu {

enum class StatelessOp : uint8_t { kSum, kCompensatedSum, kProduct, kMax, kMin };

// Row i begins at elements[numbers[i] * stride], or without numbers at elements[i * stride]. It
// goes to the `width` values from (slots[i] + shift) * width on.
struct StatelessRows {
  const void* elements = nullptr;
  int64_t stride = 0;
  int64_t width = 0;
  std::span<const int64_t> numbers;  // Any beyond the slots are prefetched.
  std::span<const int64_t> slots;
  int64_t shift = 0;
};

// Folds rows into values, in order. These are int64s for that type of element, and else doubles.
// A compensated sum, which takes only doubles, adds its rounding errors to `errors`.
using StatelessLoop = void (*)(const StatelessRows& rows, void* values, double* errors);
StatelessLoop StatelessLoopFor(StatelessOp op, TileType type);

bool HasNaN(std::span<const double> values);

// means = totals / (counts[s] + extra), for `width` cells of each segment s.
void DivideSegments(const double* totals, std::span<const uint32_t> counts, double extra,
                    int64_t width, double* means);

}  // namespace tdreduce::cpu
