#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/source.h"

namespace tdreduce {
inline namespace sdk {

// The elements of some boxes, one box after another.
struct BoxElements {
  std::vector<std::string_view> pieces;  // In the tensors' own memory, or in `copies`.
  std::shared_ptr<const void> copies;
};

// Gives boxes of the tensors of a request. Those without `data` are read from the source.
class Slicer {
 public:
  Slicer(std::vector<Tensor> tensors, core::Source* source)
      : tensors_(std::move(tensors)), source_(source) {}

  const std::vector<Tensor>& tensors() const { return tensors_; }

  // The boxes must lie within their tensors. Long runs of elements in memory are not copied.
  absl::StatusOr<BoxElements> Slice(std::span<const core::TensorBox> boxes) const;

 private:
  std::vector<Tensor> tensors_;
  core::Source* source_;
};

}  // namespace sdk
}  // namespace tdreduce
