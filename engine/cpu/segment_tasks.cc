#include "engine/cpu/segment_tasks.h"

#include <algorithm>
#include <utility>

#include "engine/cpu/segments/plain_fold.h"
#include "engine/cpu/segments/schedule.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

// Sums over absurd shapes stop here, where no memory can follow.
constexpr int64_t kCeiling = int64_t{1} << 62;
// An element that is picked or dealt costs several that are streamed.
constexpr int64_t kElementCost = 4;

struct Method {
  enum Kind : uint8_t { kGrouped, kDealt, kSlabs };
  Kind kind = kGrouped;
  Loops loops = Loops::kKernels;

  friend bool operator==(const Method&, const Method&) = default;
};

// It follows from the statistic and the shapes, so the other statistics cannot change its bits.
Method MethodFor(const SegmentJob& job, const Statistic& statistic) {
  // One by one, these cost a library call per element, and round again with each new pivot.
  if (statistic.family == Family::kLogSumExp || statistic.family == Family::kPowerSum) return {};
  const bool plain = PlainFold::Serves(job, statistic);
  if (plain && SuitsDealing(job, Loops::kPlain)) return {Method::kDealt, Loops::kPlain};
  if (SuitsSlabs(job)) return {Method::kSlabs};
  if (plain) return {Method::kGrouped, Loops::kPlain};
  const Loops loops = statistic.family == Family::kIntegerMean ? Loops::kNone : Loops::kKernels;
  return {SuitsDealing(job, loops) ? Method::kDealt : Method::kGrouped, loops};
}

std::unique_ptr<SegmentSchedule> ScheduleOf(const SegmentJob& job, Method method, int threads) {
  if (method.kind == Method::kSlabs) return SlabSchedule(job);
  if (method.kind == Method::kGrouped) return GroupedSchedule(job, method.loops);
  return DealtSchedule(job, method.loops, threads);
}

}  // namespace

SegmentTasks::SegmentTasks(const Stage& stage, int threads)
    : stage_(stage), group_offsets_(stage.routings.size(), -1) {
  schedules_.reserve(stage.segment_steps.size());
  for (const SegmentStep& step : stage.segment_steps) {
    absl::InlinedVector<std::pair<Method, SegmentJob>, 2> jobs;
    const SegmentJob blank(stage, step);
    for (int32_t i = 0; i < std::ssize(step.statistics); ++i) {
      const Method method = MethodFor(blank, step.statistics[i]);
      const auto open = std::ranges::find_if(jobs, [&](const auto& job) {
        return job.first == method && method.loops != Loops::kPlain &&
               job.second.size() < Folder::kMaxTargets;
      });
      (open != jobs.end() ? *open : jobs.emplace_back(method, blank)).second.Add(i);
    }
    for (const auto& [method, job] : jobs) Add(job, ScheduleOf(job, method, threads));
  }
}

SegmentTasks::~SegmentTasks() = default;

void SegmentTasks::Add(const SegmentJob& job, std::unique_ptr<SegmentSchedule> schedule) {
  const SegmentSchedule::Needs needs = schedule->needs();
  const Entry entry{schedule.get(), job.step().routing, Reserve(needs.workspace_bytes)};
  schedules_.push_back(std::move(schedule));
  if (needs.row_groups && group_offsets_[entry.routing] < 0) {
    group_offsets_[entry.routing] = Reserve(RowGroupsBytes(job.routing()));
    grouping_work_ = std::min(grouping_work_ + job.routing().routed_rows * kElementCost, kCeiling);
  }
  const int64_t work = (job.elements() + job.cells()) * kElementCost;
  partial_tasks_.Add(entry, needs.partial_tasks, work);
  final_tasks_.Add(entry, needs.final_tasks, work);
}

int64_t SegmentTasks::Reserve(int64_t bytes) {
  return std::exchange(workspace_bytes_, std::min(workspace_bytes_ + RoundUp(bytes, 64), kCeiling));
}

void SegmentTasks::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                       const Cancellation& cancellation) const {
  std::vector<RowGroups> groups(stage_.routings.size());
  workers.Run(std::ssize(groups), grouping_work_, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (group_offsets_[i] < 0) continue;
      const Routing& routing = stage_.routings[i];
      groups[i] = GroupRows(routing, stage_.inputs[routing.index], workspace + group_offsets_[i],
                            cancellation);
    }
  });
  const auto run = [&](const TaskTable<Entry>& tasks, auto phase) {
    tasks.Run(workers, [&](const Entry& entry, int64_t task) {
      // A cancellation is for good, so no task sees what an earlier phase left unfinished.
      if (!cancellation.Check().ok()) return;
      const SegmentContext context{workspace + entry.workspace_offset, output_block,
                                   groups[entry.routing], ThreadScratch<SegmentScratch>(),
                                   cancellation};
      (entry.schedule->*phase)(task, context);
    });
  };
  run(partial_tasks_, &SegmentSchedule::RunPartial);
  run(final_tasks_, &SegmentSchedule::RunFinal);
}

}  // namespace tdreduce::cpu
