#include "engine/cpu/shortcuts/stateless_loops.h"

#include <algorithm>
#include <cfloat>
#include <type_traits>

#include "engine/cpu/runtime/row_prefetcher.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/shortcuts/stateless_loops.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Of equal extrema the first stays, and so does the first NaN. A product that overflows or
// underflows becomes NaN, which has the step run again with states.
template <StatelessOp kOp, class V>
HWY_INLINE V Join(V value, V x) {
  if constexpr (kOp == StatelessOp::kSum) {
    return value + x;
  } else if constexpr (kOp == StatelessOp::kProduct && std::is_integral_v<hn::TFromV<V>>) {
    return value * x;
  } else if constexpr (kOp == StatelessOp::kProduct) {
    const hn::DFromV<V> tag;
    const V size = hn::Abs(value * x);
    const auto has_zero = hn::Or(value == hn::Zero(tag), x == hn::Zero(tag));
    const auto lost =
        hn::Or(hn::AndNot(has_zero, size < hn::Set(tag, DBL_MIN)), size > hn::Set(tag, DBL_MAX));
    return hn::IfThenElse(lost, hn::Set(tag, kNaN), value * x);
  } else if constexpr (std::is_integral_v<hn::TFromV<V>>) {
    return hn::IfThenElse(kOp == StatelessOp::kMax ? x > value : x < value, x, value);
  } else {
    const auto loses = kOp == StatelessOp::kMax ? x <= value : x >= value;
    return hn::IfThenElse(hn::Or(loses, hn::IsNaN(value)), value, x);
  }
}

// Folds kCount elements, or a whole vector if that holds fewer. Even a single one is taken as a
// vector, since the compiler would branch on a comparison that is a coin toss.
template <StatelessOp kOp, size_t kCount, class T, class Wide>
HWY_INLINE void FoldSome(const T* elements, Wide* values, double* errors, int64_t cell) {
  const hn::CappedTag<Wide, kCount> tag;
  const auto value = hn::LoadU(tag, values + cell);
  const auto x = hn::LoadU(hn::Rebind<T, decltype(tag)>(), elements);
  if constexpr (kOp == StatelessOp::kCompensatedSum) {
    const auto sum = value + x;  // As in Accumulate.
    const auto x_rounded = sum - value;
    const auto error = (value - (sum - x_rounded)) + (x - x_rounded);
    hn::StoreU(sum, tag, values + cell);
    hn::StoreU(hn::LoadU(tag, errors + cell) + error, tag, errors + cell);
  } else if constexpr (std::is_same_v<T, Wide>) {
    hn::StoreU(Join<kOp>(value, x), tag, values + cell);
  } else {
    hn::StoreU(Join<kOp>(value, hn::PromoteTo(tag, x)), tag, values + cell);
  }
}

template <StatelessOp kOp, class T>
void FoldRows(const StatelessRows& given, void* memory, double* errors) {
  using Wide = std::conditional_t<std::is_integral_v<T>, T, double>;
  constexpr int64_t kN = kLanes<Wide>;
  constexpr int64_t kSlotsAhead = 16;
  const auto [start, stride, width, numbers, slots, shift] = given;
  const auto* elements = static_cast<const T*>(start);
  auto* values = static_cast<Wide*>(memory);
  const int64_t count = std::ssize(slots);
  if (width == 1 && numbers.empty() && stride == 1) {
    for (int64_t i = 0; i < count; ++i)
      FoldSome<kOp, 1>(elements + i, values, errors, slots[i] + shift);
    return;
  }
  if (width == 1 && stride == 1) {
    for (int64_t i = 0; i < count; ++i) {
      FoldSome<kOp, 1>(elements + numbers[i], values, errors, slots[i] + shift);
    }
    return;
  }
  const int64_t last = std::ssize(numbers) - 1;
  const RowPrefetcher prefetcher(width * sizeof(T));
  // Enough to keep memory busy between calls as well, which gains a tenth on rows of 64 floats.
  const int64_t rows_ahead = 2 * prefetcher.distance();
  for (int64_t i = 0; i < count; ++i) {
    if (last >= 0 && width >= kMaxLanes / 2) {
      prefetcher.Fetch(elements + numbers[std::min(i + rows_ahead, last)] * stride);
    }
    __builtin_prefetch(values + (slots[std::min(i + kSlotsAhead, count - 1)] + shift) * width);
    const T* row = elements + (last >= 0 ? numbers[i] : i) * stride;
    const int64_t cell = (slots[i] + shift) * width;
    int64_t j = 0;
    for (; j + kN <= width; j += kN) FoldSome<kOp, kN>(row + j, values, errors, cell + j);
    if constexpr (kN > 2) {
      for (; j + 2 <= width; j += 2) FoldSome<kOp, 2>(row + j, values, errors, cell + j);
    }
    if (j < width) FoldSome<kOp, 1>(row + j, values, errors, cell + j);
  }
}

template <class T>
StatelessLoop LoopOf(StatelessOp op) {
  if (op == StatelessOp::kMax) return &FoldRows<StatelessOp::kMax, T>;
  if (op == StatelessOp::kMin) return &FoldRows<StatelessOp::kMin, T>;
  // Unsigned integers may wrap.
  using Term = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  return op == StatelessOp::kSum ? &FoldRows<StatelessOp::kSum, Term>
                                 : &FoldRows<StatelessOp::kProduct, Term>;
}

StatelessLoop ChooseLoop(StatelessOp op, TileType type) {
  if (op == StatelessOp::kCompensatedSum) return &FoldRows<StatelessOp::kCompensatedSum, double>;
  if (type == TileType::kInt64) return LoopOf<int64_t>(op);
  return type == TileType::kFloat ? LoopOf<float>(op) : LoopOf<double>(op);
}

// The compiler vectorises the two functions below.
bool AnyIsNaN(std::span<const double> values) {
  int64_t nans = 0;
  for (const double value : values) nans += value != value ? 1 : 0;
  return nans > 0;
}

void DivideRows(const double* HWY_RESTRICT totals, std::span<const uint32_t> counts, double extra,
                int64_t width, double* HWY_RESTRICT means) {
  if (width == 1) {
    for (size_t s = 0; s < counts.size(); ++s) means[s] = totals[s] / (counts[s] + extra);
    return;
  }
  for (const uint32_t count : counts) {
    const double divisor = count + extra;
    if (divisor <= 2) {  // Common in a scatter, and exact as a product.
      for (int64_t j = 0; j < width; ++j) *means++ = *totals++ * (1 / divisor);
    } else {
      for (int64_t j = 0; j < width; ++j) *means++ = *totals++ / divisor;
    }
  }
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseLoop);
StatelessLoop StatelessLoopFor(StatelessOp op, TileType type) {
  return HWY_DYNAMIC_DISPATCH(ChooseLoop)(op, type);
}

HWY_EXPORT(AnyIsNaN);
bool HasNaN(std::span<const double> values) { return HWY_DYNAMIC_DISPATCH(AnyIsNaN)(values); }

HWY_EXPORT(DivideRows);
void DivideSegments(const double* totals, std::span<const uint32_t> counts, double extra,
                    int64_t width, double* means) {
  HWY_DYNAMIC_DISPATCH(DivideRows)(totals, counts, extra, width, means);
}

}  // namespace tdreduce::cpu
#endif
