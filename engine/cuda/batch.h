#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/cuda/addresses.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/kernels/map.h"
#include "engine/cuda/rounds.h"
#include "engine/cuda/slot.h"
#include "engine/cuda/tables.h"
#include "engine/cuda/transfer.h"
#include "engine/plan/program.h"

namespace tdreduce::gpu {

// A stage, and where its tensors are.
struct Placement {
  const Stage& stage;
  const Addresses* addresses = nullptr;  // Without one, they are in host memory.
  std::byte* output_block = nullptr;
};

// The most that a round of this size adds to a batch. `held` says whether the program IsHeld.
Footprint FootprintOf(const Stage& stage, const ReduceStep& step, const RoundSize& size, bool held);

// For each statistic of a step, an array of states in device memory.
using StateArrays = absl::InlinedVector<std::byte*, kMaxFused>;

// Rounds that travel together through one slot: one upload, one launch per kernel, one download.
// For a held stage only tables are uploaded, and nothing is downloaded. A piece is then read
// where it lies if it can be, and is otherwise packed, or computed, by the map kernel.
class Batch {
 public:
  Batch(const Placement& placement, const Granularity& granularity, Slot& slot)
      : stage_(placement.stage),
        addresses_(placement.addresses),
        output_block_(placement.output_block),
        slot_(slot),
        upload_(slot, slot.upload, granularity.direct_copy_bytes),
        download_(slot, slot.download, granularity.direct_copy_bytes) {}

  bool HasRoomFor(const ReduceStep& step, const Round& round) const;

  // A round that does not close its band leaves its states in `carry`. The round that continues it
  // reads them there, and must be in the very next batch.
  void Add(const ReduceStep& step, const Round& round, StateArrays& carry);

  // Enqueues everything. The kernels wait for those in the `previous` batch's slot, if there is
  // one; the upload does not, and so overlaps them.
  absl::Status Start(const Slot* previous);

  // Waits, completes the outputs, and returns the seconds that the kernels took.
  absl::StatusOr<double> Finish();

 private:
  std::byte* ReserveScratch(int64_t bytes);
  std::byte* ReserveStates(const Statistic& statistic, int64_t count);
  // These three return the region's address on the device, packed.
  const std::byte* PlaceRegion(const Region& region);
  const std::byte* UploadRegion(const Region& region);
  const std::byte* PackHeldRegion(const Region& region);
  Factor PlaceFactor(const Piece::Factor& factor);
  std::byte* PlaceOutput(int32_t index, const Round& round);
  void AddFolds(const ReduceStep& step, const Piece& piece, StateArrays& next_states);
  void AddOutputs(const ReduceStep& step, const Round& round, int32_t statistic, MergeTask& task);

  const Stage& stage_;
  const Addresses* const addresses_;
  std::byte* const output_block_;
  Slot& slot_;
  Upload upload_;
  Download download_;
  Footprint promised_;
  int64_t scratch_bytes_ = 0;
  absl::flat_hash_map<int32_t, const std::byte*> whole_inputs_;  // Already placed.
  TaskList<MapTask> maps_;
  TaskList<FoldTask> rows_;
  TaskList<FoldTask> columns_;
  TaskList<FoldTask> filtered_;
  TaskList<MergeTask> merges_;
};

}  // namespace tdreduce::gpu
