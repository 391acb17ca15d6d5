// The conformance suite through the core, with tiles so small that even its shortest inputs are
// cut.
#include <algorithm>

#include "engine/core/execution.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "tests/conformance/suite.h"
#include "tests/core/host.h"
#include "tests/cuda_host/harness/harness.h"

namespace tdreduce::testing {
namespace {

// Runs each program as the core would, on another backend.
class TiledExecutable final : public Executable {
 public:
  TiledExecutable(const Program& program, Engine& engine, int64_t tiles)
      : program_(program), engine_(engine) {
    int64_t largest = 0;
    const auto measure = [&](const Stage& stage) {
      for (const InputBuffer& input : stage.inputs) largest = std::max(largest, input.elements);
    };
    std::ranges::for_each(program.earlier, measure);
    measure(program);
    // Bits follow the tiling, and tests expect the same bits of an op alone and beside others. So
    // the tiling may depend on nothing but the inputs.
    tiling_ = {.tile_elements = std::max<int64_t>(largest / tiles, 2),
               .min_run = 2,
               .reads_gaps = engine.Describe().front().device == Device::kCpu};
  }

  Workspace workspace() const override { return {}; }

  absl::StatusOr<Timings> Run(std::byte*, std::byte* output_block,
                              const Cancellation& cancellation) override {
    CountingHost host;
    core::Context context{engine_,      host,  cancellation, int64_t{1} << 32,
                          Device::kCpu, false, tiling_};
    core::Inputs inputs(nullptr, context);
    TDREDUCE_ASSIGN_OR_RETURN(
        core::Execution execution,
        core::Execution::Prepare(program_, core::Execution::Outputs::kBlock, context, {}));
    TDREDUCE_RETURN_IF_ERROR(execution.Run(inputs, output_block));
    return context.report.timings;
  }

 private:
  const Program& program_;
  Engine& engine_;
  core::Tiling tiling_;
};

class TiledBackend final : public Backend {
 public:
  TiledBackend(std::unique_ptr<Backend> backend, int64_t tiles)
      : backend_(*backend), engine_({}, std::move(backend), nullptr), tiles_(tiles) {}

  DeviceInfo Describe() const override { return backend_.Describe(); }

  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) override {
    // Some tests write stages and formulas by hand, which no request could give.
    const bool is_planned = program.expression != nullptr ||
                            (program.earlier.empty() && program.formulas.empty() &&
                             std::ranges::all_of(program.scan_steps, [](const ScanStep& step) {
                               return step.whole_length == 0;
                             }));
    // Only the core makes these steps, so such a program has been cut already.
    const bool is_a_tile = !program.wide_steps.empty() ||
                           std::ranges::any_of(program.select_steps, [](const SelectStep& step) {
                             return step.intervals >= 0;
                           });
    if (!is_planned || is_a_tile) return backend_.Prepare(program);
    return std::make_unique<TiledExecutable>(program, engine_, tiles_);
  }

 private:
  Backend& backend_;
  Engine engine_;
  const int64_t tiles_;
};

INSTANTIATE_TEST_SUITE_P(
    Tiled, Conformance,
    ::testing::Values(Subject{"Cpu",
                              [] { return std::make_unique<TiledBackend>(MakeCpuBackend(2), 11); }},
                      Subject{"CudaHost",
                              [] {
                                cuda_host::Reset({});
                                return std::make_unique<TiledBackend>(MakeCudaBackend().value(), 3);
                              }}),
    NameOf);

}  // namespace
}  // namespace tdreduce::testing
