#include "engine/core/tiling/slicer.h"

#include <algorithm>
#include <type_traits>

#include "engine/graph/dataflow/folds.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

using graph::Array;
using graph::ArrayId;
using graph::Expr;
using graph::kNoArray;

// An array is needed in a few windows at most, unless an expression is built to multiply them.
constexpr int64_t kMaxWindowsPerArray = 16;

Expr PositionsOf(graph::Dataflow& flow, const Window& window) {
  const Expr positions = graph::Position(flow, window.runs());
  return window.offset() == 0 ? positions : positions + positions.Integer(window.offset());
}

// Exact, since no array has more than 2^52 elements.
Expr Quotient(Expr dividend, int64_t divisor) {
  return Convert(ToReal(dividend) / static_cast<double>(divisor), DType::kInt64);
}

// Whether reading these columns in place gives the same bits as packing them. The CPU adds narrow
// columns in another order when they are packed.
bool AreWideColumns(const Window& cells, const Window& samples) {
  constexpr int64_t kMinWidth = 256;
  return cells.contiguous() && cells.elements() >= kMinWidth && samples.runs().size() == 1;
}

absl::Status TooEntangled() {
  return TooLarge("the expression combines its arrays in too many ways to be cut into tiles");
}

}  // namespace

template <class Attempt>
auto Slicer::Complete(Attempt attempt) -> absl::StatusOr<decltype(attempt())> {
  while (true) {
    known_pending_ = 0;
    auto result = attempt();
    if (pending_.empty()) return result;
    TDREDUCE_RETURN_IF_ERROR(ComputePending());
  }
}

absl::Status Slicer::ComputePending() {
  while (!pending_.empty()) {
    const Key key = pending_.back();
    known_pending_ = pending_.size();
    if (!sliced_.contains(key)) {
      const ArrayId local = Define(key.first, key.second);
      if (Waits()) continue;
      if (std::ssize(sliced_) > kMaxWindowsPerArray * flow_.size()) return TooEntangled();
      sliced_.emplace(key, local);
    }
    pending_.pop_back();
  }
  return absl::OkStatus();
}

absl::StatusOr<ArrayId> Slicer::Slice(ArrayId id, const Window& window) {
  return Complete([&] { return Get(id, window); });
}

absl::StatusOr<ArrayId> Slicer::Compute(ArrayId id, const Window& window) {
  return Complete([&] { return Define(id, window); });
}

absl::StatusOr<StepSource> Slicer::SliceCells(const StepSource& source, const Window& cells,
                                              const Window& samples) {
  TDREDUCE_ASSIGN_OR_RETURN(std::optional<StepSource> part, Complete([&] {
                              return CellsOf(source, cells, samples, allows_gaps_);
                            }));
  if (!part) return TooEntangled();
  return *std::move(part);
}

absl::StatusOr<SegmentStep> Slicer::SliceSegments(const SegmentStep& step, const Window& results) {
  TDREDUCE_ASSIGN_OR_RETURN(std::optional<SegmentStep> part,
                            Complete([&] { return SegmentsOf(step, results); }));
  if (!part) return TooEntangled();
  return *std::move(part);
}

absl::StatusOr<SegmentStep> Slicer::SliceRows(const SegmentStep& step,
                                              const SegmentView::Part& part, const Window& segments,
                                              bool margins) {
  return Complete([&] { return RowsOf(step, part, segments, margins); });
}

ArrayId Slicer::Get(ArrayId id, const Window& window) {
  if (const Buffer* buffer = analysis_.buffer(id)) return batch_.AddLoad(*buffer, window);
  if (const auto known = sliced_.find(Key(id, window)); known != sliced_.end())
    return known->second;
  pending_.emplace_back(id, window);
  return kNoArray;
}

ArrayId Slicer::Define(ArrayId id, const Window& window) {
  const Array& array = flow_[id];
  if (array.kind == Array::kInstruction) return DefineInstruction(array, window);
  const auto define = [&](const Window& part) {
    return std::visit([&](const auto& step) { return DefineStep(id, step, part); }, flow_.step(id));
  };
  const ArrayId local = define(window);
  if (local != kNoArray || Waits()) return local;
  // Any step can be computed whole, if that fits in memory.
  const ArrayId whole = define(Window::Whole(array.elements));
  return Waits() ? kNoArray : Take(Local(whole), PositionsOf(batch_.flow(), window)).id();
}

ArrayId Slicer::DefineInstruction(const Array& array, const Window& window) {
  if (array.opcode == Opcode::kPosition) return OffsetsOf(window, array.walk).id();
  if (array.opcode == Opcode::kGather) return DefineGather(array, window);
  if (array.opcode == Opcode::kLoad) {
    const Broadcast part = BroadcastOf({array.read, array.walk}, window);
    return Waits() ? kNoArray : Spread(Local(part.input), part.runs).id();
  }
  Array part = array;
  part.elements = window.elements();
  for (ArrayId& operand : part.operands) {
    if (operand != kNoArray) operand = Get(operand, window);
  }
  return Waits() ? kNoArray : batch_.flow().AddInstruction(std::move(part));
}

