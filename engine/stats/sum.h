#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "engine/stats/compensated.h"
#include "engine/stats/field.h"
#include "engine/stats/statistic.h"

namespace tdreduce {

// A sum of terms with their count: sum, mean, the counts, all, any, and norms of order 0, 1 and 2.
struct Sum {
  using Input = double;
  using Result = double;
  static constexpr StateKind kKind = StateKind::kSum;
  static constexpr bool kScans = true;

  struct State {
    Compensated total;
    double count = 0;      // The sum of the weights.
    int64_t exponent = 0;  // The true sum is total * 2^exponent. Always even.
  };

  TDREDUCE_HOST_DEVICE static double TermOf(double x, Term term) {
    switch (term) {
      case Term::kMagnitude:
        return std::fabs(x);
      case Term::kSquare:
        return x * x;
      case Term::kIsNonzero:
        return x != 0 ? 1 : 0;
      case Term::kIsNonfinite:
        return IsFinite(x) ? 0 : 1;
      case Term::kValue:
      case Term::kPosition:
        break;
    }
    return x;
  }

  // How often a loop may have to run: once, and again at the exponent that Rescale gives. With
  // weights, one more pass may be needed to rescale further, or to undo a rescaling.
  TDREDUCE_HOST_DEVICE static constexpr int MaxPasses(bool weighted) { return weighted ? 3 : 2; }

  // Given the total of a loop over float64 elements x * 2^-exponent: the exponent with which it
  // must run again, or the same one if the total stands.
  TDREDUCE_HOST_DEVICE static int Rescale(double total, Term term, bool weighted, int exponent) {
    if (IsFinite(total)) {
      const bool multiplies = term == Term::kSquare || (weighted && term == Term::kValue);
      const bool tiny = exponent == 0 && multiplies && std::fabs(total) < kTinySquares;
      return tiny ? -kRescaleExponent : exponent;
    }
    if (exponent < 0) return 0;  // The total was tiny because large terms cancelled.
    // An element times its weight can reach 2^2048. 2^-1074, the least double, brings it in range.
    return exponent == 0 ? kRescaleExponent : 1074;
  }

  // The state of a loop over x * 2^-exponent.
  TDREDUCE_HOST_DEVICE static State FromLoop(Compensated total, double count, int exponent,
                                             Term term) {
    return {total, count, term == Term::kSquare ? 2 * exponent : exponent};
  }

  static constexpr bool Rounds(const Statistic& statistic) { return !IsTally(statistic.term); }

  TDREDUCE_HOST_DEVICE static State Of(double x, double weight, int64_t /*position*/,
                                       const Statistic& statistic) {
    const Term kind = statistic.term;
    const double term = weight * TermOf(x, kind);
    int exponent = x == 0 ? 0 : Rescale(term, kind, weight != 1, 0);
    if (exponent == 0) return {{term}, weight};
    if (weight > 1) exponent = Rescale(weight * Scaled(x, -exponent), kind, true, exponent);
    return FromLoop({weight * TermOf(Scaled(x, -exponent), kind)}, weight, exponent, kind);
  }

  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b, const Statistic&) {
    if (a.exponent == b.exponent) {
      const Compensated total = a.total + b.total;
      const bool overflowed =
          !IsFinite(total.high) && IsFinite(a.total.high) && IsFinite(b.total.high);
      if (!overflowed) return {total, a.count + b.count, a.exponent};
      return MergeAt(a, b, a.exponent + 64);
    }
    // A zero has no scale of its own, and must not push the other side into underflow.
    if (a.total.value() == 0) return {b.total, a.count + b.count, b.exponent};
    if (b.total.value() == 0) return {a.total, a.count + b.count, a.exponent};
    return MergeAt(a, b, a.exponent > b.exponent ? a.exponent : b.exponent);
  }

  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.count == 0; }

  TDREDUCE_HOST_DEVICE static double Finalize(const State& state, const Statistic&,
                                              const Finish& finish) {
    const auto exponent = static_cast<int>(state.exponent);
    const Finish::Kind kind = finish.kind;
    if (kind == Finish::kRoot) return Scaled(std::sqrt(state.total.value()), exponent / 2);
    if (kind == Finish::kMean) return Scaled(Divide(state.total, state.count), exponent);
    if (kind == Finish::kCount) return state.count;
    if (kind == Finish::kAll) return state.total.value() == state.count ? 1 : 0;
    if (kind == Finish::kAny) return state.total.value() > 0 ? 1 : 0;
    return Scaled(state.total.value(), exponent + finish.weight_exponent);
  }

  // The exponent takes the even part of the shift, so it stays even and the total keeps its size.
  static State Lightened(const State& state, int shift) {
    if (state.count == 0) return {};
    return {Scaled(state.total, -(shift % 2)), LighterCount(state.count, shift),
            state.exponent - (shift - shift % 2)};
  }

  static bool LosesDigits(const State&, int /*exponent*/) { return false; }

  static constexpr auto Fields(const Statistic&) {
    return std::to_array<StateField>({{"sum", offsetof(State, total.high)},
                                      {"sum_error", offsetof(State, total.low)},
                                      {"count", offsetof(State, count)},
                                      {"exponent", offsetof(State, exponent), DType::kInt64}});
  }

  static bool IsPlausible(const State& state, const StateOrigin& origin) {
    if (!origin.Allows(state.count, state.exponent)) return false;
    return !IsTally(origin.statistic.term) ||
           (state.total.high >= 0 && state.total.high <= state.count && state.total.low == 0 &&
            state.exponent == 0);
  }

 private:
  TDREDUCE_HOST_DEVICE static State MergeAt(const State& a, const State& b, int64_t exponent) {
    return {Scaled(a.total, static_cast<int>(a.exponent - exponent)) +
                Scaled(b.total, static_cast<int>(b.exponent - exponent)),
            a.count + b.count, exponent};
  }
};

