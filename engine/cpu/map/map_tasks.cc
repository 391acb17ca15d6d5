#include "engine/cpu/map/map_tasks.h"

#include <algorithm>

#include "engine/cpu/map/interpreter.h"
#include "engine/cpu/runtime/ranges.h"
#include "engine/cpu/simd/convert.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

// The slowest formula takes about 50 ms for this many, which is how late a cancellation is seen.
constexpr int64_t kTaskElements = 8192;
// Results are narrowed while they are in L1.
constexpr int64_t kWindowElements = 1024;

}  // namespace

MapTasks::MapTasks(const Stage& stage) : stage_(stage) {
  for (const MapStep& step : stage.map_steps) {
    const int64_t elements = stage.outputs[step.output].elements;
    tasks_.Add(step, CeilDiv(elements, kTaskElements),
               elements * std::ssize(stage.formulas[step.formula].code));
  }
}

void MapTasks::Run(Workers& workers, std::byte* output_block,
                   const Cancellation& cancellation) const {
  tasks_.Run(workers, [&](const MapStep& step, int64_t task) {
    if (cancellation.Check().ok()) RunTask(step, task, output_block);
  });
}

void MapTasks::RunTask(const MapStep& step, int64_t task, std::byte* output_block) const {
  const Formula& formula = stage_.formulas[step.formula];
  const OutputBuffer& output = stage_.outputs[step.output];
  const Converter narrow =
      NarrowerFor(formula.code.back().real ? TileType::kDouble : TileType::kInt64, output.dtype);
  auto& interpreter = ThreadScratch<Interpreter>();
  interpreter.Open(stage_, formula);
  alignas(64) std::byte results[(kWindowElements + kMaxLanes) * 8];
  const Range range = PartOf(output.elements, kTaskElements, task);
  for (int64_t first = range.begin; first < range.end; first += kWindowElements) {
    const int64_t count = std::min(kWindowElements, range.end - first);
    interpreter.Evaluate({.offset = first, .rows = 1, .width = count}, results);
    narrow(results, count, output_block + output.offset + first * SizeOf(output.dtype));
  }
}

}  // namespace tdreduce::cpu
