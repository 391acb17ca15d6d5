#include "engine/core/execution.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/core/batch_runner.h"
#include "engine/core/resident.h"
#include "engine/placement/work.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// In tiles: the most work that runs in one go, and the most that is read or written in one go.
constexpr double kMaxWholeWork = 64;
constexpr int64_t kMaxWholeBytes = 8;
// Planning tiles takes over 1 KiB for each output, so that much of each is not worth cutting for.
constexpr int64_t kFreeBytesPerOutput = 1024;

template <class Visitor>
void ForEachStage(auto& program, Visitor visit) {
  for (auto& stage : program.earlier) visit(stage);
  visit(program);
}

// Whether tiles would cut a step whose bits depend on how it is cut, that only tiles would share
// among threads, or whose copy of its samples would take more memory than a `roomy` tile.
bool HasLargeStep(const Stage& stage, int64_t tile, int64_t roomy) {
  const auto any = [](const auto& steps, auto is_large) {
    return std::ranges::any_of(steps, is_large);
  };
  const auto has_large_output = [&](const auto& step) {
    return stage.outputs[step.output].elements > tile;
  };
  return any(stage.normalize_steps, has_large_output) || any(stage.scan_steps, has_large_output) ||
         any(stage.reduce_steps,
             [&](const ReduceStep& step) { return step.samples > tile / step.cells; }) ||
         any(stage.select_steps,
             [&](const SelectStep& step) {
               return step.samples > roomy / step.cells ||
                      (step.is_weighted() && !step.segments.present() && step.samples > tile);
             }) ||
         any(stage.segment_steps, [&](const SegmentStep& step) {
           return std::max(step.rows, stage.routings[step.routing].segments) >
                  tile / (step.outer * step.inner);
         });
}

// The inputs that must be read into memory, each once, with their places in a block for all of
// them.
struct LazyInputs {
  explicit LazyInputs(const Program& program) {
    ForEachStage(program, [&](const Stage& stage) {
      for (const InputBuffer& input : stage.inputs) {
        any |= input.lazy != nullptr;
        if (input.lazy == nullptr || ResidentView(input.lazy) != nullptr) continue;
        if (!offsets.try_emplace(input.lazy, bytes).second) continue;
        parts.push_back(WholeOf(input.lazy));
        bytes = std::min(bytes + RoundUp(input.bytes(), kOutputAlignment), int64_t{1} << 62);
      }
    });
  }

  std::vector<Inputs::Part> parts;
  absl::flat_hash_map<const LazyElements*, int64_t> offsets;
  int64_t bytes = 0;
  bool any = false;  // Whether any input is lazy, even a resident one, which has no part.
};

// Whether a backend may run the program uncut. No step may be larger than its tiles, and the work
// and the bytes are limited in tiles of `unit` elements.
bool MayRunWhole(const Program& program, double work, int64_t moved_bytes, int64_t tile,
                 int64_t roomy, int64_t unit) {
  bool may =
      program.wide_reductions.empty() && program.segment_softmaxes.empty() &&
      work <= kMaxWholeWork * static_cast<double>(unit) &&
      moved_bytes <= kMaxWholeBytes * unit + kFreeBytesPerOutput * std::ssize(program.outputs);
  ForEachStage(program,
               [&](const Stage& stage) { may = may && !HasLargeStep(stage, tile, roomy); });
  return may;
}

bool HasUncheckedIndex(const Program& program) {
  return std::ranges::any_of(program.routings,
                             [](const Routing& routing) { return routing.unrepaired_index >= 0; });
}

}  // namespace

absl::StatusOr<Execution> Execution::Prepare(const Program& program, Outputs outputs,
                                             Context& context, const Reserve& reserve) {
  if (!context.placement) TDREDUCE_RETURN_IF_ERROR(Place(program, context));
  Execution execution(program, context);
  execution.work_ = WorkOf(program);
  const bool is_resident = context.gpu != nullptr;
  Tiling tiling = context.placement->device == Device::kCuda
                      ? context.tiling.ForGpu(context.max_memory_bytes)
                      : context.tiling;
  tiling.reads_gaps &= context.placement->device == Device::kCpu;
  const LazyInputs lazy(program);
  execution.has_lazy_ = lazy.any;
  const int64_t moved_bytes = (is_resident ? HeldOnGpuBytes(program) : lazy.bytes) +
                              (outputs == Outputs::kWriter ? program.output_block_bytes : 0);
  if (MayRunWhole(program, execution.work_, moved_bytes, tiling.tile_elements,
                  tiling.RoomyElements(context.max_memory_bytes),
                  (is_resident ? tiling : context.tiling).tile_elements) &&
      (!lazy.any || !HasUncheckedIndex(program))) {
    TDREDUCE_ASSIGN_OR_RETURN(execution.whole_, PrepareProgram(program, context));
    execution.whole_bytes_ = moved_bytes + execution.whole_->report().workspace.host_bytes;
    if (execution.whole_bytes_ <= context.max_memory_bytes / 2) return execution;
    execution.whole_.reset();
  }

  const ScratchOf scratch_of = [&](const Program& tile) -> absl::StatusOr<int64_t> {
    TDREDUCE_ASSIGN_OR_RETURN(const PreparedProgram prepared, PrepareProgram(tile, context));
    return std::max<int64_t>(prepared.report().workspace.host_bytes - tile.temporary_block_bytes,
                             0);
  };
  // A device that cannot be had is an error before any element is read.
  TDREDUCE_RETURN_IF_ERROR(scratch_of(Program()).status());
  TDREDUCE_ASSIGN_OR_RETURN(
      execution.tiles_, TileSchedule::Make(program, {tiling, context.max_memory_bytes, scratch_of,
                                                     reserve, is_resident}));
  execution.work_ = execution.tiles_->work();
  return execution;
}

