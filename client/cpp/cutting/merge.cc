#include "client/cpp/cutting/merge.h"

#include "client/cpp/cutting/budget.h"
#include "engine/support/status.h"

namespace tdreduce {
inline namespace sdk {

absl::Status Merger::Add(PartialResult partial) {
  const int64_t bytes = WireBytes(partial);
  if (waiting_.size() > 1 && waiting_bytes_ + bytes > message_bytes_) {
    TDREDUCE_ASSIGN_OR_RETURN(const Reply merged, Send(rpcs_.ReturningPartials()));
    waiting_ = {*merged.partial};
    waiting_bytes_ = WireBytes(*merged.partial);
  }
  waiting_.push_back(std::move(partial));
  waiting_bytes_ += bytes;
  ++added_;
  return absl::OkStatus();
}

absl::StatusOr<Reply> Merger::Send(const Rpcs& rpcs) const {
  absl::StatusOr<Reply> reply = rpcs.MergePartials(waiting_, dim_);
  // The server numbers the partials of one request.
  const int64_t merged = added_ - std::ssize(waiting_) + 1;
  if (merged == 1 || !absl::IsInvalidArgument(reply.status())) return reply;
  return Within(absl::StrCat("with the first ", merged, " partials as one"), reply.status());
}

absl::StatusOr<Reply> Merge(const Rpcs& rpcs, std::span<const PartialResult> partials,
                            int64_t dim) {
  int64_t bytes = 0;
  for (const PartialResult& partial : partials) bytes += WireBytes(partial);
  if (bytes <= kAlwaysFitsBytes || partials.size() <= 2) return rpcs.MergePartials(partials, dim);
  TDREDUCE_ASSIGN_OR_RETURN(const Capabilities capabilities, rpcs.GetCapabilities());
  Merger merger(rpcs, dim, Budget(capabilities.limits).chunk);
  for (const PartialResult& partial : partials) TDREDUCE_RETURN_IF_ERROR(merger.Add(partial));
  return merger.Finish();
}

}  // namespace sdk
}  // namespace tdreduce
