#include "engine/cpu/shortcuts/stateless_fold.h"

#include <algorithm>
#include <optional>
#include <type_traits>

#include "engine/cpu/simd/convert.h"
#include "engine/stats/families.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

std::optional<PlainOp> OpOf(const Statistic& statistic, DType dtype) {
  if (statistic.family == Family::kSum) {
    return statistic.precise || !FitsFloat32(dtype) ? PlainOp::kCompensatedSum : PlainOp::kSum;
  }
  if (statistic.family == Family::kIntegerSum) return PlainOp::kSum;
  if (statistic.family == Family::kProduct || statistic.family == Family::kIntegerProduct) {
    return PlainOp::kProduct;
  }
  if (statistic.family == Family::kExtremum ||
      (statistic.family == Family::kIntegerExtremum && !statistic.is_unsigned)) {
    return statistic.smallest ? PlainOp::kMin : PlainOp::kMax;
  }
  return std::nullopt;
}

TileType ElementTypeOf(const SegmentJob& job, PlainOp op) {
  const Family family = job.statistic(0).family;
  if (family != Family::kSum && family != Family::kProduct && family != Family::kExtremum) {
    return TileType::kInt64;
  }
  return FitsFloat32(job.input().dtype) && op != PlainOp::kCompensatedSum ? TileType::kFloat
                                                                          : TileType::kDouble;
}

// Folds `count` values, one into each of the cells'.
void FoldPlane(PlainLoop loop, const void* plane, int64_t count, void* values, double* errors) {
  constexpr int64_t kSlot = 0;
  loop({.elements = plane, .width = count, .slots = {&kSlot, 1}}, values, errors);
}

template <class Wide>
Wide IdentityOf(PlainOp op) {
  if (op != PlainOp::kMax && op != PlainOp::kMin) return op == PlainOp::kProduct ? 1 : 0;
  if constexpr (std::is_integral_v<Wide>) {
    return op == PlainOp::kMax ? INT64_MIN : INT64_MAX;
  } else {
    return op == PlainOp::kMax ? -kInfinity : kInfinity;
  }
}

bool IsSinkOf(const SegmentJob& job, const StepSink& sink, const Statistic& statistic) {
  return &job.step().statistics[sink.statistic] == &statistic;
}

// Whether the sink's value is other than the running one, where a segment has no rows.
bool ReplacesEmpty(const SegmentStep& step, const StepSink& sink, PlainOp op) {
  if (step.self >= 0) return !step.include_self || sink.finish.kind == Finish::kCount;
  return sink.finish.fills || op == PlainOp::kMax || op == PlainOp::kMin;
}

}  // namespace

bool PlainFold::Serves(const SegmentJob& job, const Statistic& statistic) {
  const StepSource& source = job.step().source;
  const auto needs_state = [&](const StepSink& sink) {
    const Finish::Kind kind = sink.finish.kind;
    return IsSinkOf(job, sink, statistic) && kind != Finish::kValue && kind != Finish::kMean &&
           kind != Finish::kCount;
  };
  return OpOf(statistic, job.input().dtype) && statistic.term == Term::kValue &&
         !statistic.skip_nan && !source.mask.present() && !source.weights.present() &&
         job.routing().routed_rows <= UINT32_MAX &&
         std::ranges::none_of(job.step().sinks, needs_state);
}

PlainFold::PlainFold(const SegmentJob& job)
    : job_(job),
      op_(OpOf(job.statistic(0), job.input().dtype).value_or(PlainOp::kSum)),
      element_type_(ElementTypeOf(job, op_)),
      value_type_(element_type_ == TileType::kInt64 ? TileType::kInt64 : TileType::kDouble),
      counted_(std::ranges::any_of(job.step().sinks, [&](const StepSink& sink) {
        return IsSinkOf(job, sink, job.statistic(0)) &&
               (sink.finish.kind != Finish::kValue || ReplacesEmpty(job.step(), sink, op_));
      })) {}

int64_t PlainFold::Bytes(int64_t segments, int64_t width) const {
  return segments *
         (Planes() * width * PlainCells::kValueBytes + (counted_ ? int64_t{sizeof(uint32_t)} : 0));
}

PlainCells PlainFold::CellsIn(std::byte* memory, int64_t segments, int64_t width) const {
  const int64_t plane = segments * width * PlainCells::kValueBytes;
  return {memory, Planes() > 1 ? reinterpret_cast<double*>(memory + plane) : nullptr,
          counted_ ? reinterpret_cast<uint32_t*>(memory + Planes() * plane) : nullptr, width};
}

bool PlainFold::may_overflow() const {
  return op_ == PlainOp::kCompensatedSum || job_.statistic(0).family == Family::kProduct;
}

