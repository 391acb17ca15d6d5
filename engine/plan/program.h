#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/plan/layout.h"
#include "engine/stats/statistic.h"
#include "tdreduce/dtype.h"

// What the planner hands to a backend: steps over numbered buffers, with no keys, dims or ops left.
namespace tdreduce {

// A caller's tensor in host memory, aligned to its element size. `data` may be null in a program
// that is prepared and never run.
struct InputBuffer {
  const std::byte* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t elements = 0;

  int64_t bytes() const { return elements * SizeOf(dtype); }
};

// A result tensor. All of them lie in one block, each at a multiple of kOutputAlignment.
struct OutputBuffer {
  int64_t offset = 0;
  DType dtype = DType::kFloat32;
  int64_t elements = 0;

  int64_t bytes() const { return elements * SizeOf(dtype); }
};

inline constexpr int64_t kOutputAlignment = 16;

// One tensor that feeds a step.
struct Source {
  int32_t input = 0;  // Index into Program::inputs.
  Layout layout;
  // The samples of a step are those of its sources, one after another; this is where ours begin.
  int64_t first_sample = 0;
};

// One result of a step.
struct Sink {
  int32_t statistic = 0;  // Index into ReduceStep::statistics.
  int32_t output = 0;     // Index into Program::outputs; it has one element per cell.
  Finish finish;
};

// For each cell, folds the samples of all sources into one state per statistic, then finalizes the
// states into the sinks. A sink's bits must not depend on what else the step or the program holds.
struct ReduceStep {
  int64_t cells = 1;    // At least 1, and the same in every source.
  int64_t samples = 0;  // Over all sources. If 0 there are none, and the states stay empty.
  absl::InlinedVector<Source, 1> sources;  // Each has at least one sample. Dtypes may differ.
  absl::InlinedVector<Statistic, 2> statistics;
  absl::InlinedVector<Sink, 2> sinks;
};

// Steps are independent of each other, and each output is written by exactly one.
struct Program {
  std::vector<InputBuffer> inputs;
  std::vector<OutputBuffer> outputs;
  std::vector<ReduceStep> reduce_steps;
  int64_t input_bytes = 0;         // The sum over `inputs`.
  int64_t output_block_bytes = 0;  // The size of the block, padding included.
};

}  // namespace tdreduce
