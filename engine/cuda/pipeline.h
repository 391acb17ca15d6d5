#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/cuda/batch.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/slot.h"
#include "engine/plan/program.h"
#include "engine/support/cancellation.h"

namespace tdreduce::gpu {

// Runs reduce steps. It sends their rounds through two slots in turn, so that one batch is copied
// while the other computes.
class Pipeline {
 public:
  // Works out the slots that a run needs, in time that grows with the number of sources and not
  // with their size. The arguments must outlive it.
  Pipeline(const Program& program, const Granularity& granularity);

  int slots() const { return slots_; }
  const Footprint& slot_size() const { return slot_size_; }

  // Starts a run in slots() slots of slot_size(). If the run fails, work may be left in flight.
  void Begin(std::span<const std::unique_ptr<Slot>> slots);
  // Completes the reduce steps of one of the program's stages, and returns the kernels' seconds.
  absl::StatusOr<double> Run(const Placement& placement, const Cancellation& cancellation);

 private:
  // A slot, and the batch that is being filled or is in flight in it.
  struct BatchSlot {
    Slot* slot = nullptr;
    std::optional<Batch> batch;
  };

  void MakeRoomFor(const Stage& stage, bool held);
  absl::Status StartBatch();
  absl::Status FinishBatch(BatchSlot& batch_slot);

  const Granularity& granularity_;
  Footprint slot_size_;
  int slots_ = 0;

  BatchSlot batch_slots_[2];
  BatchSlot* current_ = nullptr;
  BatchSlot* previous_ = nullptr;
  double kernel_seconds_ = 0;
};

}  // namespace tdreduce::gpu
