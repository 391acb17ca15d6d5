#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tdreduce/tensor.h"

namespace tdreduce {
inline namespace sdk {

// Texts as the keys of Client::GroupBy: a row of bytes for each, padded with zeros to the longest.
class TextKeys {
 public:
  // Takes any range of strings, such as a std::vector<std::string>, and copies them.
  template <std::ranges::forward_range Texts>
  explicit TextKeys(const Texts& texts) {
    // No view of a text is kept, since a range may make each one only as it is read.
    size_t rows = 0;
    size_t width = 1;
    for (const auto& text : texts) {
      width = std::max(width, std::string_view(text).size());
      ++rows;
    }
    shape_ = {static_cast<int64_t>(rows), static_cast<int64_t>(width)};
    bytes_.resize(rows * width);
    char* row = bytes_.data();
    for (const auto& text : texts) {
      std::string_view(text).copy(row, width);
      row += width;
    }
  }

  // It points into this object.
  Tensor tensor() const { return {DType::kUInt8, shape_, bytes_.data()}; }

 private:
  Shape shape_;
  std::string bytes_;
};

// The texts in a tensor of that form, such as `Reply::keys`.
absl::StatusOr<std::vector<std::string>> TextsOf(const Tensor& keys);

}  // namespace sdk
}  // namespace tdreduce
