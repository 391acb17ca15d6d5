#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "engine/core/request.h"
#include "engine/core/source.h"
#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {

// Partial results that follow each other along one dim. They need not all be in memory at once.
struct MergeRequest {
  int64_t count = 0;
  // Gives the same partial whenever it is asked for a number below `count`.
  std::function<absl::StatusOr<PartialResult>(int64_t number)> load;
  int64_t dim = 0;
};

// The call behind a Stream. Nothing is called after an error or after Finish.
class StreamCall {
 public:
  virtual ~StreamCall() = default;

  // The elements are not read after the return or, if it fails, after destruction.
  virtual absl::Status Write(const Value& chunk, const Weighting& weighting) = 0;
  virtual absl::StatusOr<Reply> Finish() = 0;
};

// Where the calls of a Client are computed. It is thread-safe.
class Executor {
 public:
  // For the CLI, whose tensors are not in memory.
  static const Executor& Of(const Client& client) { return *client.executor_; }

  virtual ~Executor() = default;

  // As in core::Compute, tensors without `data` are read from `source`, which may be null. An error
  // of the source is passed on as it is. If there is a `sink`, it takes the elements of the
  // results, and those of the reply have none. It begins again when a call is retried.
  virtual absl::StatusOr<Reply> Run(core::Request request, core::Source* source, core::Sink* sink,
                                    const CallOptions& options) const = 0;
  virtual absl::StatusOr<Reply> Merge(const MergeRequest& request,
                                      const CallOptions& options) const = 0;
  virtual absl::StatusOr<std::unique_ptr<StreamCall>> OpenStream(
      const std::vector<Reduction>& reductions, const CallOptions& options) const = 0;
  virtual absl::StatusOr<FilesOutline> InspectFiles(const ServerPath& path) const = 0;
  virtual absl::StatusOr<Capabilities> GetCapabilities() const = 0;
};

}  // namespace sdk
}  // namespace tdreduce