int64_t Execution::memory_bytes() const {
  return PoolCost(whole_ ? whole_bytes_ : tiles_->memory_bytes());
}

absl::Status Execution::ReportOnly() {
  if (whole_) {
    AddToReport(whole_->report(), context_->report);
    return absl::OkStatus();
  }
  const Program nothing;
  TDREDUCE_ASSIGN_OR_RETURN(const PreparedProgram prepared, PrepareProgram(nothing, *context_));
  Report report = prepared.report();
  report.workspace.host_bytes = tiles_->memory_bytes();
  AddToReport(report, context_->report);
  return absl::OkStatus();
}

absl::Status Execution::Run(Inputs& inputs, std::byte* block) {
  TDREDUCE_RETURN_IF_ERROR(context_->host.Reserve(memory_bytes(), Lifetime::kPiece));
  if (whole_) return RunWhole(inputs, block);
  return RunTiles(inputs, [&](int32_t number, const Window& window, const std::byte* elements) {
    const OutputBuffer& output = program_->outputs[number];
    window.Scatter(elements, SizeOf(output.dtype), block + output.offset,
                   context_->engine.thread_pool());
    return absl::OkStatus();
  });
}

absl::Status Execution::Run(Inputs& inputs, const OutputWriter& writer,
                            std::span<const DeviceView> resident) {
  TDREDUCE_RETURN_IF_ERROR(context_->host.Reserve(memory_bytes(), Lifetime::kPiece));
  if (whole_) return RunWhole(inputs, writer, resident);
  tiles_->SetResidentOutputs(resident);
  return RunTiles(inputs, writer);
}

absl::Status Execution::RunWhole(Inputs& inputs, const OutputWriter& writer,
                                 std::span<const DeviceView> resident) {
  std::optional<Program> bound;
  if (!resident.empty()) {
    bound = *program_;
    for (size_t i = 0; i < resident.size(); ++i) {
      if (resident[i].data != nullptr) bound->outputs[i].resident = &resident[i];
    }
    ShrinkOutputBlock(*bound);
    TDREDUCE_RETURN_IF_ERROR(
        context_->host.Reserve(PoolCost(bound->output_block_bytes), Lifetime::kPiece));
  }
  const Program& program = bound ? *bound : *program_;
  TDREDUCE_ASSIGN_OR_RETURN(const HostPool::Buffer block,
                            context_->engine.pool().Allocate(program.output_block_bytes));
  TDREDUCE_RETURN_IF_ERROR(bound ? RunBound(*bound, inputs, block.data())
                                 : RunWhole(inputs, block.data()));
  for (int32_t number = 0; number < std::ssize(program.outputs); ++number) {
    const OutputBuffer& output = program.outputs[number];
    if (output.elements == 0 || output.resident != nullptr) continue;
    TDREDUCE_RETURN_IF_ERROR(
        writer(number, Window::Whole(output.elements), block.data() + output.offset));
  }
  return absl::OkStatus();
}

absl::Status Execution::RunWhole(Inputs& inputs, std::byte* block) {
  if (!has_lazy_) return RunProgram(*program_, *whole_, block, *context_);
  Program bound = *program_;
  return RunBound(bound, inputs, block);
}

// Gives the lazy inputs of a copy of the program their elements, and runs it.
absl::Status Execution::RunBound(Program& program, Inputs& inputs, std::byte* block) {
  const LazyInputs lazy(program);
  TDREDUCE_ASSIGN_OR_RETURN(const HostPool::Buffer loaded,
                            context_->engine.pool().Allocate(lazy.bytes));
  TDREDUCE_RETURN_IF_ERROR(inputs.Announce(lazy.parts));
  for (const Inputs::Part& part : lazy.parts) {
    TDREDUCE_RETURN_IF_ERROR(inputs.Read(part, loaded.data() + lazy.offsets.at(part.tensor)));
  }
  ForEachStage(program, [&](Stage& stage) {
    for (InputBuffer& input : stage.inputs) {
      const LazyElements* const elements = std::exchange(input.lazy, nullptr);
      if (elements == nullptr) continue;
      input.resident = ResidentView(elements);
      if (input.resident == nullptr) input.data = loaded.data() + lazy.offsets.at(elements);
    }
  });
  TDREDUCE_ASSIGN_OR_RETURN(PreparedProgram prepared, PrepareProgram(program, *context_));
  return RunProgram(program, prepared, block, *context_);
}

absl::Status Execution::RunTiles(Inputs& inputs, const OutputWriter& writer) {
  tiles_->SetWriter(writer);
  return BatchRunner(*tiles_, inputs, *context_).Run();
}

absl::Status WriteWindow(Sink& sink, int64_t number, const Tensor& result, const Window& window,
                         const std::byte* elements) {
  for (Box& box : window.Boxes(result.shape)) {
    const int64_t bytes = box.elements() * SizeOf(result.dtype);
    TDREDUCE_RETURN_IF_ERROR(sink.Write({number, std::move(box)}, elements));
    elements += bytes;
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::core
