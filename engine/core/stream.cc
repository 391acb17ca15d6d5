#include "engine/core/stream.h"

#include <algorithm>
#include <utility>

#include "engine/core/inputs.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// The most memory for the rows of leaves that are folded several chunks at a time.
constexpr int64_t kMaxBatchBytes = 64 << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<StreamReducer>> StreamReducer::Make(
    std::vector<Reduction> reductions, bool return_partial, Context& context) {
  if (return_partial) TDREDUCE_RETURN_IF_ERROR(CheckMergeable(reductions));
  std::unique_ptr<StreamReducer> reducer(new StreamReducer(return_partial, context));
  const int64_t batch_bytes = std::min(kMaxBatchBytes, context.max_memory_bytes / 16);
  TDREDUCE_ASSIGN_OR_RETURN(reducer->stream_, StreamAccumulator::Make(std::move(reductions),
                                                                      batch_bytes, reducer->host_));
  return reducer;
}

absl::Status StreamReducer::Add(Value input, Weighting weighting, Source* source) {
  Inputs inputs(context_.validate_only ? nullptr : source, context_);
  const auto add = [&](Tensor& tensor) { inputs.Add(tensor); };
  ForEachLeaf(input, add);
  if (weighting.mask) ForEachLeaf(*weighting.mask, add);
  // A chunk changes the stream, and so cannot be planned twice: its weights are surveyed first.
  if (weighting.weights) {
    ForEachLeaf(*weighting.weights, [&](Tensor& weights) {
      inputs.Add(weights);
      if (weights.lazy != nullptr) weights.lazy->is_weights = true;
    });
  }
  host_.SetInputs(&inputs);
  absl::Status status;
  if (inputs.needs_survey()) {
    status = host_.Admit(0, {});
    if (status.ok()) status = inputs.Survey();
  }
  if (status.ok()) status = stream_->Add(input, weighting);
  host_.SetInputs(nullptr);
  return status;
}

absl::StatusOr<Outcome> StreamReducer::Finish(Sink* sink) {
  TDREDUCE_ASSIGN_OR_RETURN(Accumulator* const accumulator, stream_->Finish());
  return return_partial_ ? host_.AnswerWithPartial(*accumulator)
                         : host_.AnswerWithResults(*accumulator, sink);
}

}  // namespace tdreduce::core
