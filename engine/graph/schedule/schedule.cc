#include "engine/graph/schedule/schedule.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/graph/schedule/fusion.h"
#include "engine/graph/schedule/stage_writer.h"
#include "engine/graph/schedule/temporaries.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"

namespace tdreduce::graph {
namespace {

// Starting all work as early as it can would make few stages, but keep the temporaries of every
// independent branch alive at once. So after this many bytes of them, later work waits its turn.
constexpr int64_t kBytesInFlight = 8 << 20;
constexpr int64_t kMaxBlockBytes = 8 * kMaxElements;
constexpr int64_t kBytesPerStage = 2048;

int64_t PaddedBytes(DType dtype, int64_t elements) {
  return RoundUp(elements * SizeOf(dtype), kOutputAlignment);
}

std::vector<ArrayId> IdsOf(std::span<const Wanted> outputs) {
  std::vector<ArrayId> ids;
  ids.reserve(outputs.size());
  for (const Wanted& output : outputs) ids.push_back(output.id);
  return ids;
}

class Scheduler {
 public:
  Scheduler(const Dataflow& flow, std::span<const Wanted> outputs, Meter& meter)
      : flow_(flow),
        outputs_(outputs),
        meter_(meter),
        fusion_(flow, IdsOf(outputs)),
        ready_(flow.size()),
        last_read_(flow.size()),
        offsets_(flow.size()) {}

  absl::StatusOr<Program> Run() && {
    AssignStages();
    ChooseLastStage();
    FindLastReads();
    TDREDUCE_RETURN_IF_ERROR(meter_.Charge(last_stage_ * kBytesPerStage));
    program_.earlier.resize(last_stage_);
    for (int32_t stage = 0; stage < last_stage_; ++stage) {
      TDREDUCE_RETURN_IF_ERROR(WriteEarlier(stage));
    }
    TDREDUCE_RETURN_IF_ERROR(WriteLast());
    program_.temporary_block_bytes = temporaries_.peak_bytes();
    return std::move(program_);
  }

 private:
  bool IsWritten(ArrayId id) const { return fusion_.stored(id) && flow_[id].kind != Array::kGiven; }
  int64_t BytesOf(ArrayId id) const { return PaddedBytes(flow_[id].dtype, flow_[id].elements); }

  void AssignStages() {
    int32_t earliest = 0;
    int64_t in_flight = 0;
    std::vector<bool> is_final(flow_.size());  // Its space is needed until the end in any order.
    for (const Wanted& output : outputs_) is_final[output.id] = NeedsNoTemporary(output);
    for (ArrayId id = 0; id < flow_.size(); ++id) {
      if (!fusion_.needed(id)) continue;
      flow_.ForEachRead(
          id, [&](ArrayId read, bool) { ready_[id] = std::max(ready_[id], ready_[read]); });
      if (!IsWritten(id)) continue;
      if (!is_final[id]) {
        if (in_flight > 0 && in_flight + BytesOf(id) > kBytesInFlight && !IsSmall(id)) {
          earliest = static_cast<int32_t>(written_.size());
          in_flight = 0;
        }
        in_flight = std::min(in_flight + BytesOf(id), kMaxBlockBytes);
      }
      const int32_t stage = std::max(ready_[id], earliest);
      written_.resize(std::max<size_t>(written_.size(), stage + 1));
      written_[stage].push_back(id);
      ready_[id] = stage + 1;
    }
  }

  // A small array never waits for a later stage, so that the mean and the variance of one array
  // share a pass.
  bool IsSmall(ArrayId id) const { return BytesOf(id) < kBytesInFlight / 128; }

  // Whether its step could write it straight into the output block. A scatter's output must have
  // the dtype of its `self`.
  bool NeedsNoTemporary(const Wanted& output) const {
    if (flow_[output.id].kind != Array::kStep || fusion_.readers(output.id) > 1) return false;
    const auto* step = std::get_if<SegmentStep>(&flow_.step(output.id));
    return step == nullptr || step->self < 0 || output.dtype == flow_[output.id].dtype;
  }

  void ChooseLastStage() {
    for (const Wanted& output : outputs_) {
      last_stage_ = std::max(last_stage_, ready_[output.id] - (NeedsNoTemporary(output) ? 1 : 0));
    }
  }

  void FindLastReads() {
    for (const Wanted& output : outputs_) last_read_[output.id] = last_stage_;
    for (ArrayId id = flow_.size() - 1; id >= 0; --id) {
      if (!fusion_.needed(id)) continue;
      const int32_t stage = IsWritten(id) ? ready_[id] - 1 : last_read_[id];
      flow_.ForEachRead(
          id, [&](ArrayId read, bool) { last_read_[read] = std::max(last_read_[read], stage); });
    }
  }

  absl::Status WriteEarlier(int32_t stage) {
    StageWriter writer(flow_, fusion_, offsets_, program_.earlier[stage]);
    for (const ArrayId id : written_[stage]) {
      offsets_[id] = temporaries_.Allocate(BytesOf(id));
      TDREDUCE_RETURN_IF_ERROR(CheckBlock(temporaries_.peak_bytes()));
      TDREDUCE_RETURN_IF_ERROR(
          meter_.Charge(writer.Define(id, {offsets_[id], flow_[id].dtype, flow_[id].elements})));
    }
    for (const ArrayId id : writer.temporaries()) {
      if (last_read_[id] == stage) temporaries_.Free(offsets_[id], BytesOf(id));
    }
    return absl::OkStatus();
  }

  absl::Status WriteLast() {
    StageWriter writer(flow_, fusion_, offsets_, program_);
    for (const auto [id, dtype] : outputs_) {
      const OutputBuffer buffer{program_.output_block_bytes, dtype, flow_[id].elements};
      program_.output_block_bytes += PaddedBytes(dtype, buffer.elements);
      TDREDUCE_RETURN_IF_ERROR(CheckBlock(program_.output_block_bytes));
      TDREDUCE_RETURN_IF_ERROR(meter_.Charge(ready_[id] > last_stage_ ? writer.Define(id, buffer)
                                                                      : writer.Copy(id, buffer)));
    }
    return absl::OkStatus();
  }

  static absl::Status CheckBlock(int64_t bytes) {
    if (bytes <= kMaxBlockBytes) return absl::OkStatus();
    return TooLarge("the nodes' values are over the limit of ", kMaxBlockBytes, " bytes in all");
  }

  const Dataflow& flow_;
  const std::span<const Wanted> outputs_;
  Meter& meter_;
  const Fusion fusion_;
  // These three are by ArrayId.
  std::vector<int32_t> ready_;      // The first stage that can read it.
  std::vector<int32_t> last_read_;  // The last stage that does.
  std::vector<int64_t> offsets_;
  std::vector<std::vector<ArrayId>> written_;  // By stage.
  int32_t last_stage_ = 0;
  Temporaries temporaries_;
  Program program_;
};

}  // namespace

absl::StatusOr<Program> Schedule(const Dataflow& flow, std::span<const Wanted> outputs,
                                 Meter& meter) {
  return Scheduler(flow, outputs, meter).Run();
}

}  // namespace tdreduce::graph
