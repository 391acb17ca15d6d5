#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/thread_map.h"

// Softmax and scans, which sweep along a cell and write one result per element.
namespace tdreduce::gpu {

// What a lane takes at a time. In a scan these samples are consecutive.
inline constexpr int kSweepLaneSamples = 16;

// Cells that are cut into several parts take two launches: the first only leaves each part's state.
struct SweepTask {
  int32_t first_block = 0;
  bool totals_only = false;
  bool logarithm = false;  // Softmax only.
  Cut cut;
  Elements elements;
  Indexer kept;
  Indexer reduced;
  Statistic statistic;
  std::byte* totals = nullptr;  // [part][cell]
  Output output;

  // Scans only, as in ScanStep. With `writes_carry`, the last launch has one block for each tile of
  // cells, which merges the totals of all parts.
  int64_t first = 0;
  int64_t whole_length = 0;  // Never 0.
  const std::byte* carry = nullptr;
  bool writes_carry = false;
  bool reverse = false;
  double discount = 1;
  Factor reset;
};

// What a scan keeps beside each state: whether there is a reset among its elements.
using ResetFlag = int64_t;

cudaError_t LaunchSoftmax(const TaskTable<SweepTask>& table, cudaStream_t stream);
cudaError_t LaunchScan(const TaskTable<SweepTask>& table, cudaStream_t stream);

}  // namespace tdreduce::gpu
