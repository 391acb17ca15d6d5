#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/plan/formula.h"
#include "engine/stats/families.h"
#include "engine/tensor/layout.h"
#include "tdreduce/dtype.h"
#include "tdreduce/reduction.h"

// What the planner hands to a backend: steps over numbered buffers, with no keys, dims or ops left.
namespace tdreduce {
namespace graph {
struct Expression;
}  // namespace graph
class WideStatistic;
struct DeviceView;

// A tensor that a stage reads, aligned to its element size. It is a caller's tensor, a temporary or
// a formula.
struct InputBuffer {
  // A caller's tensor in host memory. It may be null in a program that is prepared and never run.
  const std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t elements = 0;
  // If not -1, a temporary: an earlier stage's output with this offset, dtype and size.
  int64_t temporary = -1;
  // If not -1, an index into Stage::formulas. The elements are then of a 64-bit dtype, and need
  // never be stored. Only the StepSource::input of a reduce step can be one.
  int32_t formula = -1;
  // If set, a caller's tensor that is not in memory. No backend sees one: engine/core cuts such a
  // program into others.
  LazyElements* lazy = nullptr;
  Shape shape;  // Of a caller's tensor, so that engine/core can cut it along its dims.
  // If set, the elements lie on the GPU that runs the program, and `data` is null.
  const DeviceView* resident = nullptr;

  int64_t bytes() const { return elements * SizeOf(dtype); }
};

// A tensor that a stage writes. All of them lie in one block, each at a multiple of
// kOutputAlignment.
struct OutputBuffer {
  int64_t offset = 0;
  DType dtype = DType::kFloat32;
  int64_t elements = 0;
  // If set, it is written there, on the GPU that runs the program, and has no place in the block.
  const DeviceView* resident = nullptr;

  int64_t bytes() const { return elements * SizeOf(dtype); }
};

inline constexpr int64_t kOutputAlignment = 16;

// A tensor broadcast over another: it gives element e of that one its own element at
// OffsetOf(runs, e). The runs span all of the other's elements, with stride 0 where it repeats.
struct Broadcast {
  int32_t input = -1;  // Index into Stage::inputs; -1 if there is none.
  Runs runs;
  double scale = 1;  // Each element is multiplied by this power of two, as a double.

  bool present() const { return input >= 0; }
};

// One tensor that feeds a step. An element is left out if its mask or its weight is 0, or if it is
// NaN and the step skips NaN. It still has a position.
struct StepSource {
  int32_t input = 0;  // Index into Stage::inputs.
  Layout layout;
  // The samples of a step are those of its sources, one after another; this is where ours begin.
  int64_t first_sample = 0;
  Broadcast mask;     // Of dtype bool.
  Broadcast weights;  // Any dtype; finite and not negative. For sums, moments and quantiles.
};

// One result of a step.
struct StepSink {
  int32_t statistic = 0;  // Index into ReduceStep::statistics.
  int32_t output = 0;     // Index into Stage::outputs; it has one element per cell.
  Finish finish;
};

// For each cell, folds the samples of all sources into one state per statistic, then finalizes the
// states into the sinks. A sink's bits must not depend on what else the step or the program holds.
struct ReduceStep {
  int64_t cells = 1;    // At least 1, and the same in every source.
  int64_t samples = 0;  // Over all sources. If 0 there are none, and the states stay empty.
  absl::InlinedVector<StepSource, 1> sources;  // Each has at least one sample. Dtypes may differ.
  absl::InlinedVector<Statistic, 2> statistics;
  absl::InlinedVector<StepSink, 2> sinks;
};

// Writes the wide state of each cell's samples, one after another, as int64 words.
struct WideStep {
  int64_t cells = 1;  // These three are as in ReduceStep.
  int64_t samples = 0;
  absl::InlinedVector<StepSource, 1> sources;
  std::shared_ptr<const WideStatistic> statistic;
  int32_t output = 0;
};

// One output that is made from wide states.
struct WideSink {
  enum Kind : uint8_t { kResults, kState, kIsComplete };

  Kind kind = kResults;
  int32_t output = 0;
  Layout layout;  // Of the output. Its samples are the elements that one cell gives, in one run.
  std::shared_ptr<const Reduction> reduction;  // For kResults.
};

// A wide step with its sinks in the place of its own output.
struct WideReduction {
  WideStep step;
  absl::InlinedVector<WideSink, 1> sinks;
};

// Sends rows of a source to segments. Walking `axes` in row-major order, each position reads the
// index at the sum of its index strides, and sends the source row at the sum of its row strides to
// the segment at the sum of its segment strides plus the index value times `segments_per_index`.
// Source rows increase along the walk. Index values are known to be in range.
struct Routing {
  struct Axis {
    int64_t size = 1;
    int64_t index_stride = 0;
    int64_t row_stride = 0;
    int64_t segment_stride = 0;
  };

