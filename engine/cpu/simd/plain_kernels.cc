#include "engine/cpu/segments/plain_kernels.h"

#include <algorithm>

#include "engine/cpu/row_prefetcher.h"
#include "engine/tensor/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/simd/plain_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/lanes-inl.h"

// The plain loops here are left to the compiler, which vectorises them for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void AddRows(const T* elements, const RowSequence rows, std::span<const int64_t> starts,
             double* HWY_RESTRICT totals) {
  const int64_t width = rows.width;
  const int64_t last = std::ssize(rows.numbers) - 1;
  const RowPrefetcher prefetcher(width * sizeof(T));
  const auto row_at = [&](int64_t sample) {
    if (last < 0) return elements + sample * rows.stride;
    prefetcher.Fetch(elements +
                     rows.numbers[std::min(sample + prefetcher.distance(), last)] * rows.stride);
    return elements + rows.numbers[sample] * rows.stride;
  };
  for (size_t s = 0; s + 1 < starts.size(); ++s, totals += width) {
    if (width == 1) {
      double total = *totals;
      for (int64_t sample = starts[s]; sample < starts[s + 1]; ++sample) {
        total += Widen(*row_at(sample));
      }
      *totals = total;
      continue;
    }
    for (int64_t sample = starts[s]; sample < starts[s + 1]; ++sample) {
      const T* HWY_RESTRICT row = row_at(sample);
      for (int64_t j = 0; j < width; ++j) totals[j] += Widen(row[j]);
    }
  }
}

void AddAnyRows(DType dtype, const std::byte* elements, const RowSequence& rows,
                std::span<const int64_t> starts, double* totals) {
  const auto add = [&]<class T>(T) {
    AddRows(reinterpret_cast<const T*>(elements) + rows.offset, rows, starts, totals);
  };
  if (dtype == DType::kFloat16) return add(Float16{});
  if (dtype == DType::kBFloat16) return add(BFloat16{});
  add(float{});
}

void DivideRows(const double* HWY_RESTRICT totals, std::span<const double> counts, int64_t width,
                double* HWY_RESTRICT values) {
  if (width == 1) {
    for (size_t s = 0; s < counts.size(); ++s) values[s] = totals[s] / counts[s];
    return;
  }
  for (const double count : counts) {
    for (int64_t j = 0; j < width; ++j) *values++ = *totals++ / count;
  }
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(AddAnyRows);
void AddSegmentRows(DType dtype, const std::byte* elements, const RowSequence& rows,
                    std::span<const int64_t> starts, double* totals) {
  HWY_DYNAMIC_DISPATCH(AddAnyRows)(dtype, elements, rows, starts, totals);
}

HWY_EXPORT(DivideRows);
void DivideSegments(const double* totals, std::span<const double> counts, int64_t width,
                    double* values) {
  HWY_DYNAMIC_DISPATCH(DivideRows)(totals, counts, width, values);
}

}  // namespace tdreduce::cpu
#endif
