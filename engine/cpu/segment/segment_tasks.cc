#include "engine/cpu/segment/segment_tasks.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>
#include <vector>

#include "engine/cpu/runtime/task_table.h"
#include "engine/cpu/segment/schedule.h"
#include "engine/cpu/shortcuts/stateless_fold.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

// Sums over absurd shapes stop here, where no memory can follow.
constexpr int64_t kCeiling = int64_t{1} << 62;
// An element that is picked or scattered costs several that are streamed.
constexpr int64_t kElementCost = 4;

struct Method {
  enum Kind : uint8_t { kGrouped, kScattered, kSlabs };
  Kind kind = kGrouped;
  Loops loops = Loops::kKernels;

  friend bool operator==(const Method&, const Method&) = default;
};

Method MethodWithStates(const SegmentPass& pass, const Statistic& statistic) {
  // One by one, these cost a library call per element, and round again with each new pivot.
  if (statistic.family == Family::kLogSumExp || statistic.family == Family::kPowerSum) return {};
  if (SuitsSlabs(pass)) return {Method::kSlabs};
  return {SuitsScattering(pass, Loops::kKernels) ? Method::kScattered : Method::kGrouped};
}

// The method follows from the statistic and the shapes, so the other statistics cannot change its
// bits.
Method MethodFor(const SegmentPass& pass, const Statistic& statistic) {
  if (!StatelessFold::Serves(pass.stage(), pass.step(), statistic))
    return MethodWithStates(pass, statistic);
  if (SuitsScattering(pass, Loops::kStateless)) return {Method::kScattered, Loops::kStateless};
  return SuitsSlabs(pass) ? Method{Method::kSlabs} : Method{Method::kGrouped, Loops::kStateless};
}

std::unique_ptr<SegmentSchedule> ScheduleOf(const SegmentPass& pass, Method method, int threads) {
  if (method.kind == Method::kSlabs) return SlabSchedule(pass);
  if (method.kind == Method::kGrouped) return GroupedSchedule(pass, method.loops);
  return ScatterSchedule(pass, method.loops, threads);
}

}  // namespace

// Passes that run together and share a workspace.
class SegmentTasks::Round {
 public:
  Round(const Stage& stage, int threads)
      : stage_(stage), threads_(threads), group_offsets_(stage.routings.size(), -1) {}

  int64_t workspace_bytes() const { return workspace_bytes_; }

  void Add(const SegmentPass& pass, int64_t number, std::unique_ptr<SegmentSchedule> schedule) {
    const SegmentSchedule::Needs needs = schedule->needs();
    const Entry entry{schedule.get(), number, pass.step().routing, Reserve(needs.workspace_bytes)};
    schedules_.push_back(std::move(schedule));
    if (needs.row_groups && group_offsets_[entry.routing] < 0) {
      group_offsets_[entry.routing] =
          Reserve(RowGroupsBytes(pass.routing(), SortingParts(pass.routing())));
      grouping_work_ =
          std::min(grouping_work_ + pass.routing().routed_rows * kElementCost, kCeiling);
    }
    const int64_t work = (pass.elements() + pass.cells()) * kElementCost;
    partial_tasks_.Add(entry, needs.partial_tasks, work);
    final_tasks_.Add(entry, needs.final_tasks, work);
  }

