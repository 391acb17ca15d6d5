#include "engine/cuda/batch.h"

#include <algorithm>
#include <iterator>

#include "engine/cuda/annotations.h"
#include "engine/cuda/map_tasks.h"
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

// What AddMapTask uploads for a formula.
int64_t FormulaBytes(const Formula& formula) {
  int64_t bytes = ArrayBytes<Operation>(std::ssize(formula.code));
  for (const Instruction& instruction : formula.code) {
    if (instruction.walk < 0) continue;
    bytes += ArrayBytes<Indexer::Run>(std::ssize(formula.walks[instruction.walk]));
  }
  return bytes;
}

// The tables for packing any one piece of the step, with its mask and its weights.
int64_t PackingBytes(const Stage& stage, const ReduceStep& step) {
  int64_t formula_bytes = 0;
  for (const StepSource& source : step.sources) {
    const int32_t formula = stage.inputs[source.input].formula;
    if (formula < 0) continue;
    formula_bytes = std::max(formula_bytes, FormulaBytes(stage.formulas[formula]));
  }
  return formula_bytes + 3 * (ArrayBytes<MapTask>(1) + ArrayBytes<Operation>(1) +
                              ArrayBytes<Indexer::Run>(kMaxRank));
}

Formula CopyOf(int32_t index, const InputBuffer& input) {
  return {.code = {{.opcode = Opcode::kLoad,
                    .dtype = input.dtype,
                    .real = IsFloat(input.dtype),
                    .input = index,
                    .walk = 0}},
          .walks = {Runs{Run{input.elements, 1}}}};
}

static_assert(kTileBytes + kBlockThreads * kMaxStateBytes <= kMaxSharedBytes);

// How many of the step's statistics, from `first` on, one task folds.
int32_t FusedFrom(const ReduceStep& step, size_t first) {
  int64_t shared_bytes = kTileBytes;
  int32_t count = 0;
  for (; count < kMaxFused && first + count < step.statistics.size(); ++count) {
    shared_bytes += kBlockThreads * StateBytes(step.statistics[first + count].family);
    if (shared_bytes > kMaxSharedBytes) break;
  }
  return count;
}

int64_t FoldsPerPiece(const ReduceStep& step) {
  int64_t folds = 0;
  for (size_t first = 0; first < step.statistics.size(); first += FusedFrom(step, first)) ++folds;
  return folds;
}

}  // namespace

Footprint FootprintOf(const Stage& stage, const ReduceStep& step, const RoundSize& size,
                      bool held) {
  const int64_t statistics = std::ssize(step.statistics);
  Footprint footprint;
  // The kept and the reduced runs of a piece, and those of its mask and weights.
  const int64_t run_bytes =
      2 * ArrayBytes<Indexer::Run>(kMaxRank / 2) + 2 * ArrayBytes<Indexer::Run>(kMaxRank);
  // Fold tasks are spread over three tables.
  footprint.upload = size.pieces * run_bytes +
                     ArrayBytes<FoldTask>(size.pieces * FoldsPerPiece(step)) +
                     2 * kDeviceAlignment + ArrayBytes<MergeTask>(statistics) +
                     std::ssize(step.sinks) * ArrayBytes<Output>(1);
  for (const Statistic& statistic : step.statistics) {
    const int64_t state_bytes = StateBytes(statistic.family);
    footprint.states += Padded(size.states * state_bytes) + Padded(size.cells * state_bytes);
  }
  if (held) {
    footprint.upload += size.pieces * PackingBytes(stage, step);
    footprint.states += size.packed_bytes;
    return footprint;
  }
  footprint.upload += size.input_bytes;
  for (const StepSink& sink : step.sinks) {
    footprint.download += Padded(size.cells * SizeOf(stage.outputs[sink.output].dtype));
  }
  return footprint;
}

bool Batch::HasRoomFor(const ReduceStep& step, const Round& round) const {
  return (promised_ + FootprintOf(stage_, step, round.size, addresses_ != nullptr))
      .FitsIn(slot_.capacity);
}

