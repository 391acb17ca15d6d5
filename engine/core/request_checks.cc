#include "engine/core/request_checks.h"

#include <string_view>
#include <vector>

#include "engine/plan/alignment.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::core {
namespace {

absl::Status CheckHasElements(const Value& value, std::vector<std::string_view>& path) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    if (tensor->data != nullptr || tensor->elements() == 0) return absl::OkStatus();
    return Invalid(path.empty() ? "the tensor" : FormatPath(path), " has the shape ",
                   FormatShape(tensor->shape), " but no data");
  }
  for (const Entry& entry : std::get<TensorDict>(value).entries) {
    path.push_back(entry.key);
    TDREDUCE_RETURN_IF_ERROR(CheckHasElements(entry.value, path));
    path.pop_back();
  }
  return absl::OkStatus();
}

// `field` names any but the main input in errors.
absl::Status CheckValue(const Value& value, bool needs_elements, const std::string& field = {}) {
  absl::Status status = ValidateValue(value);
  if (std::vector<std::string_view> path; status.ok() && needs_elements) {
    status = CheckHasElements(value, path);
  }
  return status.ok() || field.empty() ? status : Within(field, status);
}

}  // namespace

absl::Status CheckTensors(const Request& request, bool needs_elements) {
  if (const auto* reduce = std::get_if<ReduceRequest>(&request)) {
    TDREDUCE_RETURN_IF_ERROR(CheckValue(reduce->input, needs_elements));
    const auto& [mask, weights, reset] = reduce->weighting;
    if (mask) TDREDUCE_RETURN_IF_ERROR(CheckValue(*mask, needs_elements, "mask"));
    if (weights) TDREDUCE_RETURN_IF_ERROR(CheckValue(*weights, needs_elements, "weights"));
    if (reset) TDREDUCE_RETURN_IF_ERROR(CheckValue(*reset, needs_elements, "reset"));
    const Axes* const segment_axis = reduce->segments ? &reduce->segments->axis : nullptr;
    TDREDUCE_RETURN_IF_ERROR(CheckReset(reduce->weighting, {reduce->reductions, segment_axis}));
    if (!reduce->segments) return absl::OkStatus();
    return CheckValue(reduce->segments->index, needs_elements, "index");
  }
  if (const auto* scatter = std::get_if<ScatterRequest>(&request)) {
    TDREDUCE_RETURN_IF_ERROR(CheckValue(scatter->input, needs_elements));
    TDREDUCE_RETURN_IF_ERROR(CheckValue(scatter->src, needs_elements, "src"));
    return CheckValue(scatter->scatter.index, needs_elements, "index");
  }
  for (const auto& [name, value] : std::get<Graph>(request).inputs) {
    TDREDUCE_RETURN_IF_ERROR(CheckValue(value, needs_elements, "input " + Quote(name)));
  }
  return absl::OkStatus();
}

absl::Status CheckTensors(const Partial& partial, bool needs_elements) {
  TDREDUCE_RETURN_IF_ERROR(CheckValue(partial.input, /*needs_elements=*/false, "input"));
  for (const PartialState& state : partial.states) {
    for (const auto& [name, tensor] : state.tensors) {
      const absl::Status status = CheckValue(tensor, needs_elements);
      if (!status.ok()) return Within("state tensor " + Quote(name), status);
    }
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::core
