#include "engine/core/tiling/states.h"

#include <array>
#include <bit>
#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>

#include "engine/stats/families.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

constexpr int64_t kWord = sizeof(uint64_t);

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

// Cheaper than Window::At for each element in turn, which divides.
template <class Visitor>
void ForEachOffset(const Window& window, Visitor visit) {
  const Run last = window.runs().empty() ? Run() : window.runs().back();
  for (int64_t first = 0, count = window.elements(); first < count; first += last.size) {
    const int64_t offset = window.At(first);
    for (int64_t i = 0; i < last.size; ++i) visit(first + i, offset + i * last.stride);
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

void TileStates::Merge(const Batch::Outputs& outputs, int32_t first_output, const Window& from,
                       const Window& positions) {
  VisitFamily(statistic_.family, [&]<class F>(F) {
    using State = typename F::State;
    std::array<const std::byte*, kStateWords<F>> columns;
    for (int word = 0; word < kStateWords<F>; ++word) columns[word] = outputs[first_output + word];
    auto* const ours = reinterpret_cast<State*>(states_.data());
    const Statistic statistic = statistic_;
    ForEachOffset(from, [&](int64_t cell, int64_t offset) {
      std::array<uint64_t, kStateWords<F>> words;
      for (int word = 0; word < kStateWords<F>; ++word) {
        std::memcpy(&words[word], columns[word] + offset * kWord, kWord);
      }
      auto theirs = std::bit_cast<State>(words);
      // Then a tile that is skipped, as having nothing for these cells, changes no bit.
      if (F::IsEmpty(theirs)) return;
      if constexpr (requires { theirs.position; }) {
        theirs.position = positions.At(statistic.positioned ? theirs.position : 0);
      }
      ours[cell] = F::Merge(ours[cell], theirs, statistic);
    });
  });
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
