#include "engine/core/merge.h"

#include <algorithm>

#include "engine/support/status.h"

namespace tdreduce::core {

absl::Status Merger::Add(const Partial& partial) {
  context_.input_bytes += std::min(BytesOf(partial), (int64_t{1} << 62) - context_.input_bytes);
  return merger_.Add(partial);
}

absl::StatusOr<Outcome> Merger::Finish(Sink* sink) {
  TDREDUCE_ASSIGN_OR_RETURN(Accumulator* const accumulator, merger_.Finish());
  return return_partial_ ? host_.AnswerWithPartial(*accumulator)
                         : host_.AnswerWithResults(*accumulator, sink);
}

}  // namespace tdreduce::core
