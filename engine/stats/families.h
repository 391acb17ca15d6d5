#pragma once

#include <cstdint>
#include <cstring>

#include "engine/stats/extremum.h"
#include "engine/stats/moments.h"
#include "engine/stats/pivoted_sum.h"
#include "engine/stats/product.h"
#include "engine/stats/statistic.h"
#include "engine/stats/sum.h"
#include "engine/tensor/element.h"

namespace tdreduce {

// Returns `visit(F{})` for the struct F that implements the family.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visitor>
TDREDUCE_HOST_DEVICE decltype(auto) VisitFamily(Family family, Visitor&& visit) {
  // clang-format off
  switch (family) {  // NOLINTBEGIN(bugprone-branch-clone): the types differ.
    case Family::kSum: return visit(Sum{});
    case Family::kIntegerSum: return visit(IntegerSum{});
    case Family::kIntegerMean: return visit(IntegerMean{});
    case Family::kProduct: return visit(Product{});
    case Family::kIntegerProduct: return visit(IntegerProduct{});
    case Family::kExtremum: return visit(Extremum{});
    case Family::kIntegerExtremum: return visit(IntegerExtremum{});
    case Family::kMoments: return visit(Moments{});
    case Family::kLogSumExp: return visit(LogSumExp{});
    default: return visit(PowerSum{});
  }  // NOLINTEND(bugprone-branch-clone)
  // clang-format on
}

template <class F>
inline constexpr int kStateWords = sizeof(typename F::State) / sizeof(typename F::Result);

// Masks keep the state in a GPU's registers: nvcc turns a chain of selects into an indexed load.
template <class F>
TDREDUCE_HOST_DEVICE typename F::Result WordOf(const typename F::State& state, int word) {
  uint64_t words[kStateWords<F>];
  std::memcpy(words, &state, sizeof(words));
  uint64_t chosen = 0;
  for (int i = 0; i < kStateWords<F>; ++i) chosen |= words[i] & -static_cast<uint64_t>(i == word);
  return BitCastTo<typename F::Result>(chosen);
}

// What a sink writes for a state.
template <class F>
TDREDUCE_HOST_DEVICE typename F::Result FinalizeOrFill(const typename F::State& state,
                                                       const Statistic& statistic,
                                                       const Finish& finish) {
  if (finish.kind == Finish::kWord) return WordOf<F>(state, finish.word);
  if (finish.fills && F::IsEmpty(state)) return BitCastTo<typename F::Result>(finish.fill);
  return F::Finalize(state, statistic, finish);
}

// The size of one state: a multiple of 8, which is also its alignment.
TDREDUCE_HOST_DEVICE inline int64_t StateBytes(Family family) {
  return VisitFamily(family, []<class F>(F) { return int64_t{sizeof(typename F::State)}; });
}

}  // namespace tdreduce
