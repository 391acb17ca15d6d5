#include <algorithm>
#include <cmath>

#include "engine/cpu/kernels/kernel.h"
#include "engine/stats/higher_moments.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/kernels/higher_moments_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/kernels/drivers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Sums of d to d^4 for d = x - shift. If the shift proves too far from the mean, or the sums out of
// range, the tile runs again while it is in cache. Floats nearly always take one pass, doubles two.
template <class T, bool kWeighted>
struct PowerSums : AccumulatorBase<HigherMoments, T, double, kWeighted> {
  using V = Vector<double>;
  static constexpr bool kWide = std::is_same_v<T, double>;
  // Doubles are scaled first. Their shift has two parts, to come near the mean of 64-bit integers.
  enum : uint8_t { kSum, kSquares, kCubes, kFourths, kShift, kShiftLow, kScale, kLargest };
  static constexpr int kSlots = kWide ? 8 : 5;
  // The sums are plain, so a row is spread over at least four to bound their rounding error.
  static constexpr int kUnroll = HWY_TARGET == HWY_SCALAR ? 4 : 2;
  // One to find the scale, up to three to hit a constant exactly, and one to finish.
  static constexpr int kMaxPasses = 5;
  static constexpr bool kReadsResiduals = kWide;
  // How much of the squares may be owed to the shift: it may lie 1/4 or 4 deviations from the mean.
  static constexpr double kSlack = kWide ? 1.0 / 17 : 16.0 / 17;

  PowerSums(const Statistic&, int /*pass*/) {}

  void Start(V* slots, V first) const {
    // An element that is left out may be anything.
    slots[kShift] = kWeighted ? Splat<double>(0) : first;
    if constexpr (kWide) {
      slots[kShiftLow] = Splat<double>(0);
      slots[kScale] = Splat<double>(1);
    }
  }

  void Reset(V* slots) const {
    slots[kSum] = slots[kSquares] = slots[kCubes] = slots[kFourths] = Splat<double>(0);
    if constexpr (kWide) slots[kLargest] = Splat<double>(0);
  }

  void Add(V* slots, const auto& batch) const {
    V d = batch.x - slots[kShift];
    if constexpr (kWide) {
      d = hn::MulSub(batch.x, slots[kScale], slots[kShift]) +
          hn::MulSub(batch.residual, slots[kScale], slots[kShiftLow]);
      slots[kLargest] = hn::Max(slots[kLargest], batch.KeptOrZero(hn::Abs(batch.x)));
    }
    d = batch.KeptOrZero(d);
    const V square = batch.Weigh(d) * d;
    const V cube = square * d;
    slots[kSum] = slots[kSum] + batch.Weigh(d);
    slots[kSquares] = slots[kSquares] + square;
    slots[kCubes] = slots[kCubes] + cube;
    slots[kFourths] = hn::MulAdd(cube, d, slots[kFourths]);
  }

  void Combine(V* slots, const V* other) const {
    TDREDUCE_UNROLL for (int s = kSum; s <= kFourths; ++s) slots[s] = slots[s] + other[s];
    if constexpr (kWide) slots[kLargest] = hn::Max(slots[kLargest], other[kLargest]);
  }

  bool Refine(double* lane, double count) const {
    if (count == 0) return false;
    if constexpr (kWide) {
      if (Rescale(lane)) return true;
    }
    const double offset = lane[kSum] / count;
    if (!(offset * lane[kSum] > kSlack * lane[kSquares])) return false;
    const Compensated old = ShiftOf(lane);
    Compensated shift = TwoSum(old.high, old.low + offset);
    // The shift gets 65 bits, so that every element can be one, and constant input gives 0.
    // `grid` lies midway between powers of two, so that its sum with `low` has the same last place.
    int exponent = 0;
    std::frexp(shift.high, &exponent);
    const double grid = std::ldexp(0.75, exponent - 12);
    shift.low = kWide ? (shift.low + grid) - grid : 0;
    lane[kShift] = shift.high;
    if constexpr (kWide) lane[kShiftLow] = shift.low;
    return shift.high != old.high || shift.low != old.low;
  }

  HigherMoments::State Finish(const double* lane, double count, Origin) const {
    int exponent = 0;
    if constexpr (kWide) exponent = ExponentFor(lane[kScale]);
    return HigherMoments::FromPowerSums(
        count, ShiftOf(lane), {lane[kSum], lane[kSquares], lane[kCubes], lane[kFourths]}, exponent);
  }

 private:
  static Compensated ShiftOf(const double* lane) {
    if constexpr (kWide) return {lane[kShift], lane[kShiftLow]};
    return {lane[kShift]};
  }

  // Whether the lane needed a scale. It gets one at most once.
  static bool Rescale(double* lane) {
    const double largest = lane[kLargest];
    if (HigherMoments::InRange(lane[kSquares], lane[kFourths]) || lane[kScale] != 1 ||
        largest == 0 || !IsFinite(largest)) {
      return false;
    }
    // The scale must be a double. Subnormal elements still come near enough to 1.
    lane[kScale] = ScaleFor(std::max(std::ilogb(largest) - HigherMoments::kScaledMagnitude, -1000));
    lane[kShift] *= lane[kScale];
    lane[kShiftLow] *= lane[kScale];
    return lane[kScale] != 1;
  }
};

Kernel ChooseHigherMomentsKernel(const Statistic&, TileFormat format) {
  return RealKernelOf<PowerSums>(format);
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseHigherMomentsKernel);
Kernel HigherMomentsKernel(const Statistic& statistic, TileFormat format) {
  return HWY_DYNAMIC_DISPATCH(ChooseHigherMomentsKernel)(statistic, format);
}

}  // namespace tdreduce::cpu
#endif
