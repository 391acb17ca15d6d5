#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/launch.h"
#include "engine/stats/instruction.h"

namespace tdreduce::gpu {

inline constexpr int kMapBlockElements = 1024;
// Elements that a thread takes through each instruction, so that they share its decoding and their
// loads are in flight together.
inline constexpr int kMapDepth = 4;

// An instruction, with its input and its walk on the device.
struct Operation {
  Instruction instruction;
  const std::byte* input = nullptr;
  Indexer walk;
};

// Writes element first + OffsetOf(places, i) of a formula to output[i], for each i below `count`.
struct MapTask {
  int32_t first_block = 0;
  // Registers lie in shared memory. If they leave no room for kMapDepth elements a thread, then
  // this many threads take one each; otherwise it is 0.
  int32_t shallow_threads = 0;
  int32_t operation_count = 0;
  DType dtype = DType::kFloat64;
  const Operation* operations = nullptr;
  int64_t count = 0;
  int64_t first = 0;
  Indexer places = {.outer_stride = 1};
  std::byte* output = nullptr;
};

cudaError_t LaunchMap(const TaskTable<MapTask>& table, cudaStream_t stream);

}  // namespace tdreduce::gpu
