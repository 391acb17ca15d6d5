#include "engine/cuda/pipeline.h"

#include <algorithm>
#include <utility>

#include "engine/cuda/addresses.h"
#include "engine/cuda/rounds.h"
#include "engine/support/status.h"

namespace tdreduce::gpu {

Pipeline::Pipeline(const Program& program, const Granularity& granularity)
    : granularity_(granularity) {
  for (const Stage& stage : program.earlier) MakeRoomFor(stage, /*held=*/true);
  MakeRoomFor(program, IsHeld(program));
}

void Pipeline::MakeRoomFor(const Stage& stage, bool held) {
  Footprint all;
  Round round;
  for (const ReduceStep& step : stage.reduce_steps) {
    RoundCutter cutter(stage, step, granularity_);
    cutter.Next(round);
    const Footprint footprint =
        FootprintOf(stage, step, cutter.done() ? round.size : cutter.Bound(), held);
    slots_ = std::max(slots_, cutter.done() ? 1 : 2);
    slot_size_ = Larger(slot_size_, footprint);
    all = all + footprint;
  }
  // A slot holds any one round, and as many small ones as make a batch worth sending.
  const int64_t worth = granularity_.round_bytes;
  slot_size_ = Larger(slot_size_, {std::min(all.upload, worth), std::min(all.states, worth),
                                   std::min(all.download, worth)});
  if (!all.FitsIn(slot_size_)) slots_ = 2;
}

void Pipeline::Begin(std::span<const std::unique_ptr<Slot>> slots) {
  current_ = &batch_slots_[0];
  previous_ = &batch_slots_[1];
  for (size_t i = 0; i < slots.size(); ++i) {
    batch_slots_[i].slot = slots[i].get();
    batch_slots_[i].batch.reset();
  }
}

absl::StatusOr<double> Pipeline::Run(const Placement& placement, const Cancellation& cancellation) {
  if (placement.stage.reduce_steps.empty()) return 0;
  kernel_seconds_ = 0;
  current_->batch.emplace(placement, granularity_, *current_->slot);
  Round round;
  StateArrays carry;
  for (const ReduceStep& step : placement.stage.reduce_steps) {
    for (RoundCutter cutter(placement.stage, step, granularity_); !cutter.done();) {
      cutter.Next(round);
      if (!round.opens_band || !current_->batch->HasRoomFor(step, round)) {
        TDREDUCE_RETURN_IF_ERROR(StartBatch());
        std::swap(current_, previous_);
        TDREDUCE_RETURN_IF_ERROR(FinishBatch(*current_));
        TDREDUCE_RETURN_IF_ERROR(cancellation.Check());
        current_->batch.emplace(placement, granularity_, *current_->slot);
      }
      current_->batch->Add(step, round, carry);
    }
  }
  TDREDUCE_RETURN_IF_ERROR(StartBatch());
  TDREDUCE_RETURN_IF_ERROR(FinishBatch(*previous_));
  TDREDUCE_RETURN_IF_ERROR(FinishBatch(*current_));
  return kernel_seconds_;
}

absl::Status Pipeline::StartBatch() {
  return current_->batch->Start(previous_->batch ? previous_->slot : nullptr);
}

absl::Status Pipeline::FinishBatch(BatchSlot& batch_slot) {
  if (!batch_slot.batch) return absl::OkStatus();
  TDREDUCE_ASSIGN_OR_RETURN(const double seconds, batch_slot.batch->Finish());
  kernel_seconds_ += seconds;
  batch_slot.batch.reset();
  return absl::OkStatus();
}

}  // namespace tdreduce::gpu
