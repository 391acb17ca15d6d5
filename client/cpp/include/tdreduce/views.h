#pragma once

#include <algorithm>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "tdreduce/tensor.h"

// Between arrays of built-in types and tensors. Nothing is copied. C++20 has no 16-bit floats: for
// those, fill in and read a Tensor's fields directly.
namespace tdreduce {
inline namespace sdk {

template <class T>
requires std::is_arithmetic_v<T> &&(sizeof(T) <= 8) constexpr DType DTypeOf() {
  if (std::is_same_v<T, bool>) return DType::kBool;
  return *std::ranges::find_if(kAllDTypes, [](DType dtype) {
    return dtype != DType::kBool && SizeOf(dtype) == sizeof(T) &&
           IsFloat(dtype) == std::is_floating_point_v<T> &&
           IsUnsignedInteger(dtype) == std::is_unsigned_v<T>;
  });
}

// The leaf or dict that `path` leads to, or NOT_FOUND.
absl::StatusOr<const Value*> Find(const Value& value, const KeyPath& path);

namespace internal {
absl::StatusOr<Tensor> CheckedView(Tensor tensor, size_t elements);
absl::StatusOr<const Tensor*> FindElements(const Value& value, const KeyPath& path, DType dtype);
}  // namespace internal

// A row-major tensor over a vector, array or span, which must outlive it. Fails unless `shape`
// has as many elements as the range.
template <std::ranges::contiguous_range Range>
requires std::ranges::borrowed_range<Range> absl::StatusOr<Tensor> View(Range&& elements,
                                                                        Shape shape) {
  constexpr DType kDType = DTypeOf<std::ranges::range_value_t<Range>>();
  return internal::CheckedView({kDType, std::move(shape), std::ranges::data(elements)},
                               std::ranges::size(elements));
}

// The elements of the tensor at `path`. Fails unless there is one and its dtype is T's.
template <class T>
absl::StatusOr<std::span<const T>> Elements(const Value& value, const KeyPath& path = {}) {
  const absl::StatusOr<const Tensor*> tensor = internal::FindElements(value, path, DTypeOf<T>());
  if (!tensor.ok()) return tensor.status();
  return std::span(static_cast<const T*>((*tensor)->data), (*tensor)->elements());
}

}  // namespace sdk
}  // namespace tdreduce