// A sum modulo 2^64, which has the same bits for signed and unsigned input.
struct IntegerSum {
  using Input = int64_t;
  using Result = int64_t;
  static constexpr StateKind kKind = StateKind::kIntegerSum;
  static constexpr bool kScans = true;

  struct State {
    uint64_t total = 0;
    uint64_t seen = 0;  // 0 or 1.
  };

  TDREDUCE_HOST_DEVICE static State Of(int64_t x, double /*weight*/, int64_t /*position*/,
                                       const Statistic&) {
    return {static_cast<uint64_t>(x), 1};
  }
  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b, const Statistic&) {
    return {a.total + b.total, a.seen | b.seen};
  }
  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.seen == 0; }

  TDREDUCE_HOST_DEVICE static int64_t Finalize(const State& state, const Statistic&,
                                               const Finish&) {
    return static_cast<int64_t>(state.total);
  }

  static constexpr bool Rounds(const Statistic&) { return false; }
  static constexpr auto Fields(const Statistic&) {
    return std::to_array<StateField>({{"sum", offsetof(State, total), DType::kInt64},
                                      StateField::Flag("seen", offsetof(State, seen), 1)});
  }
  static bool IsPlausible(const State&, const StateOrigin&) { return true; }
};

// The mean of integers, rounded down. The sum has 128 bits, so it cannot wrap.
struct IntegerMean {
  using Input = int64_t;
  using Result = int64_t;
  static constexpr std::optional<StateKind> kKind = {};  // Only scatter uses it: it has no partial.
  static constexpr bool kScans = false;

  struct State {
    uint64_t low = 0;
    int64_t high = 0;
    int64_t count = 0;
  };

  TDREDUCE_HOST_DEVICE static State Of(int64_t x, double /*weight*/, int64_t /*position*/,
                                       const Statistic& statistic) {
    return {static_cast<uint64_t>(x), x < 0 && !statistic.is_unsigned ? -1 : 0, 1};
  }
  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b, const Statistic&) {
    const uint64_t low = a.low + b.low;
    return {low, a.high + b.high + (low < a.low ? 1 : 0), a.count + b.count};
  }
  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.count == 0; }
  TDREDUCE_HOST_DEVICE static int64_t Finalize(const State& state, const Statistic&,
                                               const Finish&) {
    if (state.count == 0) return 0;
    const __int128 total = state.high * (__int128{1} << 64) + state.low;
    return static_cast<int64_t>((total < 0 ? total - (state.count - 1) : total) / state.count);
  }

  static constexpr bool Rounds(const Statistic&) { return false; }
  static constexpr std::array<StateField, 0> Fields(const Statistic&) { return {}; }
  static bool IsPlausible(const State&, const StateOrigin&) { return false; }
};

}  // namespace tdreduce