  int32_t index = 0;                  // Index into Stage::inputs, of any integer dtype.
  absl::InlinedVector<Axis, 1> axes;  // At least one.
  int64_t routed_rows = 0;            // The product of their sizes. May be 0.
  int64_t segments = 1;               // At least 1.
  int64_t segments_per_index = 1;
  // Position r sends row r to segment index[r], and the index never decreases.
  bool sorted = false;
  // If not -1, the index as the caller gave it, which has values out of range. For engine/core,
  // which must find out whether the masks leave those rows out.
  int32_t unrepaired_index = -1;
};

// Reduces a source seen as [outer, rows, inner] into outputs seen as [outer, segments, inner]. The
// samples of a cell are the rows routed to its segment, and their positions are their row numbers.
struct SegmentStep {
  int32_t routing = 0;  // Index into Stage::routings; steps may share one.
  int64_t outer = 1;    // At least 1, as is `inner`.
  int64_t rows = 0;
  int64_t inner = 1;
  StepSource source;  // Its layout is not used.
  // If not -1, an input with the shape and dtype of the step's one output. Segments without rows
  // copy their cells from it; with `include_self`, the others take it as a sample before all rows.
  int32_t self = -1;
  bool include_self = false;
  absl::InlinedVector<Statistic, 2> statistics;
  absl::InlinedVector<StepSink, 2> sinks;
};

// Divides the samples of each cell among segments. The step has at most one source, seen as
// [outer, samples, inner], and has results for [outer, count, inner] cells.
struct SampleSegments {
  // Index into Stage::inputs, of any integer dtype, with an element for each sample. If it is -1,
  // all samples are in one segment.
  int32_t index = -1;
  int64_t first = 0;  // Sample s is in segment index[s] - first, or in none if there is no such.
  int64_t count = 1;
  int64_t inner = 1;
  bool sorted = false;  // The index is known never to decrease.

  bool present() const { return index >= 0; }
};

// Writes output[k * result_cells() + c], the quantile q[k] of result cell c's samples, as
// stats/quantile.h defines.
struct SelectStep {
  int64_t cells = 1;  // These three are as in ReduceStep.
  int64_t samples = 0;
  absl::InlinedVector<StepSource, 1> sources;
  // What every source's elements compare exactly as: kInt64, kUInt64, kFloat32 or kFloat64.
  DType order = DType::kFloat64;
  bool skip_nan = false;
  Interpolation interpolation = Interpolation::kLinear;
  absl::InlinedVector<double, 1> q;  // At least one, in any order.
  // For a cell with no sample left, if the output is a float and if it is not. A NaN that is not
  // skipped gives NaN instead.
  double empty_value = 0;
  int64_t empty_integer = 0;
  int32_t output = 0;
  SampleSegments segments;
  // If not -1, the samples are only some of a search's, and this int64 input has equally many
  // KeyIntervals for each result cell. The output is then their tallies: see stats/key_tally.h.
  int32_t intervals = -1;

  int64_t result_cells() const { return cells * segments.count; }
  bool is_weighted() const { return !sources.empty() && sources.front().weights.present(); }
};

// Writes the softmax of each element within its cell, as stats/softmax.h defines, at that element's
// own offset. The source has at least one element.
struct NormalizeStep {
  StepSource source;
  bool skip_nan = false;
  bool logarithm = false;
  int32_t output = 0;
};

// The same within the cells of a segment step, which routes all rows and has no statistics.
struct SegmentSoftmax {
  SegmentStep cells;
  bool skip_nan = false;
  bool logarithm = false;
  int32_t output = 0;
};

// For a source seen as [outer, length, inner], all at least 1, writes at each element's offset the
// result for the elements up to it along `length`. The family is a sum, a product or an extremum.
// The last tie wins: see stats/scan.h.
struct ScanStep {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  StepSource source;  // Its layout is not used.
  Statistic statistic;
  Finish finish;
  int32_t output = 0;
  bool reverse = false;  // It runs from the last element to the first.
  double discount = 1;   // In [0, 1]. Only a float sum has another than 1.
  // Of dtype bool. Where it is true the scan starts over, even if that element is left out.
  Broadcast reset;

  // The rest is for a source that is part of longer rows. The scan has passed `first` elements of
  // those when it comes to this part.
  int64_t first = 0;
  int64_t whole_length = 0;  // 0 stands for `length`.
  // If not -1, an int64 input that holds the bytes of [outer, inner] states: those of the elements
  // before `first`. It is what the step for those elements wrote with `writes_carry`.
  int32_t carry = -1;
  // The output is not the results but the carry for the next part, and `finish` is not used.
  bool writes_carry = false;

  // Whether the state of some elements depends on their order.
  bool is_ordered() const { return discount != 1 || reset.present(); }
};

// Writes each element of a formula, as by Narrow. The output has at least one element.
struct MapStep {
  int32_t formula = 0;  // Index into Stage::formulas.
  int32_t output = 0;
};

// Steps that are independent of each other. Each output is written by exactly one.
struct Stage {
  std::vector<InputBuffer> inputs;
  std::vector<OutputBuffer> outputs;
  std::vector<Routing> routings;
  std::vector<Formula> formulas;
  std::vector<ReduceStep> reduce_steps;
  std::vector<WideStep> wide_steps;
  std::vector<SegmentStep> segment_steps;
  std::vector<SelectStep> select_steps;
  std::vector<NormalizeStep> normalize_steps;
  std::vector<ScanStep> scan_steps;
  std::vector<MapStep> map_steps;
};

// The stage that writes the output block, and whatever must run before it.
struct Program : Stage {
  // Only expressions have these. They run in order, and their outputs lie in a block of
  // temporaries, whose space is used again once no later stage reads it.
  std::vector<Stage> earlier;
  int64_t temporary_block_bytes = 0;
  // Backends ignore these. engine/core cuts them into wide steps, and writes their outputs itself.
  std::vector<WideReduction> wide_reductions;
  // Backends ignore these too. engine/core turns each into segment steps and a formula.
  std::vector<SegmentSoftmax> segment_softmaxes;
  int64_t input_bytes = 0;         // Of the caller's tensors.
  int64_t output_block_bytes = 0;  // The size of the block, padding included.
  // What an expression's stages were scheduled from. engine/core cuts that, and not the stages.
  std::shared_ptr<const graph::Expression> expression;
};

}  // namespace tdreduce
