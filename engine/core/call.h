#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/context.h"
#include "engine/core/request.h"
#include "engine/core/source.h"
#include "tdreduce/partial.h"
#include "tdreduce/reduction.h"

namespace tdreduce::core {

struct Outcome {
  // A graph's gradients follow its outputs. With a sink, or `validate_only`, there are no elements.
  std::vector<Result> results;
  std::optional<Partial> partial;  // In place of the results, and never sent to a sink.
  int64_t output_bytes = 0;
};

// Plans a request of any size and runs it in bounded memory. Tensors without `data` are read from
// `source`, which may be null if there are none or with `validate_only`. If `sink` is null, the
// results lie in memory that the host has allocated for the call.
absl::StatusOr<Outcome> Compute(Request request, Source* source, Sink* sink, Context& context);

}  // namespace tdreduce::core
