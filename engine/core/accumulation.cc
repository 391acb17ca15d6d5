#include "engine/core/accumulation.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "engine/core/batch_runner.h"
#include "engine/core/execution.h"
#include "engine/core/resident.h"
#include "engine/partial/answers.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// Results are finalized in parts of this fraction of a tile, so that their states stay in cache.
constexpr int64_t kResultPartsPerTile = 32;
// The memory for a cell of such a part: two states, one more as a backend writes it, and a copy of
// that.
constexpr int64_t kBytesPerResultCell = 256;
// The memory for an element of a tile in the worst case, where each is a cell: its state as a
// backend writes it, and a copy of that.
constexpr int64_t kMostBytesPerTileElement = 96;
constexpr int64_t kCellsPerYield = 1 << 16;

// Gives back what was reserved for the piece when it is destroyed, since a piece may take thousands
// of programs.
class ScopedHost final : public Host {
 public:
  explicit ScopedHost(Host& host) : host_(host) {}
  ScopedHost(const ScopedHost&) = delete;
  ScopedHost& operator=(const ScopedHost&) = delete;
  ~ScopedHost() override { ReleaseAll(); }

  void ReleaseAll() { host_.Release(std::exchange(bytes_, 0)); }

  absl::Status Reserve(int64_t bytes, Lifetime lifetime) override {
    TDREDUCE_RETURN_IF_ERROR(host_.Reserve(bytes, Lifetime::kCall));
    if (lifetime == Lifetime::kPiece) bytes_ += bytes;
    return absl::OkStatus();
  }
  void Release(int64_t bytes) override { host_.Release(bytes); }
  absl::StatusOr<std::byte*> Allocate(int64_t bytes, Lifetime lifetime) override {
    return host_.Allocate(bytes, lifetime);
  }
  absl::Status Admit(const Estimate& estimate) override { return host_.Admit(estimate); }
  absl::Status BeforeRun(double work) override { return host_.BeforeRun(work); }

 private:
  Host& host_;
  int64_t bytes_ = 0;
};

struct LentBlock {
  explicit LentBlock(Host& host) : charge(host) {}

  ScopedHost charge;
  HostPool::Buffer buffer;
};

}  // namespace

int64_t BytesOf(const Partial& partial) {
  int64_t bytes = 0;
  for (const PartialState& state : partial.states) {
    // Without elements, shapes could add up to anything.
    for (const NamedTensor& named : state.tensors) {
      bytes = std::min(bytes + named.tensor.bytes(), int64_t{1} << 62);
    }
  }
  return bytes;
}

absl::Status Accumulation::Yield(int64_t cells) {
  TDREDUCE_RETURN_IF_ERROR(context_.cancellation.Check());
  if (!with_elements_) return absl::OkStatus();
  unyielded_cells_ += cells;
  if (unyielded_cells_ < kCellsPerYield) return absl::OkStatus();
  return context_.host.BeforeRun(static_cast<double>(std::exchange(unyielded_cells_, 0)));
}

absl::Status Accumulation::Admit(int64_t bytes, const PieceLoad& load) {
  if (context_.validate_only) return context_.host.Admit({});
  const int64_t most_for_tiles = std::min(kMostBytesPerTileElement * context_.tiling.tile_elements,
                                          context_.max_memory_bytes / 8);
  const double for_tiles = std::min(2 * load.bytes, static_cast<double>(most_for_tiles));
  return context_.host.Admit(
      {.memory_bytes = PoolCost(bytes + static_cast<int64_t>(for_tiles) + inputs_->survey_bytes()),
       .work = load.work,
       .later_bytes = PoolCost(load.later_bytes)});
}

absl::Status Accumulation::Reserve(int64_t bytes, Lifetime lifetime) {
  return context_.host.Reserve(bytes, lifetime);
}

absl::StatusOr<std::byte*> Accumulation::Allocate(int64_t bytes, Lifetime lifetime) {
  return context_.host.Allocate(bytes, lifetime);
}

absl::StatusOr<SharedBlock> Accumulation::Lend(int64_t bytes) {
  const auto block = std::make_shared<LentBlock>(context_.host);
  TDREDUCE_RETURN_IF_ERROR(block->charge.Reserve(PoolCost(bytes), Lifetime::kPiece));
  TDREDUCE_ASSIGN_OR_RETURN(block->buffer, context_.engine.pool().Allocate(bytes));
  return SharedBlock(block, block->buffer.data());
}

absl::Status Accumulation::Copy(std::span<const TensorCopy> copies) {
  std::vector<Inputs::Part> parts;
  for (const auto& [from, to] : copies) {
    if (from.lazy != nullptr) parts.push_back(WholeOf(from.lazy));
  }
  TDREDUCE_RETURN_IF_ERROR(inputs_->Announce(parts));
  for (const auto& [from, to] : copies) {
    if (from.lazy != nullptr) {
      TDREDUCE_RETURN_IF_ERROR(inputs_->Read(WholeOf(from.lazy), to));
    } else {
      std::memcpy(to, from.data, from.bytes());
    }
    TDREDUCE_RETURN_IF_ERROR(Yield(from.elements()));
  }
  return absl::OkStatus();
}

