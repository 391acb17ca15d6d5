#include "engine/cpu/segments/plain_fold.h"

#include <algorithm>
#include <optional>
#include <type_traits>

#include "engine/cpu/convert.h"
#include "engine/stats/families.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

std::optional<PlainOp> OpOf(const Statistic& statistic) {
  if (statistic.family == Family::kSum || statistic.family == Family::kIntegerSum) {
    return PlainOp::kSum;
  }
  if (statistic.family == Family::kIntegerProduct) return PlainOp::kProduct;
  if (statistic.family == Family::kExtremum ||
      (statistic.family == Family::kIntegerExtremum && !statistic.is_unsigned)) {
    return statistic.smallest ? PlainOp::kMin : PlainOp::kMax;
  }
  return std::nullopt;
}

TileType ElementTypeOf(const SegmentJob& job) {
  const Family family = job.statistic(0).family;
  if (family != Family::kSum && family != Family::kExtremum) return TileType::kInt64;
  return FitsFloat32(job.input().dtype) ? TileType::kFloat : TileType::kDouble;
}

template <class Wide>
Wide IdentityOf(PlainOp op) {
  if (op == PlainOp::kSum || op == PlainOp::kProduct) return op == PlainOp::kSum ? 0 : 1;
  if constexpr (std::is_integral_v<Wide>) {
    return op == PlainOp::kMax ? INT64_MIN : INT64_MAX;
  } else {
    return op == PlainOp::kMax ? -kInfinity : kInfinity;
  }
}

bool IsSinkOf(const SegmentJob& job, const Sink& sink, const Statistic& statistic) {
  return &job.step().statistics[sink.statistic] == &statistic;
}

// Whether the sink's value is other than the running one, where a segment has no rows.
bool ReplacesEmpty(const SegmentStep& step, const Sink& sink, PlainOp op) {
  if (step.self >= 0) return !step.include_self;
  return sink.finish.fills || op == PlainOp::kMax || op == PlainOp::kMin;
}

}  // namespace

bool PlainFold::Serves(const SegmentJob& job, const Statistic& statistic) {
  const Source& source = job.step().source;
  const auto needs_state = [&](const Sink& sink) {
    const Finish::Kind kind = sink.finish.kind;
    return IsSinkOf(job, sink, statistic) && kind != Finish::kValue && kind != Finish::kMean &&
           kind != Finish::kCount;
  };
  const bool needs_compensation =
      statistic.family == Family::kSum && (statistic.precise || !FitsFloat32(job.input().dtype));
  return OpOf(statistic) && statistic.term == Term::kValue && !statistic.skip_nan &&
         !needs_compensation && !source.mask.present() && !source.weights.present() &&
         job.routing().routed_rows <= UINT32_MAX &&
         std::ranges::none_of(job.step().sinks, needs_state);
}

PlainFold::PlainFold(const SegmentJob& job)
    : job_(job),
      op_(OpOf(job.statistic(0)).value_or(PlainOp::kSum)),
      element_type_(ElementTypeOf(job)),
      value_type_(element_type_ == TileType::kInt64 ? TileType::kInt64 : TileType::kDouble),
      counted_(std::ranges::any_of(job.step().sinks, [&](const Sink& sink) {
        return IsSinkOf(job, sink, job.statistic(0)) &&
               (sink.finish.kind != Finish::kValue || ReplacesEmpty(job.step(), sink, op_));
      })) {}

void PlainFold::LoadSelf(int64_t first_cell, int64_t count, void* values) const {
  const InputBuffer& self = job_.stage().inputs[job_.step().self];
  WidenerFor(self.dtype, value_type_)(self.data + first_cell * SizeOf(self.dtype), count, values);
}

void PlainFold::Start(PlainCells cells, int64_t segments, int64_t first_cell) const {
  const int64_t count = segments * cells.width;
  if (counted_) std::fill_n(cells.counts, segments, 0);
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
  PlainLoopFor(op_, element_type_)(rows, cells.values);
  if (!counted_) return;
  for (const int64_t slot : rows.slots) ++cells.counts[slot + shift];
}

void PlainFold::Merge(PlainCells cells, PlainCells later, int64_t segments) const {
  constexpr int64_t kSlot = 0;
  PlainLoopFor(op_, value_type_)(
      {.elements = later.values, .width = segments * cells.width, .slots = {&kSlot, 1}},
      cells.values);
  for (int64_t s = 0; counted_ && s < segments; ++s) cells.counts[s] += later.counts[s];
}

void PlainFold::Finish(PlainCells cells, int64_t segments, int64_t first_cell,
                       std::byte* output_block) const {
  for (const Sink& sink : job_.step().sinks) {
    if (!IsSinkOf(job_, sink, job_.statistic(0))) continue;
    if (value_type_ == TileType::kInt64) {
      Write<int64_t>(sink, cells, segments, first_cell, output_block);
    } else {
      Write<double>(sink, cells, segments, first_cell, output_block);
    }
  }
}

template <class Wide>
void PlainFold::Write(const Sink& sink, PlainCells cells, int64_t segments, int64_t first_cell,
                      std::byte* output_block) const {
  const SegmentStep& step = job_.step();
  const int64_t width = cells.width;
  const int64_t count = segments * width;
  const Wide* values = reinterpret_cast<const Wide*>(cells.values);

  alignas(64) Wide results[kMaxColumns];
  if constexpr (std::is_same_v<Wide, double>) {
    if (sink.finish.kind == Finish::kMean) {
      DivideSegments(values, std::span(cells.counts, segments), step.include_self ? 1 : 0, width,
                     results);
      values = results;
    } else if (sink.finish.kind == Finish::kCount) {
      for (int64_t s = 0; s < segments; ++s)
        std::fill_n(results + s * width, width, cells.counts[s]);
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
