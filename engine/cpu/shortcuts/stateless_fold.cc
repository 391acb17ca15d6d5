#include "engine/cpu/shortcuts/stateless_fold.h"

#include <algorithm>
#include <optional>
#include <type_traits>

#include "engine/cpu/shortcuts/switch.h"
#include "engine/cpu/simd/convert.h"
#include "engine/stats/families.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

std::optional<StatelessOp> OpOf(const Statistic& statistic, DType dtype) {
  if (statistic.family == Family::kSum) {
    return statistic.precise || !FitsFloat32(dtype) ? StatelessOp::kCompensatedSum
                                                    : StatelessOp::kSum;
  }
  if (statistic.family == Family::kIntegerSum) return StatelessOp::kSum;
  if (statistic.family == Family::kProduct || statistic.family == Family::kIntegerProduct) {
    return StatelessOp::kProduct;
  }
  if (statistic.family == Family::kExtremum ||
      (statistic.family == Family::kIntegerExtremum && !statistic.is_unsigned)) {
    return statistic.smallest ? StatelessOp::kMin : StatelessOp::kMax;
  }
  return std::nullopt;
}

TileType ElementTypeOf(Family family, DType dtype, StatelessOp op) {
  if (family != Family::kSum && family != Family::kProduct && family != Family::kExtremum) {
    return TileType::kInt64;
  }
  return FitsFloat32(dtype) && op != StatelessOp::kCompensatedSum ? TileType::kFloat
                                                                  : TileType::kDouble;
}

// Folds `count` values, one into each of the cells'.
void FoldPlane(StatelessLoop loop, const void* plane, int64_t count, void* values, double* errors) {
  constexpr int64_t kSlot = 0;
  loop({.elements = plane, .width = count, .slots = {&kSlot, 1}}, values, errors);
}

template <class Wide>
Wide IdentityOf(StatelessOp op) {
  if (op != StatelessOp::kMax && op != StatelessOp::kMin)
    return op == StatelessOp::kProduct ? 1 : 0;
  if constexpr (std::is_integral_v<Wide>) {
    return op == StatelessOp::kMax ? INT64_MIN : INT64_MAX;
  } else {
    return op == StatelessOp::kMax ? -kInfinity : kInfinity;
  }
}

bool IsSinkOf(const SegmentStep& step, const StepSink& sink, const Statistic& statistic) {
  return &step.statistics[sink.statistic] == &statistic;
}

// Whether the sink's value is other than the running one, where a segment has no rows.
bool ReplacesEmpty(const SegmentStep& step, const StepSink& sink, StatelessOp op) {
  if (step.self >= 0) return !step.include_self || sink.finish.kind == Finish::kCount;
  return sink.finish.fills || op == StatelessOp::kMax || op == StatelessOp::kMin;
}

}  // namespace

bool StatelessFold::Serves(const Stage& stage, const SegmentStep& step,
                           const Statistic& statistic) {
  const StepSource& source = step.source;
  const auto needs_state = [&](const StepSink& sink) {
    const Finish::Kind kind = sink.finish.kind;
    return IsSinkOf(step, sink, statistic) && kind != Finish::kValue && kind != Finish::kMean &&
           kind != Finish::kCount;
  };
  return ShortcutsEnabled() && OpOf(statistic, stage.inputs[step.source.input].dtype) &&
         statistic.term == Term::kValue && !statistic.skip_nan && !source.mask.present() &&
         !source.weights.present() && stage.routings[step.routing].routed_rows <= UINT32_MAX &&
         std::ranges::none_of(step.sinks, needs_state);
}

StatelessFold::StatelessFold(const Stage& stage, const SegmentStep& step,
                             const Statistic& statistic)
    : stage_(stage),
      step_(step),
      statistic_(statistic),
      op_(OpOf(statistic, stage.inputs[step.source.input].dtype).value_or(StatelessOp::kSum)),
      element_type_(ElementTypeOf(statistic.family, stage.inputs[step.source.input].dtype, op_)),
      value_type_(element_type_ == TileType::kInt64 ? TileType::kInt64 : TileType::kDouble),
      counted_(std::ranges::any_of(step.sinks, [&](const StepSink& sink) {
        return IsSinkOf(step, sink, statistic) &&
               (sink.finish.kind != Finish::kValue || ReplacesEmpty(step, sink, op_));
      })) {}

int64_t StatelessFold::Bytes(int64_t segments, int64_t width) const {
  return segments * (Planes() * width * StatelessCells::kValueBytes +
                     (counted_ ? int64_t{sizeof(uint32_t)} : 0));
}

StatelessCells StatelessFold::CellsIn(std::byte* memory, int64_t segments, int64_t width) const {
  const int64_t plane = segments * width * StatelessCells::kValueBytes;
  return {memory, Planes() > 1 ? reinterpret_cast<double*>(memory + plane) : nullptr,
          counted_ ? reinterpret_cast<uint32_t*>(memory + Planes() * plane) : nullptr, width};
}

bool StatelessFold::may_overflow() const {
  return op_ == StatelessOp::kCompensatedSum || statistic_.family == Family::kProduct;
}

void StatelessFold::LoadSelf(int64_t first_cell, int64_t count, void* values) const {
  const InputBuffer& self = stage_.inputs[step_.self];
  WidenerFor(self.dtype, value_type_)(self.data + first_cell * SizeOf(self.dtype), count, values);
}

