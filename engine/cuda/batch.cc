#include "engine/cuda/batch.h"

#include <algorithm>
#include <iterator>

#include "engine/cuda/tiling.h"
#include "engine/stats/families.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"
#include "engine/tensor/limits.h"

namespace tdreduce::gpu {
namespace {

int64_t Padded(int64_t bytes) { return RoundUp(bytes, kDeviceAlignment); }

template <class T>
int64_t ArrayBytes(int64_t count) {
  return Padded(count * int64_t{sizeof(T)});
}

}  // namespace

Footprint FootprintOf(const Program& program, const ReduceStep& step, const RoundSize& size) {
  const int64_t statistics = std::ssize(step.statistics);
  Footprint footprint;
  // The kept and the reduced runs of a piece, and those of its mask and weights.
  const int64_t run_bytes =
      2 * ArrayBytes<Indexer::Run>(kMaxRank / 2) + 2 * ArrayBytes<Indexer::Run>(kMaxRank);
  // Fold tasks are spread over three tables.
  footprint.upload = size.input_bytes + size.pieces * run_bytes +
                     ArrayBytes<FoldTask>(size.pieces * CeilDiv(statistics, kMaxFused)) +
                     2 * kDeviceAlignment + ArrayBytes<MergeTask>(statistics) +
                     std::ssize(step.sinks) * ArrayBytes<Output>(1);
  for (const Statistic& statistic : step.statistics) {
    const int64_t state_bytes = StateBytes(statistic.family);
    footprint.states += Padded(size.states * state_bytes) + Padded(size.cells * state_bytes);
  }
  for (const Sink& sink : step.sinks) {
    footprint.download += Padded(size.cells * SizeOf(program.outputs[sink.output].dtype));
  }
  return footprint;
}

bool Batch::HasRoomFor(const ReduceStep& step, const Round& round) const {
  return (promised_ + FootprintOf(program_, step, round.size)).FitsIn(slot_.capacity);
}

void Batch::Add(const ReduceStep& step, const Round& round, StateArrays& carry) {
  promised_ = promised_ + FootprintOf(program_, step, round.size);
  StateArrays states;
  for (const Statistic& statistic : step.statistics) {
    states.push_back(ReserveStates(statistic, round.size.states));
  }
  StateArrays next_states = states;
  for (const Piece& piece : round.pieces) AddFolds(step, piece, next_states);

  if (round.opens_band) carry.assign(step.statistics.size(), nullptr);
  for (int32_t i = 0; i < std::ssize(step.statistics); ++i) {
    MergeTask task;
    task.cells = round.size.cells;
    task.parts = round.size.states / round.size.cells;
    task.lanes = ChooseMergeLanes(task.parts);
    task.statistic = step.statistics[i];
    task.states = states[i];
    task.carry_in = carry[i];
    if (round.closes_band) {
      AddOutputs(step, round, i, task);
    } else {
      task.carry_out = carry[i] = ReserveStates(task.statistic, task.cells);
    }
    merges_.Add(task, CeilDiv(task.cells, kBlockThreads / task.lanes),
                kBlockThreads * StateBytes(task.statistic.family));
  }
}

std::byte* Batch::ReserveStates(const Statistic& statistic, int64_t count) {
  std::byte* states = slot_.states + state_bytes_;
  state_bytes_ += Padded(count * StateBytes(statistic.family));
  return states;
}

const std::byte* Batch::UploadRegion(const Region& region) {
  const InputBuffer& input = program_.inputs[region.input];
  if (region.elements == input.elements) {
    const auto [entry, is_new] = whole_inputs_.emplace(region.input, upload_.Begin());
    if (!is_new) return entry->second;
  }
  const std::byte* address = upload_.Begin();
  const int64_t element_bytes = SizeOf(input.dtype);
  for (int64_t i = 0; i < region.elements / region.segment_elements; ++i) {
    upload_.Append(input.data + (region.offset + OffsetOf(region.segments, i)) * element_bytes,
                   region.segment_elements * element_bytes);
  }
  return address;
}

Factor Batch::UploadFactor(const Piece::Factor& factor) {
  if (factor.region.input < 0) return {};
  return {UploadRegion(factor.region), program_.inputs[factor.region.input].dtype,
          PutRuns(upload_, factor.runs), factor.scale};
}

// Advances `next_states` past the piece's parts.
void Batch::AddFolds(const ReduceStep& step, const Piece& piece, StateArrays& next_states) {
  FoldTask task;
  task.elements = {UploadRegion(piece.region), program_.inputs[piece.region.input].dtype,
                   UploadFactor(piece.mask), UploadFactor(piece.weights)};
  task.element_bytes = SizeOf(task.elements.dtype);
  task.cells = piece.layout.cells;
  task.samples = piece.layout.samples;
  task.first_sample = piece.first_sample;
  task.kept = PutRuns(upload_, piece.layout.kept);
  task.reduced = PutRuns(upload_, piece.layout.reduced);
  task.tiling = piece.tiling;
  const bool filtered = task.elements.filtered();
  TaskList<FoldTask>& tasks = filtered ? filtered_ : task.tiling.by_rows ? rows_ : columns_;
  for (size_t first = 0; first < step.statistics.size(); first += kMaxFused) {
    task.target_count = std::min<size_t>(kMaxFused, step.statistics.size() - first);
    int32_t shared_bytes = filtered ? 0 : kTileBytes;
    for (int32_t i = 0; i < task.target_count; ++i) {
      const Statistic& statistic = step.statistics[first + i];
      task.targets[i] = {statistic, next_states[first + i], shared_bytes};
      next_states[first + i] += StateBytes(statistic.family) * task.tiling.parts * task.cells;
      shared_bytes += StateBytes(statistic.family) * kBlockThreads;
    }
    tasks.Add(task, int64_t{task.tiling.cell_tiles} * task.tiling.parts, shared_bytes);
  }
}

void Batch::AddOutputs(const ReduceStep& step, const Round& round, int32_t statistic,
                       MergeTask& task) {
  absl::InlinedVector<Output, 2> outputs;
  for (const Sink& sink : step.sinks) {
    if (sink.statistic != statistic) continue;
    const OutputBuffer& output = program_.outputs[sink.output];
    const int64_t element_bytes = SizeOf(output.dtype);
    std::byte* destination = output_block_ + output.offset + round.first_cell * element_bytes;
    outputs.push_back({sink.finish, output.dtype,
                       download_.Reserve(destination, round.size.cells * element_bytes)});
  }
  task.outputs = upload_.Put(outputs);
  task.output_count = std::ssize(outputs);
}

absl::Status Batch::Start(const Slot* previous) {
  Context& context = slot_.context;
  const TaskTable<FoldTask> rows = rows_.Put(upload_);
  const TaskTable<FoldTask> columns = columns_.Put(upload_);
  const TaskTable<FoldTask> filtered = filtered_.Put(upload_);
  const TaskTable<MergeTask> merges = merges_.Put(upload_);
  TDREDUCE_RETURN_IF_ERROR(upload_.Enqueue());
  if (previous != nullptr) {
    TDREDUCE_RETURN_IF_ERROR(context.Check(
        cudaStreamWaitEvent(slot_.stream, previous->kernels_end, 0), "order two streams"));
  }
  const auto launch = [&](auto launcher, const auto& table, const char* action) {
    return table.count == 0 ? absl::OkStatus()
                            : context.Check(launcher(table, slot_.stream), action);
  };
  TDREDUCE_RETURN_IF_ERROR(slot_.Record(slot_.kernels_begin));
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchRows, rows, "launch the row kernel"));
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchColumns, columns, "launch the column kernel"));
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchFiltered, filtered, "launch the filtered kernel"));
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchMerge, merges, "launch the merge kernel"));
  TDREDUCE_RETURN_IF_ERROR(slot_.Record(slot_.kernels_end));
  return download_.Enqueue();
}

absl::StatusOr<double> Batch::Finish() {
  Context& context = slot_.context;
  TDREDUCE_RETURN_IF_ERROR(context.Check(cudaStreamSynchronize(slot_.stream), "run the kernels"));
  download_.Deliver();
  return slot_.KernelSeconds();
}

}  // namespace tdreduce::gpu
