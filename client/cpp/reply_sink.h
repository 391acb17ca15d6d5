#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/block_memory.h"
#include "engine/core/source.h"

namespace tdreduce {
inline namespace sdk {

// Puts boxes of results in their places in a reply. It does not trust its writer: a box that is out
// of bounds, missing or repeated gives INVALID_ARGUMENT.
class ReplySink {
 public:
  // Writes the next so many bytes of a box's elements to the given place, if it has that many.
  using Reader = absl::FunctionRef<bool(int64_t bytes, std::byte* to)>;

  // `memory` must outlive the sink and the results. If there is `next`, the boxes are only
  // checked and passed on to it, and the results have no elements.
  ReplySink(BlockMemory& memory, core::Sink* next) : memory_(memory), next_(next) {}

  // As core::Sink's Begin and Write, but elements that arrive in pieces need not be joined first.
  absl::Status Begin(std::span<const Result> results);
  absl::Status WriteFrom(const core::TensorBox& box, Reader read);

  // The results, if every element was written once.
  absl::StatusOr<std::vector<Result>> Finish();

 private:
  absl::Status Allocate();
  absl::Status PassOn(const core::TensorBox& box, Reader read);

  BlockMemory& memory_;
  core::Sink* const next_;
  std::vector<std::byte> part_;  // Of a box on its way to `next_`.
  std::vector<Result> results_;
  std::vector<Tensor> tensors_;    // The leaves of the results.
  std::vector<uint64_t> written_;  // For each, the sum of the fingerprints of its boxes.
};

// Gives results that came whole to `sink`, and leaves them without elements.
absl::Status MoveToSink(std::vector<Result>& results, core::Sink& sink);

}  // namespace sdk
}  // namespace tdreduce
