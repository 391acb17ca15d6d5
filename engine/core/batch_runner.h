#pragma once

#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/core/context.h"
#include "engine/core/inputs.h"
#include "engine/core/tiling/tile_schedule.h"
#include "engine/support/host_pool.h"

namespace tdreduce::core {

// What a block of this size takes of the engine's pool, which rounds up by an eighth at most.
constexpr int64_t PoolCost(int64_t bytes) { return bytes + bytes / 8 + 128; }

// Chooses the context's device for this program, which is the call's, or a piece's of a stream.
absl::Status Place(const Program& program, Context& context);
// Prepares a program for the context's device. If none is chosen yet, this program decides.
absl::StatusOr<PreparedProgram> PrepareProgram(const Program& program, Context& context);
// Runs a prepared program on its device, and adds to the context's report.
absl::Status RunProgram(const Program& program, PreparedProgram& prepared, std::byte* block,
                        Context& context);
void AddToReport(const Report& run, Report& total);

// Runs the batches of a schedule one after another. The caller has reserved the PoolCost of the
// schedule's memory_bytes().
class BatchRunner {
 public:
  BatchRunner(TileSchedule& schedule, Inputs& inputs, Context& context)
      : schedule_(schedule),
        inputs_(inputs),
        context_(context),
        allowed_bytes_(schedule.batch_bytes()) {}

  absl::Status Run();

 private:
  // A block that is kept from batch to batch while they need the same size. The pool of a small
  // budget would not keep it, and faulting it in anew took a quarter of a quantile's time.
  struct Room {
    HostPool::Buffer buffer;
    int64_t bytes = -1;
  };

  absl::Status StoreOnGpu();
  absl::Status FillStored(const Batch* first);
  absl::Status Announce(const Batch* batch);
  absl::Status RunBatch(Batch& batch);
  absl::Status Resize(Room& room, int64_t bytes, int64_t beside);

  TileSchedule& schedule_;
  Inputs& inputs_;
  Context& context_;
  int64_t allowed_bytes_;  // The memory that is reserved so far for one batch.
  Room loaded_;
  Room outputs_;
  HostPool::Buffer stored_;
  std::shared_ptr<std::byte> stored_on_gpu_;
  std::forward_list<DeviceView> stored_views_;
};

}  // namespace tdreduce::core
