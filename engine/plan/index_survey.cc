#include "engine/plan/index_survey.h"

#include <algorithm>
#include <span>

#include "engine/plan/lazy_elements.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce {
namespace {

// The survey runs on one thread before any other work. One thread reads memory a third faster from
// several places by turns than from one place.
constexpr size_t kStreams = 4;
constexpr size_t kStep = 8;
constexpr size_t kBytesAhead = 1024;

// Calls `visit(first)` for steps that cover the start of the values, until it returns false. At
// least one value follows the last step. Returns how many values the steps would cover.
template <class T, class Visitor>
size_t ForEachStep(std::span<const T> values, Visitor visit) {
  const size_t length = (values.size() - 1) / (kStreams * kStep) * kStep;
  for (size_t i = 0; i < length; i += kStep) {
    const size_t ahead = std::min(i + kBytesAhead / sizeof(T), length);
    for (size_t stream = 0; stream < kStreams; ++stream) {
      __builtin_prefetch(&values[stream * length + ahead]);
      if (!visit(&values[stream * length + i])) return kStreams * length;
    }
  }
  return kStreams * length;
}

template <class T>
bool IsSorted(std::span<const T> values) {
  bool sorted = true;
  const size_t seen = ForEachStep(values, [&](const T* step) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kStep; ++i) {
      if (step[i] > step[i + 1]) return sorted = false;
    }
    return true;
  });
  return sorted && std::ranges::is_sorted(values.subspan(seen));
}

template <class T>
uint64_t Largest(std::span<const T> values) {
  const auto larger = [](uint64_t a, uint64_t b) { return a < b ? b : a; };
  uint64_t largest = 0;
  const size_t seen = ForEachStep(values, [&](const T* step) {
    // A tree, so that no comparison waits for many others.
    const auto of_four = [&](const T* x) { return larger(larger(x[0], x[1]), larger(x[2], x[3])); };
    largest = larger(largest, larger(of_four(step), of_four(step + 4)));
    return true;
  });
  for (const T value : values.subspan(seen)) largest = larger(largest, value);
  return largest;
}

}  // namespace

IndexBounds IndexBounds::Of(const Tensor& index) {
  IndexBounds bounds;
  VisitDType(index.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const std::span values(static_cast<const T*>(index.data), index.elements());
      bounds.sorted = IsSorted(values);
      // Of sorted values, the first is negative if any is, and otherwise the last is the largest.
      const T ends[] = {values.front(), values.back()};
      bounds.largest = Largest(bounds.sorted ? std::span<const T>(ends) : values);
    }
  });
  return bounds;
}

void IndexSummary::Add(const Tensor& part, int64_t first) {
  const auto at = [&](int64_t i) { return LoadElement<uint64_t>(part.dtype, part.data, i); };
  const int64_t count = part.elements();
  const IndexBounds own = IndexBounds::Of(part);
  bounds.sorted = bounds.sorted && own.sorted && last <= at(0);
  last = at(count - 1);
  if (own.largest > bounds.largest) {
    int64_t position = count - 1;
    while (at(position) != own.largest) --position;
    bounds.largest = own.largest;
    largest_position = first + position;
  }
  const auto count_in = [&](uint64_t value) {
    if (value < kMaxElements) segments = std::max(segments, static_cast<int64_t>(value) + 1);
  };
  count_in(own.largest);
  for (int64_t i = 0; i < count && own.largest >= kMaxElements; ++i) count_in(at(i));
  while (bounds.sorted && std::ssize(fences) * kFenceSpacing < first + count) {
    fences.push_back(static_cast<int64_t>(at(std::ssize(fences) * kFenceSpacing - first)));
  }
}

absl::StatusOr<IndexSurvey> IndexSurvey::Make(const Tensor& index) {
  const absl::StatusOr<int64_t> count = CheckedElements(index.shape);
  if (!count.ok()) return Within("index", count.status());
  IndexSurvey survey;
  survey.index_ = &index;
  if (*count == 0) return survey;
  if (!IsSignedInteger(index.dtype) && !IsUnsignedInteger(index.dtype)) {
    return Invalid("the index has the dtype ", DTypeName(index.dtype), "; expected an integer one");
  }
  if (index.data != nullptr) {
    survey.bounds_ = IndexBounds::Of(index);
  } else if (index.lazy != nullptr) {
    index.lazy->is_index = true;
    if (index.lazy->index) survey.bounds_ = index.lazy->index->bounds;
  }
  return survey;
}

std::optional<int64_t> IndexSurvey::tightest_bound() const {
  if (index_->elements() == 0) return 0;
  if (!bounds_) return std::nullopt;
  return static_cast<int64_t>(std::min<uint64_t>(bounds_->largest, kMaxElements - 1)) + 1;
}

absl::Status IndexSurvey::CheckBelow(int64_t bound) const {
  const Tensor& index = *index_;
  if (!bounds_ || bounds_->largest < static_cast<uint64_t>(bound)) return absl::OkStatus();
  if (index.data == nullptr) {
    return IndexOutOfRange(index, index.lazy->index->largest_position, bounds_->largest, bound);
  }
  for (int64_t position = 0;; ++position) {
    const auto bits = LoadElement<uint64_t>(index.dtype, index.data, position);
    if (bits >= static_cast<uint64_t>(bound)) return IndexOutOfRange(index, position, bits, bound);
  }
}

absl::Status IndexOutOfRange(const Tensor& index, int64_t position, uint64_t bits, int64_t bound) {
  const bool negative = IsSignedInteger(index.dtype) && static_cast<int64_t>(bits) < 0;
  return Invalid("the index at ", FormatPosition(index.shape, position), " is ",
                 negative ? absl::StrCat(static_cast<int64_t>(bits), "; expected 0 or more")
                          : absl::StrCat(bits, "; expected less than ", bound));
}

}  // namespace tdreduce
