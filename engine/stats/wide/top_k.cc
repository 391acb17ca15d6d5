#include "engine/stats/wide/top_k.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "engine/stats/compensated.h"
#include "engine/stats/wide/fill.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"

namespace tdreduce {
namespace {

// Of n shuffled samples about k ln(n / k) enter the state, and each that does takes as long as
// passing over hundreds that do not.
constexpr int64_t kWorthwhileSamplesPerRank = 256;

std::span<const RankedSample> HeldSamples(const std::byte* state) {
  return {reinterpret_cast<const RankedSample*>(state + sizeof(int64_t)),
          *reinterpret_cast<const uint64_t*>(state)};
}

// Calls `visit` with the value, as the type that `order` names.
template <class Visitor>
void VisitRanked(uint64_t bits, DType order, Visitor visit) {
  if (order == DType::kFloat64) return visit(std::bit_cast<double>(bits));
  return order == DType::kInt64 ? visit(static_cast<int64_t>(bits)) : visit(bits);
}

}  // namespace

absl::Status TopK::CheckOptions(const Reduction& reduction) {
  if (!reduction.k) return Invalid(OpName(reduction.op), " needs k");
  if (*reduction.k < 0) return Invalid("k is ", *reduction.k, "; expected 0 or more");
  if (*reduction.k > kMaxTopK) return TooLarge("k is ", *reduction.k, "; the limit is ", kMaxTopK);
  return absl::OkStatus();
}

TopK::TopK(const Reduction& reduction, DType input)
    : WideStatistic({.family = WideFamily::kTopK,
                     .words = 1 + 2 * reduction.k.value_or(0),
                     .worthwhile_samples = kWorthwhileSamplesPerRank * reduction.k.value_or(0),
                     .skip_nan = reduction.skip_nan && IsFloat(input),
                     .positioned = true}),
      k_(reduction.k.value_or(0)),
      ranking_{SizeOf(input) == 8 ? input : DType::kFloat64, reduction.largest.value_or(true)} {}

std::string TopK::Describe() const { return absl::StrCat("the top ", k_, " samples"); }

bool TopK::SharesState(const WideStatistic& other) const {
  if (traits() != other.traits()) return false;
  const Ranking& theirs = static_cast<const TopK&>(other).ranking_;
  return ranking_.order == theirs.order && ranking_.largest == theirs.largest;
}

void TopK::Merge(std::byte* state, const std::byte* other, const WideStatistic& origin,
                 Relocation relocate) const {
  const std::span<const RankedSample> theirs = HeldSamples(other);
  const DType their_order = static_cast<const TopK&>(origin).ranking_.order;
  if (their_order == ranking_.order) return MergeSorted(state, theirs, relocate);
  // A pooled leaf is promoted. That can round large integers to equal values, which then rank by
  // position, so the samples are sorted again.
  std::vector<RankedSample> promoted(theirs.begin(), theirs.end());
  for (RankedSample& sample : promoted) {
    VisitRanked(sample.bits, their_order, [&](auto value) {
      sample.bits = ranking_.order == DType::kFloat64
                        ? std::bit_cast<uint64_t>(static_cast<double>(value))
                        : Narrow<uint64_t>(value);
    });
  }
  std::ranges::sort(promoted, ranking_);
  MergeSorted(state, promoted, relocate);
}

// Merges in place from the back, so that none of our samples is overwritten before it has moved.
void TopK::MergeSorted(std::byte* state, std::span<const RankedSample> theirs,
                       Relocation relocate) const {
  RankedSample* const ours = SamplesOf(state);
  int64_t own = CountOf(state);
  CountOf(state) = std::min(own + std::ssize(theirs), k_);
  for (int64_t left = std::ssize(theirs); left > 0; --left) {
    const RankedSample next{theirs[left - 1].bits, relocate(theirs[left - 1].position)};
    for (; own > 0 && ranking_(next, ours[own - 1]); --own) {
      if (own + left <= k_) ours[own + left - 1] = ours[own - 1];
    }
    if (own + left <= k_) ours[own + left - 1] = next;
  }
}

void TopK::Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                    std::byte* results) const {
  const bool positions = reduction.op == Op::kArgtopk;
  const std::span<const RankedSample> held = HeldSamples(state);
  VisitDType(dtype, [&]<class T>(T) {
    for (std::byte* next = results; const auto [bits, position] : held) {
      const auto store = [&](auto value) {
        const T element = Narrow<T>(value);
        std::memcpy(std::exchange(next, next + sizeof(T)), &element, sizeof(T));
      };
      positions ? store(position) : VisitRanked(bits, ranking_.order, store);
    }
  });
  if (std::ssize(held) == k_) return;
  const FillValue fill =
      reduction.fill_value ? reduction.fill_value : FillValue(positions ? -1 : kNaN);
  for (int64_t rank = std::ssize(held); rank < k_; ++rank) StoreFill(dtype, results, rank, fill);
}

bool TopK::IsComplete(const std::byte* state) const { return std::ssize(HeldSamples(state)) == k_; }

std::vector<WideField> TopK::Fields() const {
  return {{"count", DType::kInt64, {}},
          {"values", ranking_.order, {k_}, 1, 2},
          {"positions", DType::kInt64, {k_}, 2, 2}};
}

bool TopK::IsPlausible(const std::byte* state, const StateOrigin& origin) const {
  const int64_t count = *reinterpret_cast<const int64_t*>(state);
  if (count < 0 || count > k_) return false;
  const std::span<const RankedSample> samples = HeldSamples(state);
  const bool narrow_integers = !IsFloat(origin.leaf_dtype) && ranking_.order == DType::kFloat64;
  return std::ranges::is_sorted(samples, ranking_) &&
         std::ranges::all_of(samples, [&](const RankedSample& sample) {
           return sample.position >= 0 && sample.position < origin.samples &&
                  (!narrow_integers || std::fabs(std::bit_cast<double>(sample.bits)) <= 0x1p32);
         });
}

}  // namespace tdreduce
