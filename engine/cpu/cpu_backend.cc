#include "engine/cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <optional>

#include "engine/cpu/map/map_tasks.h"
#include "engine/cpu/reduce/reduce_tasks.h"
#include "engine/cpu/runtime/available_cpus.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/scan/scan_tasks.h"
#include "engine/cpu/scan/softmax_tasks.h"
#include "engine/cpu/segment/segment_tasks.h"
#include "engine/cpu/select/select_tasks.h"
#include "engine/cpu/simd/convert.h"
#include "engine/cpu/wide/wide_tasks.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce {
namespace {

// The tasks of one stage.
class StageRunner {
 public:
  StageRunner(const Stage& stage, cpu::Workers& workers)
      : bound_(std::ranges::any_of(stage.inputs, IsTemporary) ? std::optional(stage)
                                                              : std::nullopt),
        stage_(bound_ ? *bound_ : stage),
        reduce_(stage_, workers.threads()),
        wide_(stage_),
        segments_(stage_, workers.threads()),
        select_(stage_, workers.threads()),
        softmax_(stage_),
        scan_(stage_),
        map_(stage_),
        workers_(workers) {}

  int64_t workspace_bytes() const {
    return std::max({reduce_.workspace_bytes(), wide_.workspace_bytes(),
                     segments_.workspace_bytes(), select_.workspace_bytes(),
                     softmax_.workspace_bytes(), scan_.workspace_bytes()});
  }

  absl::Status Run(const std::byte* temporaries, std::byte* workspace, std::byte* output_block,
                   const Cancellation& cancellation) {
    if (bound_) {
      for (InputBuffer& input : bound_->inputs) {
        if (IsTemporary(input)) input.data = temporaries + input.temporary;
      }
    }
    reduce_.Run(workers_, workspace, output_block, cancellation);
    wide_.Run(workers_, workspace, output_block, cancellation);
    segments_.Run(workers_, workspace, output_block, cancellation);
    select_.Run(workers_, workspace, output_block, cancellation);
    softmax_.Run(workers_, workspace, output_block, cancellation);
    scan_.Run(workers_, workspace, output_block, cancellation);
    map_.Run(workers_, output_block, cancellation);
    return cancellation.Check();
  }

 private:
  static bool IsTemporary(const InputBuffer& input) { return input.temporary >= 0; }

  // A stage that reads temporaries is copied, so that its inputs can be given their addresses.
  std::optional<Stage> bound_;
  const Stage& stage_;
  const cpu::ReduceTasks reduce_;
  const cpu::WideTasks wide_;
  const cpu::SegmentTasks segments_;
  const cpu::SelectTasks select_;
  const cpu::SoftmaxTasks softmax_;
  const cpu::ScanTasks scan_;
  const cpu::MapTasks map_;
  cpu::Workers& workers_;
};

// The workspace holds the temporaries, and after them the scratch of one stage at a time.
class CpuExecutable : public Executable {
 public:
  CpuExecutable(const Program& program, cpu::Workers& workers)
      : temporary_bytes_(RoundUp(program.temporary_block_bytes, 64)), last_(program, workers) {
    for (const Stage& stage : program.earlier) earlier_.emplace_back(stage, workers);
  }

  Workspace workspace() const override {
    int64_t scratch_bytes = last_.workspace_bytes();
    for (const StageRunner& stage : earlier_) {
      scratch_bytes = std::max(scratch_bytes, stage.workspace_bytes());
    }
    return {.host_bytes = temporary_bytes_ + scratch_bytes};
  }

  absl::StatusOr<Timings> Run(std::byte* host_workspace, std::byte* output_block,
                              const Cancellation& cancellation) override {
    const auto start = std::chrono::steady_clock::now();
    std::byte* temporaries = host_workspace;
    std::byte* scratch = host_workspace + temporary_bytes_;
    // No stage may follow an unfinished one, whose outputs it might use as indices.
    for (StageRunner& stage : earlier_) {
      TDREDUCE_RETURN_IF_ERROR(stage.Run(temporaries, scratch, temporaries, cancellation));
    }
    TDREDUCE_RETURN_IF_ERROR(last_.Run(temporaries, scratch, output_block, cancellation));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return Timings{.compute_seconds = elapsed.count()};
  }

 private:
  const int64_t temporary_bytes_;
  std::list<StageRunner> earlier_;  // A list, since a runner cannot move.
  StageRunner last_;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(std::shared_ptr<cpu::Workers> workers) : workers_(std::move(workers)) {}

  DeviceInfo Describe() const override {
    return {.device = Device::kCpu, .name = cpu::InstructionSet(), .threads = workers_->threads()};
  }

  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) override {
    return std::make_unique<CpuExecutable>(program, *workers_);
  }

  ThreadPool& thread_pool() override { return *workers_; }

 private:
  const std::shared_ptr<cpu::Workers> workers_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int threads) {
  return MakeCpuBackend(std::make_shared<cpu::Workers>(threads > 0 ? threads : AvailableCpus()));
}

std::unique_ptr<Backend> MakeCpuBackend(std::shared_ptr<cpu::Workers> workers) {
  return std::make_unique<CpuBackend>(std::move(workers));
}

}  // namespace tdreduce
