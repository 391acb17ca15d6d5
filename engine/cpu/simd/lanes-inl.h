// What accumulators are made of. Highway compiles this once per instruction set, hence the guard.
#if defined(TDREDUCE_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_LANES_INL_H_
#undef TDREDUCE_CPU_LANES_INL_H_
#else
#define TDREDUCE_CPU_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <cmath>
#include <iterator>
#include <type_traits>

#include "engine/stats/compensated.h"
#include "engine/stats/statistic.h"

// Slots live in registers only if every loop over them is unrolled.
#define TDREDUCE_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class Lane>
using Tag = hn::ScalableTag<Lane>;
template <class Lane>
using Vector = hn::Vec<Tag<Lane>>;
template <class Lane>
using Mask = hn::Mask<Tag<Lane>>;

template <class Lane>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<Lane>());

template <class Lane>
HWY_INLINE Vector<Lane> Splat(std::type_identity_t<Lane> value) {
  return hn::Set(Tag<Lane>(), value);
}

// 0, 1, 2 and so on. Highway 1.0 makes its Iota with a loop, whose stores then stall the load.
template <class Lane>
HWY_INLINE Vector<Lane> LaneNumbers() {
  static constexpr Lane kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  static_assert(kLanes<Lane> <= std::ssize(kNumbers));
  return hn::LoadU(Tag<Lane>(), kNumbers);
}

// Loads a vector of `Lane`s from elements that may be narrower.
template <class Lane, class T>
HWY_INLINE Vector<Lane> LoadAs(const T* elements) {
  if constexpr (std::is_same_v<Lane, T>) {
    return hn::LoadU(Tag<Lane>(), elements);
  } else {
    return hn::PromoteTo(Tag<Lane>(), hn::LoadU(hn::Rebind<T, Tag<Lane>>(), elements));
  }
}

// A vector with the given bits in each lane.
template <class Lane>
HWY_INLINE Vector<Lane> SplatBits(hwy::MakeUnsigned<Lane> bits) {
  return hn::BitCast(Tag<Lane>(), Splat<hwy::MakeUnsigned<Lane>>(bits));
}

// The largest of a row that is at least a vector wide. It may overlook a NaN.
HWY_INLINE float LargestOf(const float* row, int64_t width) {
  constexpr int64_t kStep = kLanes<float>;
  auto a = LoadAs<float>(row);
  auto b = LoadAs<float>(row + width - kStep);
  int64_t i = 0;
  for (; i + 2 * kStep <= width; i += 2 * kStep) {
    a = hn::Max(a, LoadAs<float>(row + i));
    b = hn::Max(b, LoadAs<float>(row + i + kStep));
  }
  if (i + kStep <= width) a = hn::Max(a, LoadAs<float>(row + i));
  return hn::GetLane(hn::MaxOfLanes(Tag<float>(), hn::Max(a, b)));
}

// a + b, on the processor's multipliers. Widening floats keeps AMD's adders busy, so this makes a
// sum in cache 1.6 times as fast there.
HWY_INLINE Vector<double> AddByMultiplier(Vector<double> a, Vector<double> b) {
  return HWY_NATIVE_FMA ? hn::MulAdd(b, Splat<double>(1), a) : a + b;
}

// high + low += x. With kCompensated the rounding error goes to `low` (Knuth), which turns NaN
// if an operand is within rounding of overflow: check high + low, not `high` alone.
template <bool kCompensated>
HWY_INLINE void Accumulate(Vector<double>& high, Vector<double>& low, Vector<double> x) {
  const auto sum = high + x;
  if constexpr (kCompensated) {
    const auto x_rounded = sum - high;
    low = low + ((high - (sum - x_rounded)) + (x - x_rounded));
  }
  high = sum;
}

// Compensated::value(). Once `high` is not finite, `low` is NaN.
HWY_INLINE Vector<double> ValueOf(Vector<double> high, Vector<double> low) {
  return high + hn::IfThenZeroElse(hn::IsNaN(low), low);
}

// A lane keeps its rescaling as the factor 2^-exponent.
HWY_INLINE double ScaleFor(int exponent) { return Scaled(1.0, -exponent); }
HWY_INLINE int ExponentFor(double scale) { return scale == 1 ? 0 : -std::ilogb(scale); }

// One vector of elements on its way into an accumulator. Fields that are not read cost nothing.
template <class Lane, bool kFiltered>
struct Batch {
  Vector<Lane> x;
  Vector<Lane> position;  // Counted from the start of the row or segment.
  Vector<Lane> residual;
  Vector<Lane> weight;  // 1 unless kFiltered.

  HWY_INLINE Mask<Lane> kept() const {
    if constexpr (kFiltered) return weight != Splat<Lane>(0);
    return hn::FirstN(Tag<Lane>(), kLanes<Lane>);
  }

  // `value`, with `identity` in the lanes that are left out.
  HWY_INLINE Vector<Lane> KeptOr(Vector<Lane> value, Vector<Lane> identity) const {
    if constexpr (kFiltered) return hn::IfThenElse(kept(), value, identity);
    return value;
  }
  HWY_INLINE Vector<Lane> KeptOrZero(Vector<Lane> value) const {
    return KeptOr(value, Splat<Lane>(0));
  }

  // `value` must already be finite in the lanes that are left out.
  HWY_INLINE Vector<Lane> Weigh(Vector<Lane> value) const {
    if constexpr (kFiltered) return value * weight;
    return value;
  }
};

// Turns a lane's positions into sample numbers.
struct Origin {
  int64_t first_sample = 0;
  int64_t step = 1;
};

// An accumulator is the inner loop of one family, written lane by lane so that the same code runs
// along rows and down columns. Its running values are `kSlots` vectors. It derives from this and
// has
//   Accumulator(statistic, pass)
//   Reset(slots)                  clears the totals before each pass
//   Add(slots, batch)
//   Combine(slots, other)         lane by lane; both began with the same Start
//   Finish(lane, count, origin)   the State of one lane
// and hides the defaults below where it needs to. Accumulators with kMaxPasses above 1 also have
//   Refine(lane, count)           whether to run again; it may change the lane's parameters
template <class FamilyT, class ElementT, class LaneT, bool kWeightedTiles>
struct AccumulatorBase {
  using Family = FamilyT;
  using State = typename Family::State;
  using Element = ElementT;  // Of the tile.
  using Lane = LaneT;
  using V = Vector<Lane>;

  static constexpr bool kWeighted = kWeightedTiles;
  static constexpr int kMaxPasses = 1;
  // The first pass always runs, only sets parameters, and leaves them equal in all lanes of a row.
  static constexpr bool kSurveysFirst = false;
  static constexpr bool kReadsResiduals = false;
  // Nothing after a NaN can change the state.
  static constexpr bool kStopsAtNaN = false;
  // Independent accumulators along a row, to hide latency.
  static constexpr int kUnroll = HWY_TARGET == HWY_SCALAR         ? 1
                                 : kWeighted || sizeof(Lane) == 4 ? 2
                                                                  : 4;

  // Sets the slots that are parameters, given the first element (which may be one left out).
  HWY_INLINE void Start(V* /*slots*/, V /*first*/) const {}
};

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
