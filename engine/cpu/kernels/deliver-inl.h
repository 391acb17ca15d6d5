// The end of every reduction kernel: its lanes become states or results.
#if defined(TDREDUCE_CPU_DELIVER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_DELIVER_INL_H_
#undef TDREDUCE_CPU_DELIVER_INL_H_
#else
#define TDREDUCE_CPU_DELIVER_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>
#include <type_traits>

#include "engine/cpu/kernels/kernel.h"
#include "engine/cpu/simd/convert.h"
#include "engine/cpu/simd/lanes-inl.h"
#include "engine/stats/families.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

// With a known kind and whole blocks of lanes, the compiler vectorises the family's Finalize.
template <class F, Finish::Kind kKind, class StateOf>
HWY_INLINE bool FinalizeIfKind(Statistic statistic, const Finish& finish, int64_t cells,
                               StateOf state_of, typename F::Result* HWY_RESTRICT values) {
  if (finish.kind != kKind || finish.fills || finish.weight_exponent != 0) return false;
  int64_t first = 0;
  for (; first + kMaxLanes <= cells; first += kMaxLanes) {
    for (int64_t i = 0; i < kMaxLanes; ++i) {
      values[first + i] = F::Finalize(state_of(first + i, Origin()), statistic, {kKind});
    }
  }
  for (; first < cells; ++first) {
    values[first] = F::Finalize(state_of(first, Origin()), statistic, {kKind});
  }
  return true;
}

// Writes the outputs and returns true if they are just the words of the state, in order, as those
// of one of the core's tiles are.
template <class F, class StateOf>
HWY_INLINE bool WriteIfWords(const Destination& destination, StateOf state_of) {
  constexpr int kWords = kStateWords<F>;
  constexpr int64_t kAhead = 64;
  if (std::ssize(destination.direct_outputs) != kWords) return false;
  typename F::Result* columns[kWords];
  for (int word = 0; word < kWords; ++word) {
    const DirectOutput& direct = destination.direct_outputs[word];
    if (direct.finish->kind != Finish::kWord || direct.finish->word != word) return false;
    columns[word] = reinterpret_cast<typename F::Result*>(direct.output) + destination.first_cell;
  }
  for (int64_t cell = 0, cells = destination.cells; cell < cells; ++cell) {
    // The input has pushed these lines out of cache, and stores wait for them one by one.
    if (cell % 8 == 0 && cell + kAhead < cells) {
      TDREDUCE_UNROLL for (int word = 0; word < kWords; ++word) {
        __builtin_prefetch(columns[word] + cell + kAhead, /*rw=*/1);
      }
    }
    const auto words =
        std::bit_cast<std::array<typename F::Result, kWords>>(state_of(cell, Origin()));
    TDREDUCE_UNROLL for (int word = 0; word < kWords; ++word) columns[word][cell] = words[word];
  }
  return true;
}

// `state_of(lane, origin)` gives a lane's state in family F. With kHot, the common results get
// vectorised loops of their own, at the cost of compile time.
template <class F, bool kHot, class StateOf>
HWY_INLINE void Deliver(const Statistic& statistic, const Destination& destination,
                        StateOf state_of) {
  const int64_t cells = destination.cells;
  if (destination.direct_outputs.empty()) {
    auto* states = static_cast<typename F::State*>(destination.states) + destination.first_cell;
    for (int64_t k = 0; k < destination.fold; ++k) {
      const Origin origin{destination.first_sample + k, destination.fold};
      for (int64_t cell = 0; cell < cells; ++cell) {
        const typename F::State state = state_of(destination.LaneOf(cell, k), origin);
        if (!F::IsEmpty(state)) states[cell] = F::Merge(states[cell], state, statistic);
      }
    }
    return;
  }
  if (WriteIfWords<F>(destination, state_of)) return;

  constexpr bool kIntegers = std::is_integral_v<typename F::Result>;
  constexpr bool kCheap = sizeof(typename F::State) <= 16 || std::is_same_v<F, Sum>;
  typename F::Result values[kMaxColumns];
  for (const DirectOutput& direct : destination.direct_outputs) {
    const Finish& finish = *direct.finish;
    bool done = false;
    if constexpr (kHot && std::is_same_v<F, Extremum>) {
      if (statistic.term == Term::kValue) {
        done = statistic.smallest
                   ? FinalizeIfKind<F, Finish::kValue>({.smallest = true}, finish, cells, state_of,
                                                       values)
                   : FinalizeIfKind<F, Finish::kValue>({}, finish, cells, state_of, values);
      }
    } else if constexpr (kHot && kCheap) {
      done = FinalizeIfKind<F, Finish::kValue>(statistic, finish, cells, state_of, values);
    }
    if constexpr (kHot && std::is_same_v<F, Sum>) {
      done = done || FinalizeIfKind<F, Finish::kMean>(statistic, finish, cells, state_of, values);
    }
    for (int64_t cell = 0; cell < cells && !done; ++cell) {
      values[cell] = FinalizeOrFill<F>(state_of(cell, Origin()), statistic, finish);
    }
    NarrowerFor(kIntegers ? TileType::kInt64 : TileType::kDouble, direct.dtype)(
        values, cells, direct.output + destination.first_cell * SizeOf(direct.dtype));
  }
}

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
