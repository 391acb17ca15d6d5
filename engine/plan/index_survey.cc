#include "engine/plan/index_survey.h"

#include <algorithm>

#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {

absl::StatusOr<IndexSurvey> IndexSurvey::Make(const Tensor& index) {
  const absl::StatusOr<int64_t> count = CheckedElements(index.shape);
  if (!count.ok()) return Within("index", count.status());
  IndexSurvey survey;
  survey.index_ = &index;
  if (*count == 0) return survey;
  if (!IsSignedInteger(index.dtype) && !IsUnsignedInteger(index.dtype)) {
    return Invalid("the index has the dtype ", DTypeName(index.dtype), "; expected an integer one");
  }
  if (index.data == nullptr) return survey;
  VisitDType(index.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const std::span values(static_cast<const T*>(index.data), *count);
      survey.sorted_ = std::ranges::is_sorted(values);
      // Of sorted values, the first is negative if any is, and otherwise the last is the largest.
      const T ends[] = {values.front(), values.back()};
      uint64_t largest = 0;
      for (const T value : survey.sorted_ ? std::span<const T>(ends) : values) {
        largest = std::max(largest, static_cast<uint64_t>(value));
      }
      survey.largest_ = largest;
    }
  });
  return survey;
}

std::optional<int64_t> IndexSurvey::tightest_bound() const {
  if (index_->elements() == 0) return 0;
  if (index_->data == nullptr) return std::nullopt;
  return static_cast<int64_t>(std::min<uint64_t>(largest_, kMaxElements - 1)) + 1;
}

absl::Status IndexSurvey::CheckBelow(int64_t bound) const {
  const Tensor& index = *index_;
  if (index.data == nullptr || index.elements() == 0 || largest_ < static_cast<uint64_t>(bound)) {
    return absl::OkStatus();
  }
  int64_t position = 0;
  const auto bits = [&] { return LoadElement<uint64_t>(index.dtype, index.data, position); };
  while (bits() < static_cast<uint64_t>(bound)) ++position;
  const bool negative = IsSignedInteger(index.dtype) && static_cast<int64_t>(bits()) < 0;
  return Invalid("the index at ", FormatPosition(index.shape, position), " is ",
                 negative ? absl::StrCat(static_cast<int64_t>(bits()), "; expected 0 or more")
                          : absl::StrCat(bits(), "; expected less than ", bound));
}

}  // namespace tdreduce