ArrayId Slicer::DefineGather(const Array& array, const Window& window) {
  std::optional<Window> starts;
  if (analysis_.GathersByLines(array))
    starts = window.Through({array.walk.begin(), array.walk.end() - 1});
  if (!starts) {
    const ArrayId table = GetWhole(array.read);
    const ArrayId offsets = Get(array.operands[0], window);
    return Waits() ? kNoArray : Take(Local(table), Local(offsets)).id();
  }
  const auto [lines, line_of] = starts->Distinct();
  const Interleaved reach(lines, {0, {array.walk.back()}});
  const ArrayId table = Get(array.read, reach.window);
  const ArrayId index = Get(array.operands[1], window);
  if (Waits()) return kNoArray;
  const Expr line = graph::Position(batch_.flow(), line_of);
  // Among the packed elements, a line's number splits into those of the dims around its own.
  const auto [length, inner] = SampleDim(reach.layout);
  const Expr start = inner == 1 ? line * line.Integer(length)
                                : line + Quotient(line, inner) * line.Integer((length - 1) * inner);
  return Take(Local(table), start + Local(index) * line.Integer(inner)).id();
}

// A reduce or select step.
template <class Step>
ArrayId Slicer::DefineStep(ArrayId id, Step step, const Window& window) {
  const bool is_whole = window == Window::Whole(flow_[id].elements);
  // A step with several results for each cell can only be computed whole.
  if (!is_whole && step.cells != flow_[id].elements) return kNoArray;
  const Window cells = is_whole ? Window::Whole(step.cells) : window;
  for (StepSource& source : step.sources) {
    std::optional<StepSource> part = CellsOf(source, cells, Window::Whole(source.layout.samples));
    if (!part) return kNoArray;
    source = *std::move(part);
  }
  step.cells = cells.elements();
  if constexpr (std::is_same_v<Step, SelectStep>) {
    if (step.segments.present()) step.segments.index = GetWhole(step.segments.index);
  }
  return Waits() ? kNoArray
                 : batch_.flow().AddStep(std::move(step), flow_[id].dtype, window.elements());
}

ArrayId Slicer::DefineStep(ArrayId id, NormalizeStep step, const Window& window) {
  const int64_t samples = step.source.layout.samples;
  const std::optional<Window> cell_of = window.Through(graph::CellWalk(step.source.layout));
  if (!cell_of) return kNoArray;
  const Window cells = cell_of->Distinct().first;
  if (cells.elements() * samples != window.elements()) return kNoArray;
  std::optional<StepSource> part = CellsOf(step.source, cells, Window::Whole(samples));
  if (!part || Waits()) return kNoArray;
  step.source = *std::move(part);
  return batch_.flow().AddStep(std::move(step), flow_[id].dtype, window.elements());
}

ArrayId Slicer::DefineStep(ArrayId id, ScanStep step, const Window& window) {
  const auto cell_of =
      window.Through({{step.outer, step.inner}, {step.length, 0}, {step.inner, 1}});
  const auto position_of = window.Through({{step.outer, 0}, {step.length, 1}, {step.inner, 0}});
  if (!cell_of || !position_of) return kNoArray;
  const Window positions = position_of->Distinct().first;
  if (!positions.contiguous()) return kNoArray;

  ScanStep part = step;
  part.source = ElementsOf(step.source, window);
  part.reset = BroadcastOf(step.reset, window);
  if (Waits()) return kNoArray;
  const Runs& runs = position_of->runs();
  part.length = positions.elements();
  part.inner = !runs.empty() && runs.back().stride == 0 ? runs.back().size : 1;
  part.outer = window.elements() / (part.length * part.inner);
  const Shape shape = {part.outer, part.length, part.inner};
  part.source.layout = MakeLayout(shape, 0b010);
  if (part.length == step.length)
    return batch_.flow().AddStep(std::move(part), flow_[id].dtype, window.elements());
  part.first = step.reverse ? step.length - positions.offset() - part.length : positions.offset();
  part.whole_length = step.length;
  return carries_.AddPart(id, step.outer * step.inner, cell_of->Distinct().first, std::move(part),
                          flow_[id].dtype, batch_);
}

ArrayId Slicer::DefineStep(ArrayId id, const SegmentStep& step, const Window& window) {
  std::optional<SegmentStep> part = SegmentsOf(step, window);
  if (!part || Waits()) return kNoArray;
  return batch_.flow().AddStep(*std::move(part), flow_[id].dtype, window.elements());
}

