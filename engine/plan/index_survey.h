#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// The error for the index's `position`-th element, whose `bits` are not in [0, bound).
absl::Status IndexOutOfRange(const Tensor& index, int64_t position, uint64_t bits, int64_t bound);

// What decides whether an index is safe for the kernels, which check nothing.
struct IndexBounds {
  uint64_t largest = 0;  // Negative values wrap to above every bound.
  bool sorted = true;

  // The tensor has an integer dtype and elements.
  static IndexBounds Of(const Tensor& index);
};

// What planners ask of an index that is not in memory, gathered part by part.
struct IndexSummary {
  static constexpr int64_t kFenceSpacing = 1 << 16;

  IndexBounds bounds;
  int64_t largest_position = 0;
  int64_t segments = 0;  // The least bound for the values that are not negative or absurd.
  uint64_t last = 0;
  std::vector<int64_t> fences;  // While it is sorted, each kFenceSpacing-th value.

  // The parts come in order; this one begins at element `first`.
  void Add(const Tensor& part, int64_t first);
};

// What one pass over an index tensor tells.
class IndexSurvey {
 public:
  // `index` must outlive the survey. While its elements are not known, any bound is taken to hold.
  static absl::StatusOr<IndexSurvey> Make(const Tensor& index);

  // Names the position and value of an element that is not in [0, bound): the first, if the index
  // is in memory, and otherwise the largest.
  absl::Status CheckBelow(int64_t bound) const;

  // The least bound that would hold, if the elements are known.
  std::optional<int64_t> tightest_bound() const;

  bool sorted() const { return bounds_ && bounds_->sorted; }

 private:
  const Tensor* index_ = nullptr;
  std::optional<IndexBounds> bounds_;
};

}  // namespace tdreduce
