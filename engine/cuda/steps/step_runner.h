#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/cuda/addresses.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/slot.h"
#include "engine/cuda/steps/command_list.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::gpu {

// Runs every kind of step but reduce steps, with their inputs and outputs on the device all at
// once. For a held program it holds the tensors of the reduce steps too. It takes no memory and
// does nothing for a program that needs neither.
class StepRunner {
 public:
  // The arguments must outlive it.
  StepRunner(const Program& program, const Granularity& granularity);

  int64_t host_bytes() const { return host_bytes_; }
  bool needs_slot() const { return layout_.total() > 0 || has_resident_; }
  bool has_resident() const { return has_resident_; }
  Footprint slot_size() const;

  // Starts a run, if it needs a slot. If the run fails, work may be left in flight.
  void Begin(Slot& slot, std::byte* host_workspace, std::byte* output_block);
  // For each of the program's stages in turn. Returns, with the stream idle, the seconds spent on
  // grouping rows and in kernels.
  absl::StatusOr<double> Run(const Stage& stage, const Cancellation& cancellation);
  // As Run, before the first stage or after the last.
  absl::StatusOr<double> CopyViews(PackedViews::Direction direction,
                                   const Cancellation& cancellation);
  // Where the tensors of the stage that ran last lie. Null unless the program is held.
  const Addresses* addresses() const { return commands_ ? commands_->addresses() : nullptr; }
  absl::Status DownloadOutputs(const Cancellation& cancellation);

 private:
  void Measure(CommandList& dry_run, const Stage& stage);
  absl::Status AddSteps(CommandList& commands, const Cancellation& cancellation) const;
  absl::StatusOr<double> RunCommands(const Cancellation& cancellation);
  absl::Status UploadAll(const Cancellation& cancellation);
  absl::Status LaunchAll(const Cancellation& cancellation);
  absl::Status DownloadAll(const std::byte* device,
                           std::span<const CommandList::Range<std::byte>> ranges,
                           const Cancellation& cancellation);

  const Program& program_;
  const Granularity& granularity_;
  const int64_t window_bytes_;
  const bool has_resident_;
  const PackedViews views_;
  Footprint layout_;
  int64_t host_bytes_ = 0;
  int64_t longest_fetch_ = 0;

  Slot* slot_ = nullptr;
  std::optional<CommandList> commands_;
};

}  // namespace tdreduce::gpu
