#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/tiling/analysis.h"
#include "engine/core/tiling/probe.h"
#include "engine/core/tiling/uploads.h"
#include "engine/core/tiling/workload.h"
#include "engine/support/reserve.h"

namespace tdreduce::core {

// Takes some elements of one of a program's outputs. They are gone after the return.
using OutputWriter =
    std::function<absl::Status(int32_t output, const Window& window, const std::byte* elements)>;

// A program of any size as a sequence of batches, each of which fits in memory.
class TileSchedule {
 public:
  struct Options {
    Tiling tiling;
    int64_t max_memory_bytes = 0;
    ScratchOf scratch_of;
    Reserve reserve;      // For the schedule's own memory. Its errors end the planning.
    bool on_gpu = false;  // Whether inputs, stored arrays and outputs may be resident.
  };

  // Reads no element, and refuses what cannot be cut small enough.
  static absl::StatusOr<std::unique_ptr<TileSchedule>> Make(const Program& program,
                                                            const Options& options);

  // Before the first batch runs, those that are `stored` must be given memory, and those of them
  // that are the caller's tensors must be read into it.
  std::deque<Buffer>& buffers() { return analysis_.buffers(); }
  int64_t batch_bytes() const { return batch_bytes_; }  // The largest batch's memory.
  // All the memory of a run: a batch, the stored buffers and what passes hold between batches.
  int64_t memory_bytes() const { return batch_bytes_ + held_bytes_ + stored_bytes_; }
  double work() const { return work_; }

  void SetWriter(OutputWriter writer) { writer_ = std::move(writer); }
  // An output whose view has `data` is written there, and not to the writer. The views must outlive
  // the batches.
  void SetResidentOutputs(std::span<const DeviceView> views);
  // What deliveries have written to resident buffers since the last time, or null. It must run
  // before the next batch does.
  std::unique_ptr<Uploads> TakeUploads() { return std::move(uploads_); }
  // Null after the last. It may be called before the batch before it has run.
  absl::StatusOr<std::unique_ptr<Batch>> NextBatch();

 private:
  // Passes of one level with equally many tiles, whose first tiles have the same largest load. They
  // take turns tile by tile, and so share their loads.
  struct Group {
    int32_t level = 0;
    int64_t tiles = 0;
    TileCost cost;  // Of one tile of each.
    int64_t held_bytes = 0;
    std::vector<std::unique_ptr<Pass>> passes;
  };
  class Planner;

  TileSchedule(const Program& program, const Options& options);

  Workload workload_;
  Analysis analysis_;
  const int32_t outputs_;
  const int64_t usual_batch_bytes_;
  const int64_t max_touched_bytes_;
  OutputWriter writer_;
  std::vector<Buffer> output_buffers_;  // Only if they may be resident.
  std::unique_ptr<Uploads> uploads_;
  std::vector<Group> groups_;  // In order of level.
  int64_t batch_bytes_ = 0;
  int64_t held_bytes_ = 0;
  int64_t stored_bytes_ = 0;
  double work_ = 0;
  size_t next_group_ = 0;
  int64_t next_tile_ = 0;
};

}  // namespace tdreduce::core
