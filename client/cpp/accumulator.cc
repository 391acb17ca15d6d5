#include "tdreduce/accumulator.h"

#include <array>

#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {

CallOptions Accumulator::MergeOptions(bool return_partial) const {
  CallOptions options = options_;
  options.return_partial = return_partial;
  options.on_server = {};
  return options;
}

absl::Status Accumulator::Update(const Value& batch, const Weighting& weighting,
                                 const std::optional<ServerArguments>& on_server) {
  if (options_.validate_only) return Invalid("validate_only does not apply to an accumulator");
  CallOptions options = options_;
  options.return_partial = true;
  if (on_server) options.on_server = *on_server;
  TDREDUCE_ASSIGN_OR_RETURN(Reply reply, client_.Reduce(batch, reductions_, weighting, options));
  const std::scoped_lock lock(mutex_);
  if (partial_) {
    absl::StatusOr<Reply> merged = client_.MergePartials(
        std::array{*partial_, *reply.partial}, /*dim=*/0, MergeOptions(/*return_partial=*/true));
    if (!merged.ok()) return Within("joining the batch to those before it", merged.status());
    reply = *std::move(merged);
  }
  partial_ = std::move(reply.partial);
  return absl::OkStatus();
}

absl::StatusOr<PartialResult> Accumulator::GetPartial() const {
  const std::scoped_lock lock(mutex_);
  if (!partial_) return absl::FailedPreconditionError("the accumulator has had no batch yet");
  return *partial_;
}

absl::StatusOr<Reply> Accumulator::GetResults() const {
  TDREDUCE_ASSIGN_OR_RETURN(const PartialResult partial, GetPartial());
  return client_.MergePartials({&partial, 1}, /*dim=*/0, MergeOptions(/*return_partial=*/false));
}

}  // namespace sdk
}  // namespace tdreduce
