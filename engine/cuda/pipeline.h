#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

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
  // Takes time in proportion to the number of sources. The arguments must outlive it.
  Pipeline(const Program& program, const Granularity& granularity, SlotPool& pool);

  int64_t device_bytes() const { return slots_ * SlotPool::CapacityFor(slot_size_).total(); }

  absl::Status Acquire();
  // Completes the reduce steps of one of the program's stages, and returns the kernels' seconds.
  absl::StatusOr<double> Run(const Placement& placement, const Cancellation& cancellation);
  // Waits for whatever is in flight, then pools the slots or frees them.
  void Vacate(const absl::Status& outcome);

 private:
  // A slot, and the batch that is being filled or is in flight in it.
  struct Station {
    std::unique_ptr<Slot> slot;
    std::optional<Batch> batch;
  };

  void MakeRoomFor(const Stage& stage, bool resident);
  absl::Status StartBatch();
  absl::Status FinishBatch(Station& station);

  const Granularity& granularity_;
  SlotPool& pool_;
  Footprint slot_size_;
  int slots_ = 0;

  Station stations_[2];
  Station* current_ = &stations_[0];
  Station* previous_ = &stations_[1];
  double kernel_seconds_ = 0;
};

}  // namespace tdreduce::gpu
