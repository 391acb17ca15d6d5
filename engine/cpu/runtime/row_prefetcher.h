#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace tdreduce::cpu {

// Rows in no order defeat the processor's own prefetching, until it is some way into a long one.
class RowPrefetcher {
 public:
  explicit RowPrefetcher(int64_t row_bytes)
      : bytes_(std::min(row_bytes, 16 * kLine)),
        distance_(std::min<int64_t>(64 * kLine / bytes_, 32)) {}

  // How many rows before its use a row should be fetched.
  int64_t distance() const { return distance_; }

  [[gnu::always_inline]] void Fetch(const void* row) const {
    const auto* first = static_cast<const std::byte*>(row);
    for (int64_t offset = bytes_ - 1; offset >= int64_t{sizeof(double)}; offset -= kLine) {
      __builtin_prefetch(first + offset, /*rw=*/0, /*locality=*/2);
    }
    __builtin_prefetch(first, /*rw=*/0, /*locality=*/2);
  }

 private:
  static constexpr int64_t kLine = 64;

  int64_t bytes_;
  int64_t distance_;
};

}  // namespace tdreduce::cpu