std::optional<SegmentStep> Slicer::SegmentsOf(const SegmentStep& step, const Window& results) {
  Routing routing = flow_.routing(step.routing);
  if (results == Window::Whole(step.outer * routing.segments * step.inner)) {
    SegmentStep whole = step;
    graph::ForEachInput(whole, [&](int32_t& input, bool) { input = GetWhole(input); });
    routing.index = GetWhole(routing.index);
    routing.unrepaired_index = -1;
    if (!Waits()) whole.routing = batch_.AddRouting(std::move(routing));
    return whole;
  }
  const SegmentView view(step, routing);
  const std::optional<SegmentView::Part> part = view.PartFor(results);
  if (!part) return std::nullopt;
  const ArrayId self = step.self >= 0 ? Get(step.self, results) : kNoArray;
  SegmentStep sliced = RowsOf(step, *part, Window::Whole(view.segments()), /*margins=*/false);
  sliced.self = self;
  sliced.include_self = step.include_self;
  return sliced;
}

SegmentStep Slicer::RowsOf(const SegmentStep& step, const SegmentView::Part& part,
                           const Window& segments, bool margins) {
  const Routing& whole = flow_.routing(step.routing);
  const bool has_strays = whole.unrepaired_index >= 0;
  const SegmentView view(step, whole);
  SegmentStep sliced{.statistics = step.statistics, .sinks = step.sinks};
  Routing routing = view.Route(part, segments.elements() + (margins ? 2 : 0), sliced);
  sliced.source = ElementsOf(step.source, view.WindowOf(part, &SegmentView::Dim::source_stride));
  routing.index = Get(has_strays ? whole.unrepaired_index : whole.index,
                      view.WindowOf(part, &SegmentView::Dim::index_stride));
  if (Waits()) return sliced;
  if (margins) {
    const Expr index = Local(routing.index);
    const Expr own = index - index.Integer(segments.offset() - 1);
    routing.index = Minimum(Maximum(own, 0), own.Integer(segments.elements() + 1)).id();
  }
  routing.sorted = whole.sorted && !has_strays;
  sliced.routing = batch_.AddRouting(std::move(routing));
  return sliced;
}

Broadcast Slicer::BroadcastOf(const Broadcast& operand, const Window& window) {
  if (!operand.present()) return {};
  if (const std::optional<Window> repeated = window.Through(operand.runs)) {
    auto [distinct, walk] = repeated->Distinct();
    return {Get(operand.input, distinct), std::move(walk), operand.scale};
  }
  const ArrayId whole = GetWhole(operand.input);
  if (Waits()) return {};
  return {Take(Local(whole), OffsetsOf(window, operand.runs)).id(),
          Window::Whole(window.elements()).runs(), operand.scale};
}

StepSource Slicer::ElementsOf(const StepSource& source, const Window& elements) {
  return {.input = Get(source.input, elements),
          .first_sample = source.first_sample,
          .mask = BroadcastOf(source.mask, elements),
          .weights = BroadcastOf(source.weights, elements)};
}

std::optional<StepSource> Slicer::CellsOf(const StepSource& source, const Window& cells,
                                          const Window& samples, bool allows_gaps) {
  const std::optional<Window> kept = cells.Through(source.layout.kept);
  const std::optional<Window> reduced = samples.Through(source.layout.reduced);
  if (!kept || !reduced) return std::nullopt;
  Interleaved both(*kept, *reduced);
  const Buffer* const buffer = analysis_.buffer(source.input);
  if (allows_gaps && buffer != nullptr && buffer->lazy == nullptr && !source.mask.present() &&
      !source.weights.present() && AreWideColumns(*kept, *reduced) && !both.window.contiguous()) {
    both.layout.reduced = reduced->runs();
    return StepSource{batch_.AddLoad(*buffer, both.window, /*has_gaps=*/true),
                      std::move(both.layout), source.first_sample};
  }
  StepSource part = ElementsOf(source, both.window);
  part.layout = std::move(both.layout);
  return part;
}

// OffsetOf(walk, window.At(e)). It takes divisions only after a reshape across the walk's runs.
Expr Slicer::OffsetsOf(const Window& window, const Runs& walk) {
  if (const std::optional<Window> offsets = window.Through(walk))
    return PositionsOf(batch_.flow(), *offsets);
  Expr rest = PositionsOf(batch_.flow(), window);
  Expr offsets = rest.Integer(0);
  for (auto run = walk.rbegin(); run != walk.rend(); ++run) {
    const Expr outer = Quotient(rest, run->size);
    offsets = offsets + (rest - outer * rest.Integer(run->size)) * rest.Integer(run->stride);
    rest = outer;
  }
  return offsets;
}

}  // namespace tdreduce::core
