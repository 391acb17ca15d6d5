#include "engine/cpu/segments/plain_sums.h"

#include <algorithm>

#include "engine/cpu/convert.h"
#include "engine/cpu/segments/plain_kernels.h"

namespace tdreduce::cpu {

bool IsPlainSum(const SegmentJob& job, const Statistic& statistic) {
  const Source& source = job.step().source;
  const DType dtype = job.input().dtype;
  if (job.step().sinks.front().finish.kind == Finish::kWord) return false;  // It keeps no states.
  return statistic == Statistic{.family = Family::kSum, .term = Term::kValue} && IsFloat(dtype) &&
         dtype != DType::kFloat64 && !source.mask.present() && !source.weights.present();
}

void WritePlainSums(const SegmentJob& job, const RowSequence& rows, std::span<const int64_t> starts,
                    int64_t first_cell, std::byte* output_block) {
  const Stage& stage = job.stage();
  const SegmentStep& step = job.step();
  const int64_t segments = std::ssize(starts) - 1;
  const int64_t width = rows.width;
  const int64_t cells = segments * width;

  int64_t empty[kMaxColumns];
  int64_t empty_count = 0;
  alignas(64) double counts[kMaxColumns];
  for (int64_t s = 0; s < segments; ++s) {
    counts[s] = static_cast<double>(starts[s + 1] - starts[s] + (step.include_self ? 1 : 0));
    empty[empty_count] = s;
    empty_count += starts[s + 1] == starts[s] ? 1 : 0;
  }

  alignas(64) double selves[kMaxColumns];
  if (step.self >= 0 && (step.include_self || empty_count > 0)) {
    const InputBuffer& self = stage.inputs[step.self];
    WidenerFor(self.dtype, TileType::kDouble)(self.data + first_cell * SizeOf(self.dtype), cells,
                                              selves);
  }
  alignas(64) double totals[kMaxColumns];
  if (step.include_self) {
    std::copy_n(selves, cells, totals);
  } else {
    std::fill_n(totals, cells, 0);
  }
  AddSegmentRows(job.input().dtype, job.input().data, rows, starts, totals);

  for (const Sink& sink : step.sinks) {
    if (!IsPlainSum(job, step.statistics[sink.statistic])) continue;
    alignas(64) double values[kMaxColumns];
    if (sink.finish.kind == Finish::kMean) {
      DivideSegments(totals, std::span(counts, segments), width, values);
    } else if (sink.finish.kind == Finish::kCount) {
      for (int64_t s = 0; s < segments; ++s) std::fill_n(values + s * width, width, counts[s]);
    } else {
      std::copy_n(totals, cells, values);
    }
    for (const int64_t s :
         std::span(empty, step.self >= 0 || sink.finish.fills ? empty_count : 0)) {
      for (int64_t i = s * width; i < (s + 1) * width; ++i) {
        values[i] = step.self >= 0 ? selves[i] : sink.finish.fill;
      }
    }
    const OutputBuffer& output = stage.outputs[sink.output];
    NarrowerFor(TileType::kDouble, output.dtype)(
        values, cells, output_block + output.offset + first_cell * SizeOf(output.dtype));
  }
}

}  // namespace tdreduce::cpu
