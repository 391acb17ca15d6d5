#include "engine/graph/autodiff/tape.h"

#include <utility>

#include "engine/support/status.h"

namespace tdreduce::graph {

Variable Tape::Record(Expr value, Rule rule) {
  slots_.push_back({std::move(rule)});
  return {value, static_cast<int32_t>(slots_.size() - 1)};
}

Variable Tape::Block(Expr value, absl::Status error) {
  Variable variable = Record(value);
  slots_.back().error = std::move(error);
  return variable;
}

void Tape::Add(const Variable& variable, Expr gradient) {
  if (!variable.active() || gradient.elements() == 0) return;
  std::optional<Expr>& total = slots_[variable.slot].gradient;
  total = total ? *total + gradient : gradient;
}

absl::Status Tape::Propagate(Meter& meter) {
  for (auto slot = slots_.rbegin(); slot != slots_.rend(); ++slot) {
    if (!slot->gradient) continue;
    TDREDUCE_RETURN_IF_ERROR(slot->error);
    if (slot->rule) slot->rule(*slot->gradient, *this);
    TDREDUCE_RETURN_IF_ERROR(meter.Charge());
  }
  return absl::OkStatus();
}

Expr Tape::GradientBy(const Variable& input) const {
  return slots_[input.slot].gradient.value_or(input.value.Real(0));
}

}  // namespace tdreduce::graph