void StatelessFold::Start(StatelessCells cells, int64_t segments, int64_t first_cell) const {
  const int64_t count = segments * cells.width;
  if (counted_) std::fill_n(cells.counts, segments, 0);
  if (cells.errors != nullptr) std::fill_n(cells.errors, count, 0);
  if (first_cell >= 0 && step_.include_self) {
    LoadSelf(first_cell, count, cells.values);
  } else if (value_type_ == TileType::kInt64) {
    std::fill_n(reinterpret_cast<int64_t*>(cells.values), count, IdentityOf<int64_t>(op_));
  } else {
    std::fill_n(reinterpret_cast<double*>(cells.values), count, IdentityOf<double>(op_));
  }
}

void StatelessFold::Add(StatelessCells cells, const Window& window, const int64_t* slots,
                        int64_t shift, TileLoader& loader) const {
  const InputBuffer& input = stage_.inputs[step_.source.input];
  StatelessRows rows{input.data + window.offset * SizeOf(input.dtype),
                     window.stride,
                     window.width,
                     window.list.numbers,
                     std::span(slots, window.rows),
                     shift};
  const DType stored = element_type_ == TileType::kFloat    ? DType::kFloat32
                       : element_type_ == TileType::kDouble ? DType::kFloat64
                                                            : DType::kInt64;
  if (input.dtype != stored) {
    loader.Open(input, Filter(), window);
    const Tile tile = loader.Load(statistic_, {element_type_});
    rows.elements = tile.values;
    rows.stride = tile.stride;
    rows.numbers = {};
  }
  StatelessLoopFor(op_, element_type_)(rows, cells.values, cells.errors);
  if (!counted_) return;
  for (const int64_t slot : rows.slots) ++cells.counts[slot + shift];
}

void StatelessFold::Merge(StatelessCells cells, StatelessCells later, int64_t segments) const {
  const int64_t count = segments * cells.width;
  FoldPlane(StatelessLoopFor(op_, value_type_), later.values, count, cells.values, cells.errors);
  if (cells.errors != nullptr) {
    FoldPlane(StatelessLoopFor(StatelessOp::kSum, value_type_), later.errors, count, cells.errors,
              nullptr);
  }
  for (int64_t s = 0; counted_ && s < segments; ++s) cells.counts[s] += later.counts[s];
}

bool StatelessFold::Finish(StatelessCells cells, int64_t segments, int64_t first_cell,
                           std::byte* output_block) const {
  const int64_t count = segments * cells.width;
  if (cells.errors != nullptr) {
    FoldPlane(StatelessLoopFor(StatelessOp::kSum, value_type_), cells.errors, count, cells.values,
              nullptr);
  }
  // An infinite sum has a NaN for its error, and a product that left the range has become one.
  if (may_overflow() && HasNaN(std::span(reinterpret_cast<const double*>(cells.values), count))) {
    return false;
  }
  for (const StepSink& sink : step_.sinks) {
    if (!IsSinkOf(step_, sink, statistic_)) continue;
    if (value_type_ == TileType::kInt64) {
      Write<int64_t>(sink, cells, segments, first_cell, output_block);
    } else {
      Write<double>(sink, cells, segments, first_cell, output_block);
    }
  }
  return true;
}

template <class Wide>
void StatelessFold::Write(const StepSink& sink, StatelessCells cells, int64_t segments,
                          int64_t first_cell, std::byte* output_block) const {
  const int64_t width = cells.width;
  const int64_t count = segments * width;
  const Wide* values = reinterpret_cast<const Wide*>(cells.values);

  alignas(64) Wide results[kMaxColumns];
  if constexpr (std::is_same_v<Wide, double>) {
    const double selves = step_.include_self ? 1 : 0;
    if (sink.finish.kind == Finish::kMean) {
      DivideSegments(values, std::span(cells.counts, segments), selves, width, results);
      values = results;
    } else if (sink.finish.kind == Finish::kCount) {
      for (int64_t s = 0; s < segments; ++s)
        std::fill_n(results + s * width, width, cells.counts[s] + selves);
      values = results;
    }
  }

  alignas(64) Wide replaced[kMaxColumns];
  if (ReplacesEmpty(step_, sink, op_) &&
      std::find(cells.counts, cells.counts + segments, 0) != cells.counts + segments) {
    if (step_.self >= 0) {
      LoadSelf(first_cell, count, replaced);
    } else {
      std::fill_n(replaced, count, VisitFamily(statistic_.family, [&]<class F>(F) {
                    return static_cast<Wide>(FinalizeOrFill<F>({}, statistic_, sink.finish));
                  }));
    }
    // The value is chosen by its address, since a branch would be a coin toss.
    const Wide* const choices[] = {replaced, values};
    for (int64_t s = 0, i = 0; s < segments; ++s) {
      const Wide* chosen = choices[cells.counts[s] != 0 ? 1 : 0];
      for (const int64_t end = i + width; i < end; ++i) replaced[i] = chosen[i];
    }
    values = replaced;
  }

  const OutputBuffer& output = stage_.outputs[sink.output];
  NarrowerFor(value_type_, output.dtype)(
      values, count, output_block + output.offset + first_cell * SizeOf(output.dtype));
}

}  // namespace tdreduce::cpu
