#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>

#include "engine/stats/extremum.h"
#include "engine/stats/field.h"
#include "engine/stats/higher_moments.h"
#include "engine/stats/moments.h"
#include "engine/stats/pivoted_sum.h"
#include "engine/stats/product.h"
#include "engine/stats/statistic.h"
#include "engine/stats/sum.h"
#include "engine/tensor/element.h"

// The one list of state families, and what each must and may offer.
namespace tdreduce {

enum class Family : uint8_t {
  kSum,  // The first is the default.
  kIntegerSum,
  kIntegerMean,  // Only in segment steps.
  kProduct,
  kIntegerProduct,
  kExtremum,
  kIntegerExtremum,
  kMoments,
  kLogSumExp,
  kPowerSum,
  kHigherMoments,
  kEnd,  // Not a family.
};

// Returns `visit(F{})` for the struct F that implements the family.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visitor>
TDREDUCE_KERNEL_INLINE constexpr decltype(auto) VisitFamily(Family family, Visitor&& visit) {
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
    case Family::kPowerSum: return visit(PowerSum{});
    case Family::kHigherMoments: return visit(HigherMoments{});
    case Family::kEnd: break;
  }  // NOLINTEND(bugprone-branch-clone)
  // clang-format on
  Unreachable();
}

// Every family has these. They are all that the planner, partials and both backends need: a backend
// may add a faster inner loop, which must end in the same kind of state.
template <class F>
concept StateFamily = requires(typename F::State state, typename F::Input x, Statistic statistic,
                               Finish finish, StateOrigin origin) {
  // Made of 8-byte words. Default-constructed, it has seen nothing.
  requires std::is_trivially_copyable_v<typename F::State> && alignof(typename F::State) == 8;
  // Input and Result are double, or int64_t where 64-bit integers must stay exact.
  requires sizeof(x) == 8 && sizeof(typename F::Result) == 8;
  // The state of one element, given its weight and its position.
  { F::Of(x, 1.0, int64_t{0}, statistic) } -> std::same_as<typename F::State>;
  { F::Merge(state, state, statistic) } -> std::same_as<typename F::State>;
  { F::IsEmpty(state) } -> std::same_as<bool>;
  { F::Finalize(state, statistic, finish) } -> std::same_as<typename F::Result>;
  // Whether it adds up rounded numbers, and so needs more care for a float64 result.
  { F::Rounds(statistic) } -> std::same_as<bool>;
  // Whether scan steps are compiled for it.
  { F::kScans } -> std::convertible_to<bool>;
  // Its kind and its tensors in a partial, and whether some input can give such a state.
  { F::kKind } -> std::convertible_to<std::optional<StateKind>>;
  { F::Fields(statistic).data() } -> std::convertible_to<const StateField*>;
  { F::IsPlausible(state, origin) } -> std::same_as<bool>;
};

// A family that takes weights. Pieces may scale their weights by different powers of 2, and must
// share one scale to merge. Lightened gives the state as if its weights had been divided by a
// further 2^shift. LosesDigits says whether underflow has spoiled that state, whose weights are now
// divided by 2^exponent in all.
template <class F>
concept TakesWeightedSamples = requires(typename F::State state, int shift, int exponent) {
  { state.count } -> std::convertible_to<double>;
  { F::Lightened(state, shift) } -> std::same_as<typename F::State>;
  { F::LosesDigits(state, exponent) } -> std::same_as<bool>;
};

// A family of doubles that keeps every bit of a 64-bit integer, which is exactly x + Residual(x).
template <class F>
concept ReadsResiduals = requires(double x, double residual, double weight) {
  { F::OfInteger(x, residual, weight) } -> std::same_as<typename F::State>;
};

// A family whose state holds the position of an element, or -1.
template <class F>
concept HoldsPosition = requires(typename F::State state) {
  { state.position } -> std::convertible_to<int64_t>;
};

inline constexpr auto kAllFamilies = [] {
  std::array<Family, static_cast<size_t>(Family::kEnd)> families{};
  for (size_t i = 0; i < families.size(); ++i) families[i] = static_cast<Family>(i);
  return families;
}();

template <StateFamily F>
inline constexpr int kStateWords = sizeof(typename F::State) / sizeof(typename F::Result);

// The size of one state: a multiple of 8, which is also its alignment.
TDREDUCE_HOST_DEVICE constexpr int64_t StateBytes(Family family) {
  return VisitFamily(family, []<StateFamily F>(F) { return int64_t{sizeof(typename F::State)}; });
}

// For memory that must hold a state of any family.
inline constexpr int64_t kMaxStateBytes = [] {
  int64_t most = 0;
  for (const Family family : kAllFamilies) {
    if (StateBytes(family) > most) most = StateBytes(family);
  }
  return most;
}();

// Whether the family's Input is int64_t.
constexpr bool ReadsIntegers(Family family) {
  return VisitFamily(family, []<class F>(F) { return std::is_integral_v<typename F::Input>; });
}

// One 8-byte word of the state. It is picked with bit masks to keep the state in a GPU's registers:
// nvcc would turn a chain of selects into an indexed load from local memory.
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

}  // namespace tdreduce
