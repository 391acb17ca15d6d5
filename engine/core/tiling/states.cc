#include "engine/core/tiling/states.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>

#include "engine/stats/families.h"
#include "engine/support/arithmetic.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

constexpr int64_t kWord = sizeof(uint64_t);
constexpr int64_t kCellsPerMergeTask = 256;
// Merging one state takes as long as summing this many elements.
constexpr int64_t kMergeCost = 32;

int32_t WantWith(graph::Step step, const Finish& finish, DType dtype, int64_t cells, Batch& batch) {
  DType written = dtype;
  if (auto* reduce = std::get_if<ReduceStep>(&step)) {
    reduce->sinks = {{.finish = finish}};
  } else {
    auto& segments = std::get<SegmentStep>(step);
    segments.sinks = {{.finish = finish}};
    if (segments.self >= 0) written = batch.flow()[segments.self].dtype;
  }
  return batch.Want(batch.flow().AddStep(std::move(step), written, cells), dtype);
}

// Merges the part's states into those of `ours` from `begin` to `end`, at most a task's.
template <class F>
[[gnu::flatten]] void MergeCells(const Batch::Outputs& outputs, const TileStates::Part& part,
                                 const Statistic statistic, int64_t begin, int64_t end,
                                 typename F::State* ours) {
  using State = typename F::State;
  // A backend writes each word of the states as an output of its own. All states are put together
  // first, since reading a state just after writing its words would stall.
  alignas(State) std::byte gathered[kCellsPerMergeTask * sizeof(State)];
  const Run last = part.from.runs().empty() ? Run() : part.from.runs().back();
  for (int64_t cell = begin, count = 0; cell < end; cell += count) {
    count = std::min(end - cell, last.size - cell % last.size);
    const int64_t offset = part.from.At(cell);
    for (int word = 0; word < kStateWords<F>; ++word) {
      const std::byte* const from = outputs[part.first_output + word] + offset * kWord;
      std::byte* const to = gathered + (cell - begin) * sizeof(State) + word * kWord;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(to + i * sizeof(State), from + i * last.stride * kWord, kWord);
      }
    }
  }
  const int64_t first_position = part.positions.offset();
  auto* theirs = reinterpret_cast<State*>(gathered);
  for (int64_t cell = begin; cell < end; ++cell, ++theirs) {
    // Empty states are left out, so that skipping a tile with nothing for these cells changes no
    // bit.
    if (F::IsEmpty(*theirs)) continue;
    if constexpr (HoldsPosition<F>) {
      theirs->position =
          statistic.positioned ? part.positions.At(theirs->position) : first_position;
    }
    ours[cell] = F::Merge(ours[cell], *theirs, statistic);
  }
}

}  // namespace

void DeliverResults(const graph::Step& step, const Destinations& destinations, const Window& cells,
                    Batch& batch) {
  for (const Destination& destination : destinations) {
    const int32_t output =
        WantWith(step, destination.finish, destination.dtype, cells.elements(), batch);
    DeliverOutput(output, destination, cells, batch);
  }
}

int64_t TileStates::BytesFor(int64_t cells) const {
  return cells * (StateBytes(statistic_.family) + kWord);
}

int32_t TileStates::WantStates(const graph::Step& step, int64_t cells, Batch& batch) const {
  const DType dtype = VisitFamily(statistic_.family, []<class F>(F) {
    return std::is_integral_v<typename F::Result> ? DType::kInt64 : DType::kFloat64;
  });
  const auto first = static_cast<int32_t>(batch.wanted().size());
  for (int64_t word = 0; word < StateBytes(statistic_.family) / kWord; ++word) {
    WantWith(step, {.kind = Finish::kWord, .word = static_cast<uint8_t>(word)}, dtype, cells,
             batch);
  }
  return first;
}

void TileStates::Reset(int64_t cells) {
  cells_ = cells;
  states_.resize(cells * StateBytes(statistic_.family));
  VisitFamily(statistic_.family, [&]<class F>(F) {
    std::uninitialized_value_construct_n(reinterpret_cast<typename F::State*>(states_.data()),
                                         cells);
  });
}

void TileStates::Merge(const Batch::Outputs& outputs, std::span<const Part> parts) {
  const auto merge = [&](int64_t first_task, int64_t last_task) {
    VisitFamily(statistic_.family, [&]<class F>(F) {
      auto* const ours = reinterpret_cast<typename F::State*>(states_.data());
      for (int64_t task = first_task; task < last_task; ++task) {
        const int64_t begin = task * kCellsPerMergeTask;
        const int64_t end = std::min(cells_, begin + kCellsPerMergeTask);
        for (const Part& part : parts) MergeCells<F>(outputs, part, statistic_, begin, end, ours);
      }
    });
  };
  outputs.threads().Run(CeilDiv(cells_, kCellsPerMergeTask),
                        cells_ * std::ssize(parts) * kMergeCost, merge);
}

absl::Status TileStates::Finish(const Destinations& destinations, const Window& cells,
                                const Self& self) {
  const std::vector<std::byte> bytes = std::exchange(states_, {});
  const auto results = std::make_unique_for_overwrite<uint64_t[]>(cells_);
  for (const auto& [dtype, finish, write, wide, buffer] : destinations) {
    VisitFamily(statistic_.family, [&, dtype = dtype, finish = finish]<class F>(F) {
      const auto* const states = reinterpret_cast<const typename F::State*>(bytes.data());
      for (int64_t cell = 0; cell < cells_; ++cell) {
        typename F::State state = states[cell];
        if (self.elements != nullptr) {
          const auto own = LoadElement<typename F::Input>(self.dtype, self.elements, cell);
          if (F::IsEmpty(state)) {
            StoreElement(dtype, results.get(), cell, own);
            continue;
          }
          if (self.included) state = F::Merge(F::Of(own, 1, 0, statistic_), state, statistic_);
        }
        StoreElement(dtype, results.get(), cell, FinalizeOrFill<F>(state, statistic_, finish));
      }
    });
    TDREDUCE_RETURN_IF_ERROR(write(cells, reinterpret_cast<const std::byte*>(results.get())));
  }
  return absl::OkStatus();
}

}  // namespace tdreduce::core