void PlainFold::LoadSelf(int64_t first_cell, int64_t count, void* values) const {
  const InputBuffer& self = job_.stage().inputs[job_.step().self];
  WidenerFor(self.dtype, value_type_)(self.data + first_cell * SizeOf(self.dtype), count, values);
}

void PlainFold::Start(PlainCells cells, int64_t segments, int64_t first_cell) const {
  const int64_t count = segments * cells.width;
  if (counted_) std::fill_n(cells.counts, segments, 0);
  if (cells.errors != nullptr) std::fill_n(cells.errors, count, 0);
  if (first_cell >= 0 && job_.step().include_self) {
    LoadSelf(first_cell, count, cells.values);
  } else if (value_type_ == TileType::kInt64) {
    std::fill_n(reinterpret_cast<int64_t*>(cells.values), count, IdentityOf<int64_t>(op_));
  } else {
    std::fill_n(reinterpret_cast<double*>(cells.values), count, IdentityOf<double>(op_));
  }
}

void PlainFold::Add(PlainCells cells, const Window& window, const int64_t* slots, int64_t shift,
                    TileLoader& loader) const {
  const InputBuffer& input = job_.input();
  PlainRows rows{input.data + window.offset * SizeOf(input.dtype),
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
    const Tile tile = loader.Load(job_.statistic(0), {element_type_});
    rows.elements = tile.values;
    rows.stride = tile.stride;
    rows.numbers = {};
  }
  PlainLoopFor(op_, element_type_)(rows, cells.values, cells.errors);
  if (!counted_) return;
  for (const int64_t slot : rows.slots) ++cells.counts[slot + shift];
}

void PlainFold::Merge(PlainCells cells, PlainCells later, int64_t segments) const {
  const int64_t count = segments * cells.width;
  FoldPlane(PlainLoopFor(op_, value_type_), later.values, count, cells.values, cells.errors);
  if (cells.errors != nullptr) {
    FoldPlane(PlainLoopFor(PlainOp::kSum, value_type_), later.errors, count, cells.errors, nullptr);
  }
  for (int64_t s = 0; counted_ && s < segments; ++s) cells.counts[s] += later.counts[s];
}

bool PlainFold::Finish(PlainCells cells, int64_t segments, int64_t first_cell,
                       std::byte* output_block) const {
  const int64_t count = segments * cells.width;
  if (cells.errors != nullptr) {
    FoldPlane(PlainLoopFor(PlainOp::kSum, value_type_), cells.errors, count, cells.values, nullptr);
  }
  // An infinite sum has a NaN for its error, and a product that left the range has become one.
  if (may_overflow() && HasNaN(std::span(reinterpret_cast<const double*>(cells.values), count))) {
    return false;
  }
  for (const StepSink& sink : job_.step().sinks) {
    if (!IsSinkOf(job_, sink, job_.statistic(0))) continue;
    if (value_type_ == TileType::kInt64) {
      Write<int64_t>(sink, cells, segments, first_cell, output_block);
    } else {
      Write<double>(sink, cells, segments, first_cell, output_block);
    }
  }
  return true;
}

template <class Wide>
void PlainFold::Write(const StepSink& sink, PlainCells cells, int64_t segments, int64_t first_cell,
                      std::byte* output_block) const {
  const SegmentStep& step = job_.step();
  const int64_t width = cells.width;
  const int64_t count = segments * width;
  const Wide* values = reinterpret_cast<const Wide*>(cells.values);

  alignas(64) Wide results[kMaxColumns];
  if constexpr (std::is_same_v<Wide, double>) {
    const double selves = step.include_self ? 1 : 0;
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
  if (ReplacesEmpty(step, sink, op_) &&
      std::find(cells.counts, cells.counts + segments, 0) != cells.counts + segments) {
    if (step.self >= 0) {
      LoadSelf(first_cell, count, replaced);
    } else {
      std::fill_n(replaced, count, VisitFamily(job_.statistic(0).family, [&]<class F>(F) {
                    return static_cast<Wide>(FinalizeOrFill<F>({}, job_.statistic(0), sink.finish));
                  }));
    }
    // Chosen by address, since a branch would be a coin toss.
    const Wide* const choices[] = {replaced, values};
    for (int64_t s = 0, i = 0; s < segments; ++s) {
      const Wide* chosen = choices[cells.counts[s] != 0 ? 1 : 0];
      for (const int64_t end = i + width; i < end; ++i) replaced[i] = chosen[i];
    }
    values = replaced;
  }

  const OutputBuffer& output = job_.stage().outputs[sink.output];
  NarrowerFor(value_type_, output.dtype)(
      values, count, output_block + output.offset + first_cell * SizeOf(output.dtype));
}

}  // namespace tdreduce::cpu
