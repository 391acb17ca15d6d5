#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/layouts.h"
#include "engine/core/request.h"
#include "engine/core/source.h"
#include "engine/local/runtime.h"
#include "engine/support/cancellation.h"
#include "tdreduce/partial.h"

// The calls of the service, computed on the calling thread and the runtime's.
//
// A tensor with `data` is read where it lies, and is trusted not to change during the call. One
// without is read from the Source, which is the safe way for an index or weights that another
// thread may write. With a Sink the results go there, and those of the Answer have no elements.
// Both may be null, and both are used on the calling thread alone.
//
// If the Source has resident tensors, their GPU computes, unless the call's device is kCpu. When
// that GPU fails under kAuto, the CPU starts over on a copy, and the report says why.
namespace tdreduce::local {

struct CallOptions {
  Device device = Device::kAuto;
  bool validate_only = false;
  bool return_layouts = false;  // With `validate_only`, for a ReduceRequest.
  // For a deadline, or to stop the call from another thread. It may be null.
  std::shared_ptr<const Cancellation> cancellation;
  // Runs on the calling thread before each tile or so, and its error ends the call. It may be
  // empty.
  std::function<absl::Status()> poll;
};

struct Answer {
  std::vector<Result> results;
  std::vector<Result> gradients;   // A Sink gets them after the results.
  std::optional<Partial> partial;  // In place of the results. It never goes to a Sink.
  std::vector<core::LeafLayout> layouts;
  // With these three a call has all the metrics of a remote one. Nothing is queued or decoded.
  Report report;
  int64_t input_bytes = 0;
  int64_t output_bytes = 0;
  // What the tensors point into. They are writable, and no two of the results overlap.
  std::shared_ptr<const void> memory;
};

// Reduce, SegmentReduce, ScatterReduce and Evaluate.
absl::StatusOr<Answer> Compute(const std::shared_ptr<Runtime>& runtime, core::Request request,
                               core::Source* source, core::Sink* sink,
                               const CallOptions& options = {});

// ReduceStream. One thread at a time may use it, and none after an error or after Finish.
class Stream {
 public:
  static absl::StatusOr<std::unique_ptr<Stream>> Open(const std::shared_ptr<Runtime>& runtime,
                                                      std::vector<Reduction> reductions,
                                                      bool return_partial,
                                                      const CallOptions& options = {});
  virtual ~Stream() = default;

  // The source numbers tensors as in a ReduceRequest. Nothing is read after the return.
  virtual absl::Status Add(Value chunk, Weighting weighting, core::Source* source) = 0;
  virtual absl::StatusOr<Answer> Finish(core::Sink* sink) = 0;
};

// MergePartials, one partial after another. It is used as a Stream is.
class Merge {
 public:
  // `reductions` are those of MergePartialsRequest, and may be empty.
  static absl::StatusOr<std::unique_ptr<Merge>> Open(const std::shared_ptr<Runtime>& runtime,
                                                     int64_t dim, std::vector<Reduction> reductions,
                                                     bool return_partial,
                                                     const CallOptions& options = {});
  virtual ~Merge() = default;

  // The partial is not read after the return. Its checksum is for whoever parsed it to check.
  virtual absl::Status Add(const Partial& partial) = 0;
  virtual absl::StatusOr<Answer> Finish(core::Sink* sink) = 0;
};

}  // namespace tdreduce::local