  // `overflowed` has a flag for each pass's number.
  void Run(Workers& workers, std::byte* workspace, std::byte* output_block,
           const Cancellation& cancellation, std::span<std::atomic<bool>> overflowed,
           bool only_overflowed) const {
    std::vector<RowGroups> groups(stage_.routings.size());
    workers.Run(std::ssize(groups), grouping_work_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        if (group_offsets_[i] < 0) continue;
        const Routing& routing = stage_.routings[i];
        const int64_t parts = SortingParts(routing);
        groups[i] =
            GroupRows(routing, stage_.inputs[routing.index], workspace + group_offsets_[i],
                      cancellation, parts, [&](absl::FunctionRef<void(int64_t)> sort) {
                        workers.Run(parts, routing.routed_rows, [&](int64_t part, int64_t last) {
                          while (part < last) sort(part++);
                        });
                      });
      }
    });
    const auto run = [&](const TaskTable<Entry>& tasks, auto phase) {
      tasks.Run(workers, [&](const Entry& entry, int64_t task) {
        // A cancellation is for good, so no task sees what an earlier phase left unfinished.
        if (overflowed[entry.pass] != only_overflowed || !cancellation.Check().ok()) return;
        const SegmentContext context{
            workspace + entry.workspace_offset, output_block, groups[entry.routing],
            ThreadScratch<SegmentScratch>(),    cancellation, overflowed[entry.pass]};
        (entry.schedule->*phase)(task, context);
      });
    };
    run(partial_tasks_, &SegmentSchedule::RunPartial);
    run(final_tasks_, &SegmentSchedule::RunFinal);
  }

 private:
  struct Entry {
    const SegmentSchedule* schedule = nullptr;
    int64_t pass = 0;
    int32_t routing = 0;
    int64_t workspace_offset = 0;
  };

  // Each part counts all segments, which pays only if it has several rows for each.
  int64_t SortingParts(const Routing& routing) const {
    if (routing.sorted) return 1;
    const int64_t rows = std::max(SegmentSchedule::kTaskElements, 4 * routing.segments);
    return std::clamp<int64_t>(routing.routed_rows / rows, 1, threads_);
  }

  // Returns the offset of `bytes` more of the workspace.
  int64_t Reserve(int64_t bytes) {
    return std::exchange(workspace_bytes_,
                         std::min(workspace_bytes_ + RoundUp(bytes, 64), kCeiling));
  }

  const Stage& stage_;
  const int threads_;
  std::vector<std::unique_ptr<SegmentSchedule>> schedules_;
  TaskTable<Entry> partial_tasks_;
  TaskTable<Entry> final_tasks_;
  std::vector<int64_t> group_offsets_;  // By routing: where its RowGroups lie, or -1.
  int64_t workspace_bytes_ = 0;
  int64_t grouping_work_ = 0;
};

SegmentTasks::SegmentTasks(const Stage& stage, int threads) {
  if (stage.segment_steps.empty()) return;
  first_ = std::make_unique<Round>(stage, threads);
  again_ = std::make_unique<Round>(stage, threads);
  for (const SegmentStep& step : stage.segment_steps) {
    absl::InlinedVector<std::pair<Method, SegmentPass>, 2> passes;
    const SegmentPass blank(stage, step);
    for (int32_t i = 0; i < std::ssize(step.statistics); ++i) {
      const Method method = MethodFor(blank, step.statistics[i]);
      const auto open = std::ranges::find_if(passes, [&](const auto& pass) {
        return pass.first == method && method.loops != Loops::kStateless &&
               pass.second.size() < TileReducer::kMaxTargets;
      });
      (open != passes.end() ? *open : passes.emplace_back(method, blank)).second.Add(i);
    }
    for (const auto& [method, pass] : passes) {
      first_->Add(pass, passes_, ScheduleOf(pass, method, threads));
      if (method.loops == Loops::kStateless &&
          StatelessFold(stage, step, pass.statistic(0)).may_overflow()) {
        again_->Add(pass, passes_,
                    ScheduleOf(pass, MethodWithStates(pass, pass.statistic(0)), threads));
      }
      ++passes_;
    }
  }
}

SegmentTasks::~SegmentTasks() = default;

int64_t SegmentTasks::workspace_bytes() const {
  return passes_ == 0 ? 0 : std::max(first_->workspace_bytes(), again_->workspace_bytes());
}

void SegmentTasks::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                       const Cancellation& cancellation) const {
  if (passes_ == 0) return;
  std::vector<std::atomic<bool>> overflowed(passes_);
  first_->Run(workers, workspace, output_block, cancellation, overflowed,
              /*only_overflowed=*/false);
  if (std::ranges::none_of(overflowed, [](const std::atomic<bool>& flag) { return flag.load(); })) {
    return;
  }
  again_->Run(workers, workspace, output_block, cancellation, overflowed, /*only_overflowed=*/true);
}

}  // namespace tdreduce::cpu
