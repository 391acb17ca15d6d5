#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/accumulation.h"
#include "engine/core/call.h"
#include "engine/partial/stream_accumulator.h"

namespace tdreduce::core {

// Reduces an input that comes in chunks along dim 0, each of any size. After an error it must not
// be used again.
class StreamReducer {
 public:
  // The context must outlive the result.
  static absl::StatusOr<std::unique_ptr<StreamReducer>> Make(std::vector<Reduction> reductions,
                                                             bool return_partial, Context& context);

  // Tensors without `data` are read from `source`, which knows them by the numbers that they would
  // have in a ReduceRequest. Afterwards the host may free what it lent for the piece.
  absl::Status Add(Value input, Weighting weighting, Source* source);

  // Gives the results or the partial, as Compute in call.h does.
  absl::StatusOr<Outcome> Finish(Sink* sink);

  // The bytes that are kept for exact quantiles, including those of the chunk that was added last.
  int64_t held_bytes() const { return stream_->held_bytes(); }

 private:
  StreamReducer(bool return_partial, Context& context)
      : return_partial_(return_partial),
        context_(context),
        host_(context, !context.validate_only) {}

  const bool return_partial_;
  Context& context_;
  Accumulation host_;
  std::optional<StreamAccumulator> stream_;
};

}  // namespace tdreduce::core
