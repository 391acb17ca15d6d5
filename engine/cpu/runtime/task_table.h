#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "engine/cpu/runtime/workers.h"

namespace tdreduce::cpu {

// The tasks of many steps as one parallel loop. It holds a schedule per step and nothing per task.
template <class Schedule>
class TaskTable {
 public:
  // `elements` is the work of all these tasks, as for Workers::Run.
  void Add(const Schedule& schedule, int64_t tasks, int64_t elements) {
    if (tasks == 0) return;
    schedules_.push_back(schedule);
    first_task_.push_back(first_task_.back() + tasks);
    elements_ = std::min(elements_ + elements, INT64_MAX / 2);
  }

  // Calls `body(schedule, task)` for every task, counted within its schedule.
  template <class Body>
  void Run(Workers& workers, Body body) const {
    workers.Run(first_task_.back(), elements_, [&](int64_t begin, int64_t end) {
      size_t i = std::ranges::upper_bound(first_task_, begin) - first_task_.begin() - 1;
      for (int64_t task = begin; task < end; ++task) {
        if (task == first_task_[i + 1]) ++i;
        body(schedules_[i], task - first_task_[i]);
      }
    });
  }

 private:
  std::vector<Schedule> schedules_;
  std::vector<int64_t> first_task_ = {0};  // With the total last.
  int64_t elements_ = 0;
};

}  // namespace tdreduce::cpu
