#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/kernels/launch.h"
#include "engine/cuda/rounds.h"
#include "engine/cuda/slot.h"
#include "engine/cuda/tables.h"
#include "engine/cuda/transfer.h"
#include "engine/plan/program.h"

namespace tdreduce::gpu {

// The most that a round of this size adds to a batch.
Footprint FootprintOf(const Program& program, const ReduceStep& step, const RoundSize& size);

// For each statistic of a step, an array of states in device memory.
using StateArrays = absl::InlinedVector<std::byte*, kMaxFused>;

// Rounds that travel together through one slot: one upload, one launch per kernel, one download.
class Batch {
 public:
  Batch(const Program& program, std::byte* output_block, const Granularity& granularity, Slot& slot)
      : program_(program),
        output_block_(output_block),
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
  std::byte* ReserveStates(const Statistic& statistic, int64_t count);
  const std::byte* UploadRegion(const Region& region);
  Factor UploadFactor(const Piece::Factor& factor);
  void AddFolds(const ReduceStep& step, const Piece& piece, StateArrays& next_states);
  void AddOutputs(const ReduceStep& step, const Round& round, int32_t statistic, MergeTask& task);

  const Program& program_;
  std::byte* const output_block_;
  Slot& slot_;
  Upload upload_;
  Download download_;
  Footprint promised_;
  int64_t state_bytes_ = 0;
  absl::flat_hash_map<int32_t, const std::byte*> whole_inputs_;  // Already in the upload.
  TaskList<FoldTask> rows_;
  TaskList<FoldTask> columns_;
  TaskList<FoldTask> filtered_;
  TaskList<MergeTask> merges_;
};

}  // namespace tdreduce::gpu
