#include "engine/partial/wide_states.h"

#include <algorithm>
#include <cstring>

#include "engine/partial/state_format.h"
#include "engine/plan/wide.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

Tensor TensorOfField(const WideField& field, const Shape& cells) {
  Tensor tensor{field.dtype, cells};
  tensor.shape.insert(tensor.shape.end(), field.shape.begin(), field.shape.end());
  return tensor;
}

// Calls `copy(word, element)` with the byte offsets in one cell's state and in the field's tensor.
template <class Copy>
void ForEachWord(const WideField& field, int64_t cell, Copy copy) {
  const int64_t count = TensorOfField(field, {}).elements();
  for (int64_t i = 0; i < count; ++i) {
    copy((field.first + i * field.stride) * kWordBytes, (cell * count + i) * kWordBytes);
  }
}

}  // namespace

void MergeWideStates(const std::byte* theirs, const PositionMap& positions, int64_t first,
                     int64_t count, Accumulator::State& state) {
  const int64_t bytes = state.cell_bytes();
  for (int64_t i = 0; i < count; ++i) {
    state.wide->Merge(state.memory.get() + (first + i) * bytes, theirs + i * bytes, *state.wide,
                      positions);
  }
}

absl::StatusOr<std::vector<NamedTensor>> ExportWideStates(const Accumulator::State& state,
                                                          AccumulatorHost& host) {
  std::vector<NamedTensor> tensors;
  for (const WideField& field : state.wide->Fields()) {
    Tensor& tensor =
        tensors.emplace_back(NamedTensor{field.name, TensorOfField(field, state.shape)}).tensor;
    if (!host.with_elements()) continue;
    TDREDUCE_ASSIGN_OR_RETURN(std::byte* const elements,
                              host.Allocate(tensor.bytes(), Lifetime::kCall));
    for (int64_t cell = 0; cell < state.cells(); ++cell) {
      const std::byte* const words = state.memory.get() + cell * state.cell_bytes();
      ForEachWord(field, cell, [&](int64_t word, int64_t element) {
        std::memcpy(elements + element, words + word, kWordBytes);
      });
    }
    tensor.data = elements;
  }
  return tensors;
}

absl::Status ImportWideStates(const std::vector<NamedTensor>& tensors, const StateOrigin& origin,
                              const PositionMap& positions, bool merges, Accumulator::State& state,
                              AccumulatorHost& host) {
  const std::vector<WideField> fields = state.wide->Fields();
  std::vector<const std::byte*> columns;
  for (const WideField& field : fields) {
    TDREDUCE_ASSIGN_OR_RETURN(
        columns.emplace_back(),
        FindStateTensor(tensors, field.name, field.dtype, TensorOfField(field, state.shape).shape));
  }
  if (tensors.size() != fields.size()) {
    return Invalid("there are ", tensors.size(), " tensors; expected ", fields.size());
  }
  if (!host.with_elements() || state.cells() == 0) return absl::OkStatus();

  TDREDUCE_ASSIGN_OR_RETURN(const SharedBlock words, host.Lend(state.cell_bytes()));
  std::memset(words.get(), 0, state.cell_bytes());
  for (int64_t cell = 0; cell < state.cells(); ++cell) {
    for (size_t i = 0; i < fields.size(); ++i) {
      ForEachWord(fields[i], cell, [&](int64_t word, int64_t element) {
        std::memcpy(words.get() + word, columns[i] + element, kWordBytes);
      });
    }
    if (!state.wide->IsPlausible(words.get(), origin)) {
      return Invalid("the state is damaged: no input gives its values at ",
                     FormatPosition(state.shape, cell));
    }
    if (merges) MergeWideStates(words.get(), positions, cell, 1, state);
  }
  return host.Yield(state.bytes() / kWordBytes);
}

absl::Status WriteWideResults(const WideStatistic& statistic, const WideSink& sink, DType dtype,
                              std::span<const PooledState> pooled, int64_t part_words,
                              const absl::Status& if_incomplete, AccumulatorHost& host,
                              PartWriter write) {
  const Layout& layout = sink.layout;
  const int64_t bytes = statistic.traits().bytes();
  const int64_t result_bytes = layout.samples * kWordBytes;
  // A part lies within the innermost run of cells, and so is a box.
  const Run cells = layout.kept.empty() ? Run() : layout.kept.back();
  const int64_t most =
      std::clamp<int64_t>(part_words * kWordBytes / (bytes + result_bytes), 1, cells.size);
  TDREDUCE_ASSIGN_OR_RETURN(const SharedBlock block,
                            host.Lend(most * (bytes + result_bytes) + result_bytes));
  std::byte* const states = block.get();
  std::byte* const room = states + most * bytes;
  std::byte* const results = room + result_bytes;

  for (int64_t first = 0, count = 0; first < layout.cells; first += count) {
    count = std::min(most, cells.size - first % cells.size);
    std::memset(states, 0, count * bytes);
    for (int64_t i = 0; i < count; ++i) {
      for (const auto [state, first_sample] : pooled) {
        statistic.Merge(states + i * bytes, state->memory.get() + (first + i) * bytes, *state->wide,
                        PositionMap{first_sample});
      }
      if (!if_incomplete.ok() && !statistic.IsComplete(states + i * bytes)) return if_incomplete;
    }
    const Run own = layout.reduced.empty() ? Run() : layout.reduced.back();
    const Run part{count, cells.stride};
    const bool by_cell = own.stride == 1;
    const Runs runs = by_cell ? Runs{part, own} : Runs{own, part};
    const Shape packed = {runs[0].size, runs[1].size};
    WriteWideSink(sink, statistic, states, MakeLayout(packed, by_cell ? 0b10 : 0b01), dtype, room,
                  results);
    TDREDUCE_RETURN_IF_ERROR(write({sink.output, OffsetOf(layout.kept, first), runs, results}));
    TDREDUCE_RETURN_IF_ERROR(host.Yield(count * statistic.traits().words * std::ssize(pooled)));
  }
  return absl::OkStatus();
}

}  // namespace tdreduce
