#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "engine/tensor/box.h"
#include "engine/tensor/device_view.h"
#include "tdreduce/reduction.h"

// Where the elements of a call come from, and where those of its results go.
namespace tdreduce::core {

// A box, never empty, of the tensor that has this number among the inputs or the results.
struct TensorBox {
  int64_t tensor = 0;
  Box box;
};

// Gives any box of any input, as often as it is asked. Its errors end the call.
class Source {
 public:
  virtual ~Source() = default;

  // Says that these will be read, in this order, after all that were announced before.
  virtual absl::Status Announce(std::span<const TensorBox> boxes) = 0;
  // Writes the elements of the next announced box in row-major order. It may block.
  virtual absl::Status Read(const TensorBox& box, std::byte* elements) = 0;

  // The ordinal of the GPU on which some of the tensors lie, if any do. A call on such a source may
  // start over, and then leaves boxes unread that it has announced.
  virtual std::optional<int> gpu() const { return std::nullopt; }
  // All of a tensor that lies there, or null. Read must be able to give it too.
  virtual const DeviceView* Resident(int64_t /*tensor*/) const { return nullptr; }
};

// Takes each element of the results once, in no set order. They count only if the call succeeds.
// Both methods may block, and their errors end the call.
class Sink {
 public:
  virtual ~Sink() = default;

  // Comes before any Write. The leaves, in order, are the tensors; they have no elements.
  virtual absl::Status Begin(std::span<const Result> results) = 0;
  // Takes the place of Begin in a call on resident tensors. `addresses` has a null for each of the
  // first tensors, which it may replace by row-major memory on their GPU. Write then gets only the
  // others. If the GPU fails, Begin follows.
  virtual absl::Status BeginOnGpu(std::span<const Result> results,
                                  std::span<std::byte*> /*addresses*/) {
    return Begin(results);
  }
  // `elements` is in row-major order, and is gone after the return.
  virtual absl::Status Write(const TensorBox& box, const std::byte* elements) = 0;
};

}  // namespace tdreduce::core
