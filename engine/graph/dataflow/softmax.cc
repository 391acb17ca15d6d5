#include "engine/graph/dataflow/softmax.h"

#include <cstddef>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/graph/dataflow/folds.h"
#include "engine/stats/softmax.h"

namespace tdreduce::graph {
namespace {

// `cells` folds `source`, and `of_cell` gives each element of that the value of its cell.
Expr SoftmaxWithin(const Step& cells, const StepSource& source, bool skip_nan, bool logarithm,
                   absl::FunctionRef<Expr(Expr)> of_cell, Dataflow& flow) {
  const auto word = [&](size_t offset) {
    return Fold(flow, cells, {.family = Family::kLogSumExp, .skip_nan = skip_nan, .precise = true},
                {.kind = Finish::kWord, .word = static_cast<uint8_t>(offset / sizeof(double))});
  };
  constexpr size_t kTotal = offsetof(LogSumExp::State, total);
  const Expr pivot = word(offsetof(LogSumExp::State, pivot));
  const Expr high = word(kTotal + offsetof(Compensated, high));
  const Expr low = word(kTotal + offsetof(Compensated, low));

  const Expr x = ToReal(Expr(flow, source.input));
  const Expr shifted = x - of_cell(Select(IsFinite(pivot), pivot, kNaN));
  const Expr result = logarithm ? shifted - of_cell(Apply(Opcode::kLog, high) + low / high)
                                : Apply(Opcode::kExp, shifted) / of_cell(high + low);
  Expr kept = skip_nan ? Not(IsNan(x)) : x.Truth(true);
  if (source.mask.present()) {
    kept = And(kept, Spread(Expr(flow, source.mask.input), source.mask.runs));
  }
  return Select(kept, result, Softmax::LeftOut(logarithm));
}

}  // namespace

Expr ExpandSoftmax(const NormalizeStep& step, Dataflow& flow) {
  const Layout& layout = step.source.layout;
  return SoftmaxWithin(
      ReduceStep{layout.cells, layout.samples, {step.source}}, step.source, step.skip_nan,
      step.logarithm, [&](Expr cells) { return ToSamples(cells, layout); }, flow);
}

Expr ExpandSoftmax(const SegmentSoftmax& softmax, Dataflow& flow) {
  SegmentStep gather = softmax.cells;
  // A row that the mask leaves out may name no segment, and a gather checks no index.
  if (Routing routing = flow.routing(gather.routing); routing.index == routing.unrepaired_index) {
    const Expr index(flow, routing.index);
    routing.index = Select(InRange(index, routing.segments), index, 0).id();
    gather.routing = flow.AddRouting(std::move(routing));
  }
  return SoftmaxWithin(
      softmax.cells, softmax.cells.source, softmax.skip_nan, softmax.logarithm,
      [&](Expr cells) { return ToRows(cells, gather); }, flow);
}

}  // namespace tdreduce::graph
