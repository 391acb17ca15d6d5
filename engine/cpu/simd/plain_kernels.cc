#include "engine/cpu/segments/plain_kernels.h"

#include <algorithm>
#include <type_traits>

#include "engine/cpu/row_prefetcher.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd/plain_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Of equal extrema the first stays, and so does the first NaN.
template <PlainOp kOp, class V>
HWY_INLINE V Join(V value, V x) {
  if constexpr (kOp == PlainOp::kSum) {
    return value + x;
  } else if constexpr (kOp == PlainOp::kProduct) {
    return value * x;
  } else if constexpr (std::is_integral_v<hn::TFromV<V>>) {
    return hn::IfThenElse(kOp == PlainOp::kMax ? x > value : x < value, x, value);
  } else {
    const auto loses = kOp == PlainOp::kMax ? x <= value : x >= value;
    return hn::IfThenElse(hn::Or(loses, hn::IsNaN(value)), value, x);
  }
}

// Folds kCount elements, or a whole vector if that holds fewer. Even a single one is taken as a
// vector, since the compiler would branch on a comparison that is a coin toss.
template <PlainOp kOp, size_t kCount, class T, class Wide>
HWY_INLINE void FoldSome(const T* elements, Wide* values) {
  const hn::CappedTag<Wide, kCount> tag;
  const auto x = hn::LoadU(hn::Rebind<T, decltype(tag)>(), elements);
  if constexpr (std::is_same_v<T, Wide>) {
    hn::StoreU(Join<kOp>(hn::LoadU(tag, values), x), tag, values);
  } else {
    hn::StoreU(Join<kOp>(hn::LoadU(tag, values), hn::PromoteTo(tag, x)), tag, values);
  }
}

template <PlainOp kOp, class T>
void FoldRows(const PlainRows& given, void* memory) {
  using Wide = std::conditional_t<std::is_integral_v<T>, T, double>;
  constexpr int64_t kN = kLanes<Wide>;
  constexpr int64_t kSlotsAhead = 16;
  const auto [start, stride, width, numbers, slots, shift] = given;
  const auto* elements = static_cast<const T*>(start);
  auto* values = static_cast<Wide*>(memory);
  const int64_t count = std::ssize(slots);
  if (width == 1 && numbers.empty() && stride == 1) {
    for (int64_t i = 0; i < count; ++i) FoldSome<kOp, 1>(elements + i, values + (slots[i] + shift));
    return;
  }
  if (width == 1 && stride == 1) {
    for (int64_t i = 0; i < count; ++i) {
      FoldSome<kOp, 1>(elements + numbers[i], values + (slots[i] + shift));
    }
    return;
  }
  const int64_t last = std::ssize(numbers) - 1;
  const RowPrefetcher prefetcher(width * sizeof(T));
  for (int64_t i = 0; i < count; ++i) {
    if (last >= 0 && width >= kMaxLanes / 2) {
      prefetcher.Fetch(elements + numbers[std::min(i + prefetcher.distance(), last)] * stride);
    }
    __builtin_prefetch(values + (slots[std::min(i + kSlotsAhead, count - 1)] + shift) * width);
    const T* row = elements + (last >= 0 ? numbers[i] : i) * stride;
    Wide* cells = values + (slots[i] + shift) * width;
    int64_t j = 0;
    for (; j + kN <= width; j += kN) FoldSome<kOp, kN>(row + j, cells + j);
    if constexpr (kN > 2) {
      for (; j + 2 <= width; j += 2) FoldSome<kOp, 2>(row + j, cells + j);
    }
    if (j < width) FoldSome<kOp, 1>(row + j, cells + j);
  }
}

template <class T>
PlainLoop LoopOf(PlainOp op) {
  if (op == PlainOp::kMax) return &FoldRows<PlainOp::kMax, T>;
  if (op == PlainOp::kMin) return &FoldRows<PlainOp::kMin, T>;
  if constexpr (std::is_integral_v<T>) {
    if (op == PlainOp::kProduct) return &FoldRows<PlainOp::kProduct, uint64_t>;
    return &FoldRows<PlainOp::kSum, uint64_t>;
  } else {
    return &FoldRows<PlainOp::kSum, T>;
  }
}

PlainLoop ChooseLoop(PlainOp op, TileType type) {
  if (type == TileType::kInt64) return LoopOf<int64_t>(op);
  return type == TileType::kFloat ? LoopOf<float>(op) : LoopOf<double>(op);
}

// The compiler vectorises these loops.
void DivideRows(const double* HWY_RESTRICT totals, std::span<const uint32_t> counts, double extra,
                int64_t width, double* HWY_RESTRICT means) {
  if (width == 1) {
    for (size_t s = 0; s < counts.size(); ++s) means[s] = totals[s] / (counts[s] + extra);
    return;
  }
  for (const uint32_t count : counts) {
    for (int64_t j = 0; j < width; ++j) *means++ = *totals++ / (count + extra);
  }
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseLoop);
PlainLoop PlainLoopFor(PlainOp op, TileType type) {
  return HWY_DYNAMIC_DISPATCH(ChooseLoop)(op, type);
}

HWY_EXPORT(DivideRows);
void DivideSegments(const double* totals, std::span<const uint32_t> counts, double extra,
                    int64_t width, double* means) {
  HWY_DYNAMIC_DISPATCH(DivideRows)(totals, counts, extra, width, means);
}

}  // namespace tdreduce::cpu
#endif
