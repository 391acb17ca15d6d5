#include "engine/core/tiling/probe.h"

#include <algorithm>

#include "engine/plan/lazy_elements.h"
#include "engine/stats/wide/wide_statistic.h"
#include "engine/support/status.h"
#include "engine/tensor/device_view.h"

namespace tdreduce::core {
namespace {

// Of loads of one size the caller's first tensor wins, so that passes over the same tensors agree
// on the largest, in whatever order they load them.
bool Outranks(const Batch::Load& load, const Batch::Load& other) {
  if (other.buffer == nullptr) return true;
  if (load.window.elements() != other.window.elements()) {
    return load.window.elements() > other.window.elements();
  }
  return load.buffer->lazy != nullptr && other.buffer->lazy != nullptr &&
         load.buffer->lazy->number < other.buffer->lazy->number;
}

// The memory of a batch's dataflow counts this many times: it also exists as a program and as a
// backend's schedule, beside the next batch's dataflow.
constexpr int64_t kCopiesOfPlan = 5;
constexpr int64_t kBytesPerBox = 256;
// The cost of a tile this small is estimated without scheduling it, since a call on a dict can have
// a million of them.
constexpr int64_t kSmallTileElements = 8192;
constexpr int64_t kBytesPerSmallElement = 16;

int64_t MemoryOf(const Batch::Load& load) {
  const Buffer& buffer = *load.buffer;
  if (buffer.resident != nullptr && !buffer.resident->is_dense()) return load.bytes();
  if (buffer.lazy == nullptr || buffer.stored) return load.CopiedBytes();
  return load.bytes() + kBytesPerBox * load.window.CountBoxes(buffer.lazy->tensor->shape);
}

absl::StatusOr<TileCost> CostOf(const Batch& batch, const ScratchOf& scratch_of) {
  const graph::Dataflow& flow = batch.flow();
  TileCost cost{.memory_bytes = kCopiesOfPlan * flow.bytes()};
  for (graph::ArrayId id = 0; id < flow.size(); ++id) {
    cost.work += static_cast<double>(flow[id].elements);
  }
  for (const Batch::Load& load : batch.loads()) {
    cost.work -= static_cast<double>(flow[load.array].elements - load.window.elements());  // Gaps.
  }
  if (cost.work <= kSmallTileElements) {
    cost.touched_bytes = kBytesPerSmallElement * static_cast<int64_t>(cost.work);
    cost.memory_bytes += cost.touched_bytes;
    return cost;
  }
  TDREDUCE_ASSIGN_OR_RETURN(const Program program, batch.MakeProgram());
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t scratch_bytes, scratch_of(program));
  cost.touched_bytes = program.temporary_block_bytes + program.output_block_bytes;
  cost.memory_bytes += cost.touched_bytes + scratch_bytes;
  for (const Batch::Load& load : batch.loads()) {
    cost.touched_bytes += load.buffer->stored ? load.CopiedBytes() : load.bytes();
    cost.memory_bytes += MemoryOf(load);
  }
  return cost;
}

// Says why a batch is too large although its tile is as small as can be, to end an error with.
std::string ReasonFor(const Batch& batch) {
  const graph::Dataflow& flow = batch.flow();
  int64_t largest = 0;
  for (graph::ArrayId id = 0; id < flow.size(); ++id)
    largest = std::max(largest, flow[id].elements);
  for (graph::ArrayId id = 0; id < flow.size(); ++id) {
    if (flow[id].kind != graph::Array::kStep) continue;
    if (const auto* wide = std::get_if<WideStep>(&flow.step(id))) {
      return absl::StrCat(". The state of ", wide->statistic->Describe(), " takes ",
                          wide->statistic->traits().bytes(), " bytes, and several are held");
    }
    const auto* select = std::get_if<SelectStep>(&flow.step(id));
    if (select != nullptr && select->intervals < 0 && select->samples >= largest) {
      return absl::StrCat(". The expression has too many quantiles to keep, and finding one again ",
                          "takes all its ", select->samples, " samples at once");
    }
  }
  return absl::StrCat(". An array of ", largest, " elements is needed whole");
}

absl::StatusOr<Probe> CutInto(int64_t tile_elements, Pass& pass, const ScratchOf& scratch_of) {
  pass.Cut(tile_elements);
  Probe probe;
  for (const int64_t tile : pass.TilesToProbe()) {
    Batch batch(/*is_probe=*/true);
    TDREDUCE_RETURN_IF_ERROR(pass.AddTile(tile, batch));
    TDREDUCE_ASSIGN_OR_RETURN(const TileCost cost, CostOf(batch, scratch_of));
    if (tile_elements == 1 && cost.touched_bytes > probe.cost.touched_bytes)
      probe.reason = ReasonFor(batch);
    probe.cost = {std::max(probe.cost.touched_bytes, cost.touched_bytes),
                  std::max(probe.cost.memory_bytes, cost.memory_bytes),
                  std::max(probe.cost.work, cost.work)};
    probe.arrays += batch.flow().size();
    for (const Batch::Load& load : batch.loads()) {
      if (load.buffer->lazy != nullptr && load.window.offset() == 0)
        probe.starts.emplace_back(load.buffer, tile);
      if (tile == 0 && Outranks(load, probe.largest_load)) probe.largest_load = load;
    }
  }
  return probe;
}

}  // namespace

absl::StatusOr<Probe> CutAndProbe(Pass& pass, int64_t max_tile_bytes, const ScratchOf& scratch_of) {
  int64_t elements = std::max<int64_t>(pass.best_tile_elements(), 1);
  TDREDUCE_ASSIGN_OR_RETURN(Probe probe, CutInto(elements, pass, scratch_of));
  if (probe.cost.touched_bytes <= max_tile_bytes) return probe;

  // Some of it may be needed however small the tile, and then small tiles gain nothing.
  TDREDUCE_ASSIGN_OR_RETURN(const Probe least, CutInto(1, pass, scratch_of));
  const int64_t enough = std::max(max_tile_bytes, least.cost.touched_bytes + max_tile_bytes / 2);
  for (;; elements /= 2) {
    TDREDUCE_ASSIGN_OR_RETURN(probe, CutInto(elements, pass, scratch_of));
    if (probe.cost.touched_bytes <= enough || elements == 1) break;
  }
  if (probe.cost.touched_bytes > max_tile_bytes) probe.reason = least.reason;
  return probe;
}

}  // namespace tdreduce::core
