#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/plan/program.h"

namespace tdreduce::cpu {

// Rows of `length` elements, picked by number.
struct RowList {
  // Those past the ones that a window needs are the next window's, and are prefetched.
  std::span<const int64_t> numbers;
  int64_t length = 0;
};

// A 2-D piece of an input of at most kTileElements, or more if it is only read where it lies, in
// elements from the input's start.
struct Window {
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t stride = 0;

  // If set, the window is gathered instead: its elements, in row-major order, are those at
  // outer + inner for each of `outer_offsets` and each of `inner_offsets`.
  std::span<const int64_t> outer_offsets;
  std::span<const int64_t> inner_offsets;

  // Or, if this is set, they are those of the rows that begin at offset + number * stride.
  RowList list;

  bool listed() const { return !list.numbers.empty(); }
  bool gathered() const { return !inner_offsets.empty() || listed(); }
  bool contiguous() const { return !gathered() && (rows == 1 || stride == width); }
  int64_t elements() const { return rows * width; }

  // Where it begins, unless it is listed.
  int64_t first() const {
    return inner_offsets.empty() ? offset : offset + outer_offsets.front() + inner_offsets.front();
  }
  // Whether it takes up about as much memory as it has elements, in whatever order.
  bool dense() const {
    if (inner_offsets.empty()) return contiguous();
    return offset + outer_offsets.back() + inner_offsets.back() < first() + 2 * elements();
  }
  // Where the next window most likely lies, if that can be told.
  std::span<const std::byte> Ahead(const InputBuffer& input, bool backward = false) const {
    const int64_t next = first() + (backward ? -elements() : elements());
    if (!dense() || next < 0 || next + elements() > input.elements) return {};
    const int64_t size = SizeOf(input.dtype);
    return {input.data + next * size, static_cast<size_t>(elements() * size)};
  }
};

}  // namespace tdreduce::cpu
