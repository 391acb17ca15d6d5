#include "engine/cuda/resident/resident.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "engine/cuda/resident/script.h"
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
  Windows(const std::vector<Script::Range<Byte>>& ranges, int64_t window_bytes)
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
  typename std::vector<Script::Range<Byte>>::const_iterator next_, end_;
  const int64_t window_bytes_;
  int64_t taken_ = 0;
};

class Resident final : public Executable {
 public:
  Resident(const Program& program, const Granularity& granularity, Context& context, SlotPool& pool)
      : program_(program),
        granularity_(granularity),
        context_(context),
        pool_(pool),
        window_bytes_(RoundUp(granularity.round_bytes, kDeviceAlignment)) {
    Script draft(program, {});
    Write(draft, Cancellation()).IgnoreError();  // Only cancellation can fail it.
    layout_ = draft.footprint();
    host_bytes_ = draft.host_bytes();
  }

  Workspace workspace() const override {
    return {host_bytes_, SlotPool::CapacityFor(SlotSize()).total()};
  }

  absl::StatusOr<Timings> Run(std::byte* host_workspace, std::byte* output_block,
                              const Cancellation& cancellation) override {
    TDREDUCE_RETURN_IF_ERROR(context_.health());
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    const auto start = std::chrono::steady_clock::now();
    TDREDUCE_ASSIGN_OR_RETURN(std::unique_ptr<Slot> slot, pool_.Acquire(SlotSize()));
    Script script(program_, {slot->states, layout_, host_workspace, output_block});
    const absl::StatusOr<double> seconds = Perform(script, *slot, cancellation);
    // Copies may still be reading the caller's memory. After a CUDA error the slot is freed.
    const absl::Status& status = seconds.status();
    if (status.ok() ||
        (Wait(*slot).ok() && (absl::IsCancelled(status) || absl::IsDeadlineExceeded(status)))) {
      pool_.Release(std::move(slot));
    }
    TDREDUCE_RETURN_IF_ERROR(status);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return Timings{.transfer_seconds = std::max(elapsed.count() - *seconds, 0.0),
                   .compute_seconds = *seconds};
  }

 private:
  // All the script's memory lies in the slot's states. Its other buffers only lend their staging.
  Footprint SlotSize() const {
    return {std::min(layout_.upload, window_bytes_), layout_.total(),
            std::min(layout_.download, window_bytes_)};
  }

  absl::Status Write(Script& script, const Cancellation& cancellation) const {
    AddSelectSteps(script, granularity_);
    AddNormalizeSteps(script, granularity_);
    AddScanSteps(script, granularity_);
    return AddSegmentSteps(script, cancellation);
  }

  // Returns the seconds spent on grouping rows and in kernels.
  absl::StatusOr<double> Perform(Script& script, Slot& slot, const Cancellation& cancellation) {
    const auto start = std::chrono::steady_clock::now();
    TDREDUCE_RETURN_IF_ERROR(Write(script, cancellation));
    const std::chrono::duration<double> writing = std::chrono::steady_clock::now() - start;
    TDREDUCE_RETURN_IF_ERROR(UploadAll(script, slot, cancellation));
    TDREDUCE_RETURN_IF_ERROR(LaunchAll(script, slot, cancellation));
    TDREDUCE_RETURN_IF_ERROR(DownloadAll(script, slot, cancellation));
    TDREDUCE_ASSIGN_OR_RETURN(const double kernel_seconds, slot.KernelSeconds());
    return writing.count() + kernel_seconds;
  }

  absl::Status UploadAll(const Script& script, Slot& slot, const Cancellation& cancellation) {
    Windows windows(script.uploads(), window_bytes_);
    for (int64_t offset = 0; !windows.done(); offset += window_bytes_) {
      if (offset > 0) TDREDUCE_RETURN_IF_ERROR(Wait(slot));  // Staging is about to be reused.
      TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
      Upload upload(slot, {slot.states + offset, slot.upload.host}, granularity_.direct_copy_bytes);
      windows.Next([&](const std::byte* host, int64_t bytes) {
        upload.Begin();
        upload.Append(host, bytes);
      });
      TDREDUCE_RETURN_IF_ERROR(upload.Enqueue());
    }
    return absl::OkStatus();
  }

  absl::Status LaunchAll(const Script& script, Slot& slot, const Cancellation& cancellation) {
    TDREDUCE_RETURN_IF_ERROR(slot.Record(slot.kernels_begin));
    for (const Script::Launch& launch : script.launches()) {
      if (launch.blocks > INT32_MAX) return TooLarge("the work is too much for one CUDA launch");
      // Kernels over much data are enqueued one at a time, so that cancellation can stop them.
      if (layout_.total() > window_bytes_) TDREDUCE_RETURN_IF_ERROR(Wait(slot));
      TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
      TDREDUCE_RETURN_IF_ERROR(context_.Check(launch.enqueue(slot.stream), launch.action));
    }
    return slot.Record(slot.kernels_end);
  }

  // Every step has an output, so the stream is idle afterwards.
  absl::Status DownloadAll(const Script& script, Slot& slot, const Cancellation& cancellation) {
    Windows windows(script.downloads(), window_bytes_);
    for (int64_t offset = layout_.upload + layout_.states; !windows.done();
         offset += window_bytes_) {
      TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
      Download download(slot, {slot.states + offset, slot.download.host},
                        granularity_.direct_copy_bytes);
      windows.Next([&](std::byte* host, int64_t bytes) { download.Reserve(host, bytes); });
      TDREDUCE_RETURN_IF_ERROR(download.Enqueue());
      TDREDUCE_RETURN_IF_ERROR(Wait(slot));
      download.Deliver();
    }
    return absl::OkStatus();
  }

  absl::Status Wait(const Slot& slot) {
    return context_.Check(cudaStreamSynchronize(slot.stream), "run the copies and kernels");
  }

  const Program& program_;
  const Granularity& granularity_;
  Context& context_;
  SlotPool& pool_;
  const int64_t window_bytes_;
  Footprint layout_;
  int64_t host_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Executable> MakeResident(const Program& program, const Granularity& granularity,
                                         Context& context, SlotPool& pool) {
  if (program.segment_steps.empty() && program.select_steps.empty() &&
      program.normalize_steps.empty() && program.scan_steps.empty()) {
    return nullptr;
  }
  return std::make_unique<Resident>(program, granularity, context, pool);
}

}  // namespace tdreduce::gpu
