#pragma once

#include <vector>

#include "client/cpp/cutting/assembly.h"

// Jobs of Reduce are cut on the dims that they keep into tasks, which are independent. A task
// shares a Reduce call with others if it is small, and is a stream if it is large.
namespace tdreduce {
inline namespace sdk {

// Tasks that wait to share a Reduce call.
class Batch {
 public:
  Batch(const Rpcs& rpcs, const std::vector<Reduction>& reductions, Assembly& assembly)
      : rpcs_(rpcs), reductions_(reductions), assembly_(assembly) {}

  // `load` is the share of a message that the task takes. The reduced dims are sent whole.
  absl::Status Add(const Task& task, double load);
  absl::Status Send();

 private:
  const Rpcs& rpcs_;
  const std::vector<Reduction>& reductions_;
  Assembly& assembly_;
  std::vector<Task> tasks_;
  double load_ = 0;
};

// What a task takes of one of its parts: its own box, but all of the reduced dims.
Box InputBox(const Task& task, const Part& part);

// Streams the task's input in chunks of `elements`, which must be enough for the tile that the
// task was cut by.
absl::StatusOr<Reply> StreamTask(const Rpcs& rpcs, const std::vector<Reduction>& reductions,
                                 const Task& task, int64_t elements, Assembly& assembly);

// For the ops whose results lack the reduced dims.
absl::Status RunFolds(const Rpcs& rpcs, const Budget& budget, const JobGroup& group,
                      Assembly& assembly);

}  // namespace sdk
}  // namespace tdreduce
