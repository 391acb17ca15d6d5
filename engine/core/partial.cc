#include "engine/core/partial.h"

#include "engine/core/accumulation.h"
#include "engine/partial/fold.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

absl::StatusOr<Outcome> Export(const ReduceRequest& request, bool with_elements, Inputs& inputs,
                               Context& context) {
  Accumulation host(context, with_elements);
  host.SetInputs(&inputs);
  const Segments* const segments = request.segments ? &*request.segments : nullptr;
  TDREDUCE_ASSIGN_OR_RETURN(Accumulator accumulator, Accumulate(request.input, request.reductions,
                                                                request.weighting, segments, host));
  return host.AnswerWithPartial(accumulator);
}

}  // namespace

// What is not in memory is first checked and admitted by its shapes, which shows what to survey.
absl::StatusOr<Outcome> ComputePartial(const ReduceRequest& request, Inputs& inputs,
                                       Context& context) {
  if (context.validate_only || inputs.has_lazy()) {
    absl::StatusOr<Outcome> outline = Export(request, /*with_elements=*/false, inputs, context);
    if (!outline.ok() && inputs.survey_decides_shape()) {
      TDREDUCE_RETURN_IF_ERROR(inputs.Survey());
      outline = Export(request, /*with_elements=*/false, inputs, context);
    }
    if (!outline.ok() || context.validate_only) return outline;
    while (inputs.needs_survey()) {
      TDREDUCE_RETURN_IF_ERROR(inputs.Survey());
      TDREDUCE_RETURN_IF_ERROR(Export(request, /*with_elements=*/false, inputs, context).status());
    }
  }
  return Export(request, /*with_elements=*/true, inputs, context);
}

}  // namespace tdreduce::core
