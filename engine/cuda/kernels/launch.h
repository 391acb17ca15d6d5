#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "engine/cuda/kernels/tasks.h"

// One launch serves a whole table of tasks.
namespace tdreduce::gpu {

template <class Task>
struct TaskTable {
  const Task* tasks = nullptr;  // In device memory, in order of `first_block`.
  int32_t count = 0;
  int32_t blocks = 0;
  int32_t shared_bytes = 0;
};

cudaError_t LaunchRows(const TaskTable<FoldTask>& table, cudaStream_t stream);
cudaError_t LaunchColumns(const TaskTable<FoldTask>& table, cudaStream_t stream);
cudaError_t LaunchFiltered(const TaskTable<FoldTask>& table, cudaStream_t stream);
cudaError_t LaunchMerge(const TaskTable<MergeTask>& table, cudaStream_t stream);

}  // namespace tdreduce::gpu
