#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/core/context.h"
#include "engine/core/source.h"
#include "engine/core/tiling/window.h"
#include "engine/plan/lazy_elements.h"

namespace tdreduce::core {

// The tensors of a request or a chunk, and the reading of those that are not in memory.
class Inputs {
 public:
  // Some elements of a tensor that is not in memory.
  struct Part {
    LazyElements* tensor = nullptr;
    Window window;
  };

  // `source` may be null, and then no tensor is lazy.
  Inputs(Source* source, Context& context) : source_(source), context_(context) {}

  // Gives the tensor the next number, and makes it lazy if it lacks its elements. It must stay
  // where it is. Its size is added to the context's `input_bytes`.
  void Add(Tensor& tensor);

  bool has_lazy() const { return !lazy_.empty(); }
  // From here on resident tensors are read from the source, like the others.
  void LeaveGpu();

  // Whether a planner has asked about weights or an index that Survey has yet to read, whether
  // planning failed for lack of that, and the memory that Survey will take.
  bool needs_survey() const;
  bool survey_decides_shape() const;
  int64_t survey_bytes() const;
  // Reads the weights and indices that planners have asked about. Small ones stay in memory for the
  // piece, and are no longer lazy; of the others a summary is kept.
  absl::Status Survey();

  // Reads lazy tensors whole into memory from the host. They are then no longer lazy.
  absl::Status Load(std::span<LazyElements* const> tensors, Lifetime lifetime);

  // As in Source. Read refuses a part of an index that contradicts the survey, so that kernels can
  // trust what planners have checked even if the source changes.
  absl::Status Announce(std::span<const Part> parts);
  absl::Status Read(const Part& part, std::byte* elements);

 private:
  // The small ones will be loaded whole, and the large ones summarized part by part.
  struct Unsurveyed {
    std::vector<LazyElements*> small;
    std::vector<LazyElements*> large;
  };

  Unsurveyed FindUnsurveyed() const;
  absl::Status Summarize(std::span<LazyElements* const> tensors);

  Source* const source_;
  Context& context_;
  int64_t count_ = 0;
  std::deque<LazyElements> storage_;
  std::vector<LazyElements*> lazy_;  // Those of `storage_` that have not been loaded.
};

inline Inputs::Part WholeOf(LazyElements* tensor) {
  return {tensor, Window::Whole(tensor->tensor->elements())};
}

}  // namespace tdreduce::core
