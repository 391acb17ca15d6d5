#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/stats/statistic.h"
#include "tdreduce/dtype.h"

// The families' State, Merge and Finalize, over arrays of `count` states.
namespace tdreduce::cpu {

void ClearStates(const Statistic& statistic, std::byte* states, int64_t count);

// states[i] = Merge(states[i], later[i]).
void MergeStates(const Statistic& statistic, std::byte* states, const std::byte* later,
                 int64_t count);

// Writes `count` elements of `dtype`; at most kMaxColumns.
void FinalizeStates(const Statistic& statistic, const Finish& finish, const std::byte* states,
                    int64_t count, DType dtype, std::byte* output);

}  // namespace tdreduce::cpu