absl::Status Accumulation::Run(const Program& program, PartWriter write) {
  if (context_.validate_only) {
    TDREDUCE_RETURN_IF_ERROR(Place(program, context_));
    TDREDUCE_ASSIGN_OR_RETURN(const PreparedProgram prepared, PrepareProgram(program, context_));
    AddToReport(prepared.report(), context_.report);
    return absl::OkStatus();
  }
  if (context_.gpu == nullptr) return Execute(program, context_.device, write);

  // States cannot be merged twice, so those from resident tensors wait until the GPU has given all.
  ScopedHost host(context_.host);
  std::vector<std::pair<OutputPart, std::vector<std::byte>>> parts;
  const absl::Status status = Execute(program, context_.device, [&](const OutputPart& part) {
    const int64_t bytes = part.count() * SizeOf(program.outputs[part.output].dtype);
    TDREDUCE_RETURN_IF_ERROR(host.Reserve(bytes, Lifetime::kPiece));
    parts.emplace_back(part, std::vector(part.elements, part.elements + bytes));
    return absl::OkStatus();
  });
  if (FallsBack(status, context_)) {
    parts.clear();
    host.ReleaseAll();
    context_.gpu = nullptr;
    inputs_->LeaveGpu();
    return Execute(program, Device::kCpu, write);
  }
  TDREDUCE_RETURN_IF_ERROR(status);
  for (auto& [part, elements] : parts) {
    part.elements = elements.data();
    TDREDUCE_RETURN_IF_ERROR(write(part));
  }
  return absl::OkStatus();
}

absl::Status Accumulation::Execute(const Program& program, Device device, PartWriter write) {
  ScopedHost host(context_.host);
  Context scoped{.engine = context_.engine,
                 .host = host,
                 .cancellation = context_.cancellation,
                 .max_memory_bytes = context_.max_memory_bytes,
                 .device = device,
                 .tiling = context_.tiling,
                 .input_bytes = context_.input_bytes,
                 .gpu = context_.gpu};
  const tdreduce::Reserve reserve = [&](int64_t bytes) {
    return host.Reserve(bytes, Lifetime::kPiece);
  };
  TDREDUCE_ASSIGN_OR_RETURN(
      Execution execution,
      Execution::Prepare(program, Execution::Outputs::kWriter, scoped, reserve));
  if (!with_elements_) return absl::OkStatus();
  TDREDUCE_RETURN_IF_ERROR(
      execution.Run(*inputs_, [&](int32_t output, const Window& window, const std::byte* elements) {
        return write({output, window.offset(), window.runs(), elements});
      }));
  AddToReport(scoped.report, context_.report);
  return absl::OkStatus();
}

absl::StatusOr<Outcome> Accumulation::AnswerWithPartial(Accumulator& accumulator) {
  Outcome outcome;
  TDREDUCE_ASSIGN_OR_RETURN(outcome.partial, ExportPartial(accumulator));
  outcome.output_bytes = BytesOf(*outcome.partial);
  return outcome;
}

absl::StatusOr<Outcome> Accumulation::AnswerWithResults(Accumulator& accumulator, Sink* sink) {
  TDREDUCE_ASSIGN_OR_RETURN(Plan plan, PlanResults(accumulator));
  const Program& program = plan.program;
  Outcome outcome;
  std::vector<const Tensor*> leaves;
  int64_t most_cells = 0;
  for (const Result& result : plan.results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) {
      leaves.push_back(&leaf);
      outcome.output_bytes += leaf.bytes();
      most_cells = std::max(most_cells, leaf.elements());
    });
  }
  const int64_t part_cells =
      std::max<int64_t>(context_.tiling.tile_elements / kResultPartsPerTile, 1);
  const int64_t bytes = kBytesPerResultCell * std::min(most_cells, part_cells) +
                        (sink == nullptr ? program.output_block_bytes : 0);
  TDREDUCE_RETURN_IF_ERROR(
      context_.host.Admit({plan.results, with_elements_ ? PoolCost(bytes) : 0}));
  if (sink != nullptr) TDREDUCE_RETURN_IF_ERROR(sink->Begin(plan.results));

  if (with_elements_) {
    std::byte* block = nullptr;
    if (sink == nullptr) {
      TDREDUCE_ASSIGN_OR_RETURN(block, Allocate(program.output_block_bytes, Lifetime::kCall));
    }
    const auto write = [&](const OutputPart& part) {
      const Window window(part.offset, part.runs);
      const Tensor& leaf = *leaves[part.output];
      if (sink != nullptr) return WriteWindow(*sink, part.output, leaf, window, part.elements);
      window.Scatter(part.elements, SizeOf(leaf.dtype),
                     block + program.outputs[part.output].offset);
      return absl::OkStatus();
    };
    TDREDUCE_RETURN_IF_ERROR(WriteResults(accumulator, plan, part_cells, write));
    if (sink == nullptr) plan.BindResults(block);
  }
  outcome.results = std::move(plan.results);
  return outcome;
}

}  // namespace tdreduce::core
