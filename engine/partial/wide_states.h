#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/partial/accumulator.h"
#include "engine/plan/program.h"

// What an accumulator does with those of its states that are wide.
namespace tdreduce {

// Merges `count` states of the same statistic into the cells from `first` on.
void MergeWideStates(const std::byte* theirs, const PositionMap& positions, int64_t first,
                     int64_t count, Accumulator::State& state);

// The tensors of the state in a partial. They have no elements if the host keeps none.
absl::StatusOr<std::vector<NamedTensor>> ExportWideStates(const Accumulator::State& state,
                                                          AccumulatorHost& host);

// Refuses tensors that no input of that origin can give, and with `merges` merges the others.
absl::Status ImportWideStates(const std::vector<NamedTensor>& tensors, const StateOrigin& origin,
                              const PositionMap& positions, bool merges, Accumulator::State& state,
                              AccumulatorHost& host);

// The state of one of the leaves that a result pools, and where that leaf's samples begin.
struct PooledState {
  const Accumulator::State* state = nullptr;
  int64_t first_sample = 0;
};

// Writes a sink of the plan in parts of about `part_words`. Unless `if_incomplete` is OK, that is
// returned for a cell with a result that needs a fill value.
absl::Status WriteWideResults(const WideStatistic& statistic, const WideSink& sink, DType dtype,
                              std::span<const PooledState> pooled, int64_t part_words,
                              const absl::Status& if_incomplete, AccumulatorHost& host,
                              PartWriter write);

}  // namespace tdreduce
