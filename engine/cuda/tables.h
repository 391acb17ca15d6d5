#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/tensor/layout.h"

// Builds what kernels read. `Uploader::Put(container)` returns a copy's address on the device.
namespace tdreduce::gpu {

// The tasks of one launch.
template <class Task>
class TaskList {
 public:
  void Add(Task task, int64_t blocks, int64_t shared_bytes) {
    if (blocks == 0) return;
    task.first_block = static_cast<int32_t>(blocks_);
    tasks_.push_back(task);
    blocks_ += blocks;
    shared_bytes_ = std::max(shared_bytes_, shared_bytes);
  }

  // The blocks of all tasks. Put's table is valid only up to INT32_MAX, the limit of a launch.
  int64_t blocks() const { return blocks_; }

  template <class Uploader>
  TaskTable<Task> Put(Uploader& uploader) const {
    return {uploader.Put(tasks_), static_cast<int32_t>(tasks_.size()),
            static_cast<int32_t>(blocks_), static_cast<int32_t>(shared_bytes_)};
  }

 private:
  std::vector<Task> tasks_;
  int64_t blocks_ = 0;
  int64_t shared_bytes_ = 0;
};

template <class Uploader>
Indexer PutRuns(Uploader& uploader, const Runs& runs) {
  if (runs.empty()) return {};
  absl::InlinedVector<Indexer::Run, 2> inner;
  for (size_t i = runs.size() - 1; i > 0; --i) inner.push_back({runs[i].size, runs[i].stride});
  return {uploader.Put(inner), static_cast<int32_t>(inner.size()), runs.front().stride};
}

}  // namespace tdreduce::gpu
