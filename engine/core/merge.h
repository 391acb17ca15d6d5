#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/accumulation.h"
#include "engine/core/call.h"
#include "engine/partial/merge.h"

namespace tdreduce::core {

// Merges any number of partials, one after another, as MergePartialsRequest describes. After an
// error it must not be used again.
class Merger {
 public:
  // The context must outlive the merger.
  Merger(int64_t dim, std::vector<Reduction> reductions, bool return_partial, Context& context)
      : return_partial_(return_partial),
        context_(context),
        host_(context, !context.validate_only),
        merger_(dim, std::move(reductions), host_) {}

  // Afterwards the host may free the partial, and what it lent for the piece.
  absl::Status Add(const Partial& partial);

  // Gives the results or the partial, as Compute in call.h does.
  absl::StatusOr<Outcome> Finish(Sink* sink);

 private:
  const bool return_partial_;
  Context& context_;
  Accumulation host_;
  PartialMerger merger_;
};

}  // namespace tdreduce::core
