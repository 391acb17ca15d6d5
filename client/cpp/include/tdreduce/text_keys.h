#pragma once

#include <ranges>
#include <span>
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
    Fill(std::vector<std::string_view>(std::ranges::begin(texts), std::ranges::end(texts)));
  }

  // It points into this object.
  Tensor tensor() const { return {DType::kUInt8, shape_, bytes_.data()}; }

 private:
  void Fill(std::span<const std::string_view> texts);

  Shape shape_;
  std::string bytes_;
};

// The texts in a tensor of that form, such as `Reply::keys`.
absl::StatusOr<std::vector<std::string>> TextsOf(const Tensor& keys);

}  // namespace sdk
}  // namespace tdreduce
