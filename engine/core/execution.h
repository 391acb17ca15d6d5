#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/core/context.h"
#include "engine/core/inputs.h"
#include "engine/core/tiling/tile_schedule.h"

namespace tdreduce::core {

// Runs a program of any size, whose inputs need not be in memory. A small one goes to a backend as
// it is. Any other is cut into tiles, and gives the same bits wherever its inputs lie.
class Execution {
 public:
  // Where the outputs are to go: into one block, or to a writer. With kResident most stay on the
  // context's GPU, and the rest go to a writer.
  enum class Outputs : uint8_t { kBlock, kWriter, kResident };

  // Reads no element, and refuses what cannot be cut to fit the context's memory. The memory for
  // the planning is taken from `reserve`. The program and the context must outlive the result.
  static absl::StatusOr<Execution> Prepare(const Program& program, Outputs outputs,
                                           Context& context, const Reserve& reserve);

  int64_t memory_bytes() const;  // What Run reserves, for the piece.
  double work() const { return work_; }
  // Enters the device and the workspace in the context's report, in place of a run.
  absl::Status ReportOnly();

  // An execution runs once, in the way that it was prepared for. `block` is laid out as the program
  // says. A writer gets each element once, and the sinks of one statistic one after another for the
  // same window. An output whose `resident` view has `data` is written there instead.
  absl::Status Run(Inputs& inputs, std::byte* block);
  absl::Status Run(Inputs& inputs, const OutputWriter& writer,
                   std::span<const DeviceView> resident = {});

 private:
  Execution(const Program& program, Context& context) : program_(&program), context_(&context) {}

  absl::Status RunWhole(Inputs& inputs, std::byte* block);
  absl::Status RunBound(Program& program, Inputs& inputs, std::byte* block);
  absl::Status RunWhole(Inputs& inputs, const OutputWriter& writer,
                        std::span<const DeviceView> resident);
  absl::Status RunTiles(Inputs& inputs, const OutputWriter& writer);

  const Program* program_;
  Context* context_;
  double work_ = 0;
  bool has_lazy_ = false;
  // Exactly one of these is set.
  std::optional<PreparedProgram> whole_;
  std::unique_ptr<TileSchedule> tiles_;
  int64_t whole_bytes_ = 0;
};

// Writes a window of the result that has this number, as boxes.
absl::Status WriteWindow(Sink& sink, int64_t number, const Tensor& result, const Window& window,
                         const std::byte* elements);

}  // namespace tdreduce::core
