#pragma once

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tdreduce/client.h"

namespace tdreduce {
inline namespace sdk {

// Mergeable reductions of batches that follow each other along dim 0. Unlike a Stream it can answer
// at any time, outlives a batch that fails, and holds nothing on a server. Thread-safe.
class Accumulator {
 public:
  // `resume` is what an earlier accumulator's GetPartial gave. The options are for each call.
  Accumulator(Client client, std::vector<Reduction> reductions,
              std::optional<PartialResult> resume = std::nullopt, const CallOptions& options = {})
      : client_(std::move(client)),
        reductions_(std::move(reductions)),
        options_(options),
        partial_(std::move(resume)) {}

  // Adds rows to some or all leaves. They are not read after the return. After an error, the batch
  // is not counted at all. `on_server` names files for this batch, in the place of the options'.
  absl::Status Update(const Value& batch, const Weighting& weighting = {},
                      const std::optional<ServerArguments>& on_server = std::nullopt);

  // These two are for the batches so far, and give FAILED_PRECONDITION before the first.
  absl::StatusOr<Reply> GetResults() const;
  absl::StatusOr<PartialResult> GetPartial() const;

 private:
  CallOptions MergeOptions(bool return_partial) const;

  const Client client_;
  const std::vector<Reduction> reductions_;
  const CallOptions options_;
  mutable std::mutex mutex_;
  std::optional<PartialResult> partial_;
};

}  // namespace sdk
}  // namespace tdreduce
