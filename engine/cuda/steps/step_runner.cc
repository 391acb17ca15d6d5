#include "engine/cuda/steps/step_runner.h"

#include <algorithm>
#include <chrono>

#include "engine/cuda/rounds.h"
#include "engine/cuda/steps/steps.h"
#include "engine/cuda/transfer.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {
namespace {

// Hands out a command list's ranges a window at a time, since a window is all that staging holds.
template <class Byte>
class Windows {
 public:
  Windows(std::span<const CommandList::Range<Byte>> ranges, int64_t window_bytes)
      : next_(ranges.begin()), end_(ranges.end()), window_bytes_(window_bytes) {}

  bool done() const { return next_ == end_; }

  // Calls `visit(host, bytes)` for what lies in the next window.
  template <class Visitor>
  void Next(Visitor visit) {
    for (int64_t room = window_bytes_; room > 0 && !done();) {
      const int64_t bytes = std::min(room, next_->bytes - taken_);
      visit(next_->host + taken_, bytes);
      room -= RoundUp(bytes, kDeviceAlignment);
      taken_ += bytes;
      if (taken_ < next_->bytes) continue;
      ++next_;
      taken_ = 0;
    }
  }

 private:
  typename std::span<const CommandList::Range<Byte>>::iterator next_, end_;
  const int64_t window_bytes_;
  int64_t taken_ = 0;
};

}  // namespace

StepRunner::StepRunner(const Program& program, const Granularity& granularity)
    : program_(program),
      granularity_(granularity),
      window_bytes_(RoundUp(granularity.round_bytes, kDeviceAlignment)),
      has_resident_(HasResident(program)),
      views_(program) {
  CommandList dry_run(program, views_, {});
  const auto measure_copies = [&](PackedViews::Direction direction) {
    if (!views_.has(direction)) return;
    dry_run.CopyViews(direction);
    layout_ = Larger(layout_, dry_run.footprint());
  };
  measure_copies(PackedViews::kGather);
  for (const Stage& stage : program.earlier) Measure(dry_run, stage);
  Measure(dry_run, program);
  measure_copies(PackedViews::kScatter);
}

void StepRunner::Measure(CommandList& dry_run, const Stage& stage) {
  dry_run.Begin(stage);
  AddSteps(dry_run, Cancellation()).IgnoreError();  // Only cancellation can fail it.
  layout_ = Larger(layout_, dry_run.footprint());
  host_bytes_ = std::max(host_bytes_, dry_run.host_bytes());
  for (const CommandList::Fetch& fetch : dry_run.fetches()) {
    longest_fetch_ = std::max(longest_fetch_, fetch.to.bytes);
  }
}

// All the command list's memory lies in the slot's states. Its other buffers only lend their
// staging.
Footprint StepRunner::slot_size() const {
  return {std::min(layout_.upload, window_bytes_), layout_.total(),
          std::min(std::max(layout_.download, longest_fetch_), window_bytes_)};
}

absl::Status StepRunner::AddSteps(CommandList& commands, const Cancellation& cancellation) const {
  AddMapSteps(commands);
  AddWideSteps(commands);
  AddSelectSteps(commands, granularity_);
  AddNormalizeSteps(commands, granularity_);
  AddScanSteps(commands, granularity_);
  return AddSegmentSteps(commands, cancellation);
}

void StepRunner::Begin(Slot& slot, std::byte* host_workspace, std::byte* output_block) {
  slot_ = &slot;
  commands_.emplace(program_, views_,
                    CommandList::Memory{slot.states, layout_, host_workspace, output_block});
}

absl::StatusOr<double> StepRunner::Run(const Stage& stage, const Cancellation& cancellation) {
  if (!commands_) return 0;
  commands_->Begin(stage);
  for (const CommandList::Fetch& fetch : commands_->fetches()) {
    TDREDUCE_RETURN_IF_ERROR(DownloadAll(fetch.from, {&fetch.to, 1}, cancellation));
  }
  const auto start = std::chrono::steady_clock::now();
  TDREDUCE_RETURN_IF_ERROR(AddSteps(*commands_, cancellation));
  const std::chrono::duration<double> writing = std::chrono::steady_clock::now() - start;
  TDREDUCE_ASSIGN_OR_RETURN(const double kernel_seconds, RunCommands(cancellation));
  return writing.count() + kernel_seconds;
}

absl::StatusOr<double> StepRunner::CopyViews(PackedViews::Direction direction,
                                             const Cancellation& cancellation) {
  if (!views_.has(direction)) return 0;
  commands_->CopyViews(direction);
  return RunCommands(cancellation);
}

absl::StatusOr<double> StepRunner::RunCommands(const Cancellation& cancellation) {
  if (commands_->uploads().empty()) return 0;  // Every launch has a table to upload.
  TDREDUCE_RETURN_IF_ERROR(UploadAll(cancellation));
  TDREDUCE_RETURN_IF_ERROR(LaunchAll(cancellation));
  TDREDUCE_RETURN_IF_ERROR(slot_->Wait());
  return slot_->KernelSeconds();
}

absl::Status StepRunner::DownloadOutputs(const Cancellation& cancellation) {
  if (!commands_) return absl::OkStatus();
  return DownloadAll(slot_->states + layout_.upload + layout_.states, commands_->downloads(),
                     cancellation);
}

absl::Status StepRunner::UploadAll(const Cancellation& cancellation) {
  Windows<const std::byte> windows(commands_->uploads(), window_bytes_);
  std::byte* const device = slot_->states + commands_->upload_offset();
  for (int64_t offset = 0; !windows.done(); offset += window_bytes_) {
    if (offset > 0) TDREDUCE_RETURN_IF_ERROR(slot_->Wait());  // Staging is about to be reused.
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    Upload upload(*slot_, {device + offset, slot_->upload.host}, granularity_.direct_copy_bytes);
    windows.Next([&](const std::byte* host, int64_t bytes) {
      upload.Begin();
      upload.Append(host, bytes);
    });
    TDREDUCE_RETURN_IF_ERROR(upload.Enqueue());
  }
  return absl::OkStatus();
}

absl::Status StepRunner::LaunchAll(const Cancellation& cancellation) {
  TDREDUCE_RETURN_IF_ERROR(slot_->Record(slot_->kernels_begin));
  for (const CommandList::Launch& launch : commands_->launches()) {
    if (launch.blocks > INT32_MAX) return TooLarge("the work is too much for one CUDA launch");
    // Kernels over much data are enqueued one at a time, so that cancellation can stop them.
    if (layout_.total() > window_bytes_) TDREDUCE_RETURN_IF_ERROR(slot_->Wait());
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    TDREDUCE_RETURN_IF_ERROR(slot_->context.Check(launch.enqueue(slot_->stream), launch.action));
  }
  return slot_->Record(slot_->kernels_end);
}

absl::Status StepRunner::DownloadAll(const std::byte* device,
                                     std::span<const CommandList::Range<std::byte>> ranges,
                                     const Cancellation& cancellation) {
  Windows<std::byte> windows(ranges, window_bytes_);
  for (int64_t offset = 0; !windows.done(); offset += window_bytes_) {
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    Download download(*slot_, {const_cast<std::byte*>(device) + offset, slot_->download.host},
                      granularity_.direct_copy_bytes);
    windows.Next([&](std::byte* host, int64_t bytes) { download.Reserve(host, bytes); });
    TDREDUCE_RETURN_IF_ERROR(download.Enqueue());
    TDREDUCE_RETURN_IF_ERROR(slot_->Wait());
    download.Deliver();
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::gpu
