#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "engine/stats/compensated.h"
#include "engine/stats/field.h"
#include "engine/stats/statistic.h"
#include "engine/tensor/element.h"

namespace tdreduce {

// The largest key and where it was first seen. NaN beats every number. Keys are elements mapped so
// that minima and uint64 also become a signed maximum.
template <class Key>
struct ExtremumOf {
  using Input = Key;
  using Result = Key;
  static constexpr StateKind kKind =
      std::is_integral_v<Key> ? StateKind::kIntegerExtremum : StateKind::kExtremum;
  static constexpr bool kScans = true;

  struct State {
    Key key = 0;
    // -1 while nothing is seen. Unless the statistic is `positioned`, any nearby position will do.
    int64_t position = -1;
  };

  // Maps an element to its key, and a key back to the element.
  TDREDUCE_HOST_DEVICE static Key Orient(Key x, const Statistic& statistic) {
    if constexpr (std::is_integral_v<Key>) {
      return x ^ (statistic.is_unsigned ? INT64_MIN : 0) ^ (statistic.smallest ? -1 : 0);
    } else {
      return statistic.smallest ? -x : x;
    }
  }

  static constexpr bool Rounds(const Statistic&) { return false; }

  TDREDUCE_HOST_DEVICE static State Of(Key x, double /*weight*/, int64_t position,
                                       const Statistic& statistic) {
    if constexpr (!std::is_integral_v<Key>) {
      if (statistic.term == Term::kMagnitude) x = std::fabs(x);
    }
    return {Orient(x, statistic), position};
  }

  TDREDUCE_HOST_DEVICE static bool Beats(Key a, Key b) { return a > b || (a != a && b == b); }

  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b,
                                          const Statistic& statistic) {
    if (a.position < 0) return b;
    if (b.position < 0) return a;
    if (statistic.term == Term::kPosition) {
      return (a.position < b.position) == statistic.smallest ? a : b;
    }
    if (Beats(a.key, b.key)) return a;
    return Beats(b.key, a.key) || b.position < a.position ? b : a;
  }

  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.position < 0; }

  TDREDUCE_HOST_DEVICE static Key Finalize(const State& state, const Statistic& statistic,
                                           const Finish& finish) {
    if (finish.kind == Finish::kPosition) return static_cast<Key>(state.position);
    if (finish.kind == Finish::kAny) return IsEmpty(state) ? 0 : 1;
    if (state.position >= 0) return Orient(state.key, statistic);
    if constexpr (std::is_integral_v<Key>) {
      return 0;
    } else {
      if (statistic.term != Term::kMagnitude) return kNaN;
      return statistic.smallest ? kInfinity : 0;  // The limits of the empty p-norm.
    }
  }

  static std::array<StateField, 2> Fields(const Statistic& statistic) {
    const DType integer = statistic.is_unsigned ? DType::kUInt64 : DType::kInt64;
    const size_t position = offsetof(State, position);
    // The key of 0 has exactly the bits that Orient flips.
    return {StateField{"value", offsetof(State, key),
                       std::is_integral_v<Key> ? integer : DType::kFloat64, StateField::kPlain,
                       BitCastTo<uint64_t>(Orient(0, statistic))},
            statistic.positioned
                ? StateField{"position", position, DType::kInt64}
                : StateField{"seen", position, DType::kBool, StateField::kPresence}};
  }

  static bool IsPlausible(const State& state, const StateOrigin& origin) {
    if (state.position < 0 || state.position >= origin.samples) return state.position == -1;
    if constexpr (std::is_integral_v<Key>) {
      return true;
    } else {
      const DType dtype = origin.leaf_dtype;
      return IsFloat(dtype) || std::fabs(state.key) <= Scaled(1, 8 * InfoOf(dtype).bytes);
    }
  }
};

using Extremum = ExtremumOf<double>;
using IntegerExtremum = ExtremumOf<int64_t>;

}  // namespace tdreduce
