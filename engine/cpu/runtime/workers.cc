#include "engine/cpu/runtime/workers.h"

#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "engine/cpu/runtime/spare_thread.h"

namespace tdreduce::cpu {
namespace {

// About 20 microseconds of work, which is what waking another thread costs.
constexpr int64_t kMinParallelElements = 1 << 16;
// About a millisecond of work, which is less than it may wait for another caller's threads.
constexpr int64_t kMaxUnqueuedElements = 1 << 22;

// Whether this thread is running tasks, which may start a loop of their own.
thread_local bool in_task = false;

}  // namespace

struct Workers::Arena {
  explicit Arena(int threads)
      : ceiling(tbb::global_control::max_allowed_parallelism,
                std::max(threads, tbb::info::default_concurrency())),
        arena(threads) {}

  tbb::global_control ceiling;  // Without it, oneTBB starts no more threads than there are CPUs.
  tbb::task_arena arena;
  std::atomic<int> callers = 0;  // Those inside the arena, or waiting for a place in it.
};

Workers::Workers(int threads) : threads_(threads), arena_(std::make_unique<Arena>(threads)) {}

Workers::~Workers() = default;

void Workers::Run(int64_t tasks, int64_t elements, absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (tasks == 0) return;
  if (elements < kMinParallelElements) return body(0, tasks);
  if (!in_task && elements <= kMaxUnqueuedElements && arena_->callers > 0) return body(0, tasks);
  ++arena_->callers;
  const absl::Cleanup leave = [&] { --arena_->callers; };
  const auto run = [&](int64_t begin, int64_t end) {
    const absl::Cleanup restore = [before = std::exchange(in_task, true)] { in_task = before; };
    body(begin, end);
  };
  // It still takes a place in the arena, which bounds the threads of all long work together.
  const bool alone = threads_ == 2 && SpareThread::IsWanted();
  arena_->arena.execute([&] {
    if (alone) return run(0, tasks);
    tbb::parallel_for(tbb::blocked_range<int64_t>(0, tasks),
                      [&](const auto& range) { run(range.begin(), range.end()); });
  });
}

}  // namespace tdreduce::cpu
