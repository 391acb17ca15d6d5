#include "engine/plan/segment/segment_index.h"

#include <algorithm>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "engine/plan/index_survey.h"
#include "engine/plan/lazy_elements.h"
#include "engine/plan/operand.h"
#include "engine/plan/program_builder.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"

namespace tdreduce {

absl::StatusOr<SegmentIndex> SegmentIndex::Make(const Segments& segments, bool masked,
                                                const Reserve& reserve) {
  if (segments.index.shape.size() != 1) {
    return Invalid("the index has the shape ", FormatShape(segments.index.shape),
                   "; expected one dim");
  }
  TDREDUCE_ASSIGN_OR_RETURN(const IndexSurvey survey, IndexSurvey::Make(segments.index));
  const std::optional<int64_t> count =
      segments.num_segments ? segments.num_segments : survey.tightest_bound();
  LazyElements* const lazy = segments.index.lazy;
  if (!count && lazy != nullptr) lazy->decides_shape = true;
  if (!count) return Invalid("num_segments is needed when the index comes without elements");
  if (*count < 0) return Invalid("num_segments is ", *count, "; expected 0 or more");
  SegmentIndex index;
  index.given_ = &segments.index;
  index.count_ = *count;
  index.sorted_ = survey.sorted();
  index.range_error_ = survey.CheckBelow(*count);
  if (index.range_error_.ok()) return index;
  if (!masked) return index.range_error_;
  if (lazy == nullptr) {
    TDREDUCE_RETURN_IF_ERROR(index.Repair(segments.num_segments.has_value(), reserve));
  } else {
    index.count_ = segments.num_segments.value_or(lazy->index->segments);
  }
  return index;
}

// A row without a segment gets that of the row before it, so that a sorted index stays so.
absl::Status SegmentIndex::Repair(bool count_is_given, const Reserve& reserve) {
  if (reserve) TDREDUCE_RETURN_IF_ERROR(reserve(given_->bytes()));
  copy_ = std::make_shared<std::vector<std::byte>>(given_->bytes());
  VisitDType(given_->dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const std::span copy(reinterpret_cast<T*>(copy_->data()), rows());
      const int64_t bound = count_is_given ? count_ : kMaxElements;
      int64_t needed = 0;
      T last = 0;
      std::ranges::transform(std::span(static_cast<const T*>(given_->data), rows()), copy.begin(),
                             [&](T value) {
                               if (std::cmp_less(value, 0) || std::cmp_greater_equal(value, bound))
                                 return last;
                               needed = std::max(needed, static_cast<int64_t>(value) + 1);
                               return last = value;
                             });
      if (!count_is_given) count_ = needed;
      sorted_ = std::ranges::is_sorted(copy);
    }
  });
  return absl::OkStatus();
}

absl::Status SegmentIndex::CheckMask(const Tensor& mask, size_t dim) {
  if (range_error_.ok() || !IsGiven(mask)) return absl::OkStatus();
  // Without segments there is no step that could find out, so the mask is surveyed like weights,
  // which brings it into memory unless it is huge.
  if (count_ == 0 && mask.lazy != nullptr && !mask.lazy->weights) {
    mask.lazy->is_weights = true;
    return absl::OkStatus();
  }
  if (copy_ == nullptr || mask.data == nullptr) return count_ > 0 ? absl::OkStatus() : range_error_;
  const auto [outer, inner] = OuterAndInner(mask.shape, dim);
  const int64_t length = mask.shape[dim];
  const auto view = std::tuple(mask.data, outer, length, inner);
  if (std::exchange(checked_mask_, view) == view) return absl::OkStatus();
  for (int64_t row = 0; row < rows(); ++row) {
    const auto bits = LoadElement<uint64_t>(given_->dtype, given_->data, row);
    if (bits < static_cast<uint64_t>(count_)) continue;
    for (int64_t block = 0; block < outer; ++block) {
      const uint8_t* first =
          static_cast<const uint8_t*>(mask.data) + (block * length + row % length) * inner;
      if (std::any_of(first, first + inner, [](uint8_t byte) { return byte != 0; })) {
        return IndexOutOfRange(*given_, row, bits, count_);
      }
    }
    if (length == 1) break;
  }
  return absl::OkStatus();
}

Routing SegmentIndex::AddTo(Program& program) const {
  Tensor index = *given_;
  if (copy_ != nullptr) index.data = copy_->data();
  Routing routing{
      .index = AddInput(index, program),
      .axes = {{rows(), 1, 1, 0}},
      .routed_rows = rows(),
      .segments = std::max<int64_t>(count_, 1),  // A softmax has results even without any.
      .sorted = sorted_};
  if (!range_error_.ok()) {
    if (copy_ != nullptr) program.inputs.push_back(BufferOf(*given_));
    routing.unrepaired_index = static_cast<int32_t>(program.inputs.size() - 1);
  }
  return routing;
}

}  // namespace tdreduce
