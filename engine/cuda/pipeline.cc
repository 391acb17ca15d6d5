#include "engine/cuda/pipeline.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "engine/cuda/batch.h"
#include "engine/cuda/rounds.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {
namespace {

Footprint Larger(const Footprint& a, const Footprint& b) {
  return {std::max(a.upload, b.upload), std::max(a.states, b.states),
          std::max(a.download, b.download)};
}

// A slot, and the batch that is being filled or is in flight in it.
struct Station {
  std::unique_ptr<Slot> slot;
  std::optional<Batch> batch;
};

class Pipeline final : public Executable {
 public:
  Pipeline(const Program& program, const Granularity& granularity, Context& context, SlotPool& pool)
      : program_(program), granularity_(granularity), context_(context), pool_(pool) {
    Footprint all;
    Round round;
    for (const ReduceStep& step : program.reduce_steps) {
      RoundCutter cutter(program, step, granularity);
      cutter.Next(round);
      const Footprint footprint =
          FootprintOf(program, step, cutter.done() ? round.size : cutter.Bound());
      if (!cutter.done()) slots_ = 2;
      slot_size_ = Larger(slot_size_, footprint);
      all = all + footprint;
    }
    // A slot holds any one round, and as many small ones as make a batch worth sending.
    const int64_t worth = granularity.round_bytes;
    slot_size_ = Larger(slot_size_, {std::min(all.upload, worth), std::min(all.states, worth),
                                     std::min(all.download, worth)});
    if (!all.FitsIn(slot_size_)) slots_ = 2;
  }

  Workspace workspace() const override {
    if (program_.reduce_steps.empty()) return {};
    return {.device_bytes = slots_ * SlotPool::CapacityFor(slot_size_).total()};
  }

  absl::StatusOr<Timings> Run(std::byte* /*host_workspace*/, std::byte* output_block,
                              const Cancellation& cancellation) override {
    TDREDUCE_RETURN_IF_ERROR(context_.health());
    const auto start = std::chrono::steady_clock::now();
    compute_seconds_ = 0;
    const absl::Status status = RunBatches(output_block, cancellation);
    Vacate(status.ok() || absl::IsCancelled(status) || absl::IsDeadlineExceeded(status));
    TDREDUCE_RETURN_IF_ERROR(status);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return Timings{.transfer_seconds = std::max(elapsed.count() - compute_seconds_, 0.0),
                   .compute_seconds = compute_seconds_};
  }

 private:
  absl::Status RunBatches(std::byte* output_block, const Cancellation& cancellation) {
    TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
    if (program_.reduce_steps.empty()) return absl::OkStatus();
    TDREDUCE_RETURN_IF_ERROR(OpenBatch(output_block));
    Round round;
    StateArrays carry;
    for (const ReduceStep& step : program_.reduce_steps) {
      for (RoundCutter cutter(program_, step, granularity_); !cutter.done();) {
        cutter.Next(round);
        if (!round.opens_band || !current_->batch->HasRoomFor(step, round)) {
          TDREDUCE_RETURN_IF_ERROR(current_->batch->Start(previous_->slot.get()));
          std::swap(current_, previous_);
          TDREDUCE_RETURN_IF_ERROR(FinishBatch(current_));
          TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
          TDREDUCE_RETURN_IF_ERROR(OpenBatch(output_block));
        }
        current_->batch->Add(step, round, carry);
      }
    }
    TDREDUCE_RETURN_IF_ERROR(current_->batch->Start(previous_->slot.get()));
    TDREDUCE_RETURN_IF_ERROR(FinishBatch(previous_));
    return FinishBatch(current_);
  }

  absl::Status OpenBatch(std::byte* output_block) {
    if (current_->slot == nullptr) {
      TDREDUCE_ASSIGN_OR_RETURN(current_->slot, pool_.Acquire(slot_size_));
    }
    current_->batch.emplace(program_, output_block, granularity_, *current_->slot);
    return absl::OkStatus();
  }

  absl::Status FinishBatch(Station* station) {
    if (!station->batch) return absl::OkStatus();
    TDREDUCE_ASSIGN_OR_RETURN(const double seconds, station->batch->Finish());
    compute_seconds_ += seconds;
    station->batch.reset();
    return absl::OkStatus();
  }

  // An unfinished batch may still be reading the caller's memory or the other slot's, so it is
  // waited for. After a CUDA error the slots are freed, not pooled.
  void Vacate(bool reusable) {
    for (Station& station : stations_) {
      if (!station.batch) continue;
      reusable &=
          context_.Check(cudaStreamSynchronize(station.slot->stream), "drain a stream").ok();
      station.batch.reset();
    }
    for (Station& station : stations_) {
      if (station.slot != nullptr && reusable) pool_.Release(std::move(station.slot));
      station.slot.reset();
    }
  }

  const Program& program_;
  const Granularity& granularity_;
  Context& context_;
  SlotPool& pool_;
  Footprint slot_size_;
  int64_t slots_ = 1;

  Station stations_[2];
  Station* current_ = &stations_[0];
  Station* previous_ = &stations_[1];
  double compute_seconds_ = 0;
};

}  // namespace

std::unique_ptr<Executable> MakePipeline(const Program& program, const Granularity& granularity,
                                         Context& context, SlotPool& pool) {
  return std::make_unique<Pipeline>(program, granularity, context, pool);
}

}  // namespace tdreduce::gpu
