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

  // Reads the tensor, which must have an integer dtype and at least one element, in memory.
  static IndexBounds Of(const Tensor& index);
};

// What planners ask of an index that is not in memory, gathered part by part.
struct IndexSummary {
  static constexpr int64_t kFenceSpacing = 1 << 16;

  IndexBounds bounds;
  int64_t largest_position = 0;
  int64_t segments = 0;  // 1 plus the largest value in [0, kMaxElements), or 0 if there is none.
  uint64_t last = 0;
  // Every kFenceSpacing-th value, for as long as the index is sorted. They bound the segments that
  // a range of rows can name.
  std::vector<int64_t> fences;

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
