#include "engine/cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>

#include "engine/cpu/available_cpus.h"
#include "engine/cpu/convert.h"
#include "engine/cpu/reduce_tasks.h"
#include "engine/cpu/segment_tasks.h"
#include "engine/cpu/select_tasks.h"
#include "engine/cpu/sweep_tasks.h"
#include "engine/cpu/workers.h"
#include "engine/support/status.h"

namespace tdreduce {
namespace {

class CpuExecutable : public Executable {
 public:
  CpuExecutable(const Program& program, cpu::Workers& workers)
      : reduce_(program),
        segments_(program, workers.threads()),
        select_(program),
        sweep_(program),
        workers_(workers) {}

  Workspace workspace() const override {
    return {.host_bytes = std::max({reduce_.workspace_bytes(), segments_.workspace_bytes(),
                                    select_.workspace_bytes(), sweep_.workspace_bytes()})};
  }

  absl::StatusOr<Timings> Run(std::byte* host_workspace, std::byte* output_block,
                              const Cancellation& cancellation) override {
    const auto start = std::chrono::steady_clock::now();
    reduce_.Run(workers_, host_workspace, output_block, cancellation);
    segments_.Run(workers_, host_workspace, output_block, cancellation);
    select_.Run(workers_, host_workspace, output_block, cancellation);
    sweep_.Run(workers_, host_workspace, output_block, cancellation);
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return Timings{.compute_seconds = elapsed.count()};
  }

 private:
  const cpu::ReduceTasks reduce_;
  const cpu::SegmentTasks segments_;
  const cpu::SelectTasks select_;
  const cpu::SweepTasks sweep_;
  cpu::Workers& workers_;
};

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(int threads) : workers_(threads) {}

  DeviceInfo Describe() const override {
    return {.device = Device::kCpu, .name = cpu::InstructionSet(), .threads = workers_.threads()};
  }

  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) override {
    return std::make_unique<CpuExecutable>(program, workers_);
  }

 private:
  cpu::Workers workers_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(int threads) {
  return std::make_unique<CpuBackend>(threads > 0 ? threads : AvailableCpus());
}

}  // namespace tdreduce
