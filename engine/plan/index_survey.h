#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "tdreduce/tensor.h"

namespace tdreduce {

// The error for the index's `position`-th element, which is not in [0, bound).
absl::Status IndexOutOfRange(const Tensor& index, int64_t position, int64_t bound);

// What one pass over an index tensor tells. No kernel checks an index again.
class IndexSurvey {
 public:
  // `index` must outlive the survey. Without `data`, any bound is taken to hold.
  static absl::StatusOr<IndexSurvey> Make(const Tensor& index);

  // Names the position and value of the first element that is not in [0, bound).
  absl::Status CheckBelow(int64_t bound) const;

  // The least bound that would hold, if the elements are known.
  std::optional<int64_t> tightest_bound() const;

  bool sorted() const { return sorted_; }

 private:
  const Tensor* index_ = nullptr;
  uint64_t largest_ = 0;  // Negative values wrap to above every bound.
  bool sorted_ = false;
};

}  // namespace tdreduce
