#include "engine/cuda/resident/resident.h"

#include <algorithm>
#include <chrono>

#include "engine/cuda/resident/steps.h"
#include "engine/cuda/rounds.h"
#include "engine/cuda/transfer.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {
namespace {

// Hands out a script's ranges a window at a time, since a window is all that staging holds.
template <class Byte>
class Windows {
 public:
  Windows(std::span<const Script::Range<Byte>> ranges, int64_t window_bytes)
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
  typename std::span<const Script::Range<Byte>>::iterator next_, end_;
  const int64_t window_bytes_;
  int64_t taken_ = 0;
};

}  // namespace

Resident::Resident(const Program& program, const Granularity& granularity)
    : program_(program),
      granularity_(granularity),
      window_bytes_(RoundUp(granularity.round_bytes, kDeviceAlignment)) {
  Script draft(program, {});
  for (const Stage& stage : program.earlier) Measure(draft, stage);
  Measure(draft, program);
}

void Resident::Measure(Script& draft, const Stage& stage) {
  draft.Begin(stage);
  AddSteps(draft, Cancellation()).IgnoreError();  // Only cancellation can fail it.
  layout_ = Larger(layout_, draft.footprint());
  host_bytes_ = std::max(host_bytes_, draft.host_bytes());
  for (const Script::Fetch& fetch : draft.fetches()) {
    longest_fetch_ = std::max(longest_fetch_, fetch.to.bytes);
  }
}

// All the script's memory lies in the slot's states. Its other buffers only lend their staging.
Footprint Resident::slot_size() const {
  return {std::min(layout_.upload, window_bytes_), layout_.total(),
          std::min(std::max(layout_.download, longest_fetch_), window_bytes_)};
}

absl::Status Resident::AddSteps(Script& script, const Cancellation& cancellation) const {
  AddMapSteps(script);
  AddSelectSteps(script, granularity_);
  AddNormalizeSteps(script, granularity_);
  AddScanSteps(script, granularity_);
  return AddSegmentSteps(script, cancellation);
}

void Resident::Begin(Slot& slot, std::byte* host_workspace, std::byte* output_block) {
  slot_ = &slot;
  script_.emplace(program_, Script::Memory{slot.states, layout_, host_workspace, output_block});
}

absl::StatusOr<double> Resident::Run(const Stage& stage, const Cancellation& cancellation) {
  if (!script_) return 0;
  script_->Begin(stage);
  for (const Script::Fetch& fetch : script_->fetches()) {
    TDREDUCE_RETURN_IF_ERROR(DownloadAll(fetch.from, {&fetch.to, 1}, cancellation));
  }
  const auto start = std::chrono::steady_clock::now();
  TDREDUCE_RETURN_IF_ERROR(AddSteps(*script_, cancellation));
  const std::chrono::duration<double> writing = std::chrono::steady_clock::now() - start;
  if (script_->uploads().empty()) return writing.count();  // Every launch has a table to upload.
  TDREDUCE_RETURN_IF_ERROR(UploadAll(cancellation));
  TDREDUCE_RETURN_IF_ERROR(LaunchAll(cancellation));
  TDREDUCE_RETURN_IF_ERROR(slot_->Wait());
  TDREDUCE_ASSIGN_OR_RETURN(const double kernel_seconds, slot_->KernelSeconds());
  return writing.count() + kernel_seconds;
}

absl::Status Resident::DownloadOutputs(const Cancellation& cancellation) {
  if (!script_) return absl::OkStatus();
  return DownloadAll(slot_->states + layout_.upload + layout_.states, script_->downloads(),
                     cancellation);
}

absl::Status Resident::UploadAll(const Cancellation& cancellation) {
  Windows<const std::byte> windows(script_->uploads(), window_bytes_);
  std::byte* const device = slot_->states + script_->upload_offset();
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

absl::Status Resident::LaunchAll(const Cancellation& cancellation) {
  TDREDUCE_RETURN_IF_ERROR(slot_->Record(slot_->kernels_begin));
  for (const Script::Launch& launch : script_->launches()) {
    if (launch.blocks > INT32_MAX) return TooLarge("the work is too much for one CUDA launch");
    // Kernels over much data are enqueued one at a time, so that cancellation can stop them.
    if (layout_.total() > window_bytes_) TDREDUCE_RETURN_IF_ERROR(slot_->Wait());
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    TDREDUCE_RETURN_IF_ERROR(slot_->context.Check(launch.enqueue(slot_->stream), launch.action));
  }
  return slot_->Record(slot_->kernels_end);
}

absl::Status Resident::DownloadAll(std::byte* device,
                                   std::span<const Script::Range<std::byte>> ranges,
                                   const Cancellation& cancellation) {
  Windows<std::byte> windows(ranges, window_bytes_);
  for (int64_t offset = 0; !windows.done(); offset += window_bytes_) {
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    Download download(*slot_, {device + offset, slot_->download.host},
                      granularity_.direct_copy_bytes);
    windows.Next([&](std::byte* host, int64_t bytes) { download.Reserve(host, bytes); });
    TDREDUCE_RETURN_IF_ERROR(download.Enqueue());
    TDREDUCE_RETURN_IF_ERROR(slot_->Wait());
    download.Deliver();
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::gpu