void Batch::Add(const ReduceStep& step, const Round& round, StateArrays& carry) {
  promised_ = promised_ + FootprintOf(stage_, step, round.size, addresses_ != nullptr);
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

std::byte* Batch::ReserveScratch(int64_t bytes) {
  std::byte* scratch = slot_.states + scratch_bytes_;
  MarkArray(scratch, bytes);
  scratch_bytes_ += Padded(bytes);
  return scratch;
}

std::byte* Batch::ReserveStates(const Statistic& statistic, int64_t count) {
  return ReserveScratch(count * StateBytes(statistic.family));
}

const std::byte* Batch::PlaceRegion(const Region& region) {
  const auto place = [&] {
    return addresses_ != nullptr ? PackHeldRegion(region) : UploadRegion(region);
  };
  if (region.elements < stage_.inputs[region.input].elements) return place();
  const auto [entry, is_new] = whole_inputs_.try_emplace(region.input);
  if (is_new) entry->second = place();
  return entry->second;
}

const std::byte* Batch::UploadRegion(const Region& region) {
  const InputBuffer& input = stage_.inputs[region.input];
  const std::byte* address = upload_.Begin();
  const int64_t element_bytes = SizeOf(input.dtype);
  for (int64_t i = 0; i < region.elements / region.segment_elements; ++i) {
    upload_.Append(input.data + (region.offset + OffsetOf(region.segments, i)) * element_bytes,
                   region.segment_elements * element_bytes);
  }
  return address;
}

const std::byte* Batch::PackHeldRegion(const Region& region) {
  const InputBuffer& input = stage_.inputs[region.input];
  const int64_t element_bytes = SizeOf(input.dtype);
  if (IsReadInPlace(stage_, region)) {
    return addresses_->inputs[region.input] + region.offset * element_bytes;
  }
  Runs places = region.segments;
  places.push_back({region.segment_elements, 1});
  const MapTask task = {.dtype = input.dtype,
                        .count = region.elements,
                        .first = region.offset,
                        .places = PutRuns(upload_, places),
                        .output = ReserveScratch(region.elements * element_bytes)};
  if (input.formula >= 0) {
    AddMapTask(task, stage_.formulas[input.formula], *addresses_, upload_, maps_);
  } else {
    AddMapTask(task, CopyOf(region.input, input), *addresses_, upload_, maps_);
  }
  return task.output;
}

Factor Batch::PlaceFactor(const Piece::Factor& factor) {
  if (factor.region.input < 0) return {};
  return {PlaceRegion(factor.region), stage_.inputs[factor.region.input].dtype,
          PutRuns(upload_, factor.runs), factor.scale};
}

// Where the kernels write the round's cells of an output.
std::byte* Batch::PlaceOutput(int32_t index, const Round& round) {
  const OutputBuffer& output = stage_.outputs[index];
  const int64_t cell_bytes = SizeOf(output.dtype);
  const int64_t offset = round.first_cell * cell_bytes;
  if (addresses_ != nullptr) return addresses_->outputs[index] + offset;
  return download_.Reserve(output_block_ + output.offset + offset, round.size.cells * cell_bytes);
}

// Advances `next_states` past the piece's parts.
void Batch::AddFolds(const ReduceStep& step, const Piece& piece, StateArrays& next_states) {
  FoldTask task;
  task.elements = {PlaceRegion(piece.region), stage_.inputs[piece.region.input].dtype,
                   PlaceFactor(piece.mask), PlaceFactor(piece.weights)};
  task.element_bytes = SizeOf(task.elements.dtype);
  task.cells = piece.layout.cells;
  task.samples = piece.layout.samples;
  task.first_sample = piece.first_sample;
  task.kept = PutRuns(upload_, piece.layout.kept);
  task.reduced = PutRuns(upload_, piece.layout.reduced);
  task.tiling = piece.tiling;
  const bool filtered = task.elements.filtered();
  TaskList<FoldTask>& tasks = filtered ? filtered_ : task.tiling.by_rows ? rows_ : columns_;
  for (size_t first = 0; first < step.statistics.size(); first += task.target_count) {
    task.target_count = FusedFrom(step, first);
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
  for (const StepSink& sink : step.sinks) {
    if (sink.statistic != statistic) continue;
    outputs.push_back(
        {sink.finish, stage_.outputs[sink.output].dtype, PlaceOutput(sink.output, round)});
  }
  task.outputs = upload_.Put(outputs);
  task.output_count = std::ssize(outputs);
}

absl::Status Batch::Start(const Slot* previous) {
  Context& context = slot_.context;
  const TaskTable<MapTask> maps = maps_.Put(upload_);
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
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchMap, maps, "launch the map kernel"));
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchRows, rows, "launch the row kernel"));
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchColumns, columns, "launch the column kernel"));
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchFiltered, filtered, "launch the filtered kernel"));
  TDREDUCE_RETURN_IF_ERROR(launch(LaunchMerge, merges, "launch the merge kernel"));
  TDREDUCE_RETURN_IF_ERROR(slot_.Record(slot_.kernels_end));
  return download_.Enqueue();
}

absl::StatusOr<double> Batch::Finish() {
  TDREDUCE_RETURN_IF_ERROR(slot_.Wait());
  download_.Deliver();
  return slot_.KernelSeconds();
}

}  // namespace tdreduce::gpu
