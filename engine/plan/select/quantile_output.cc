#include "engine/plan/select/quantile_output.h"

#include "engine/stats/keys.h"
#include "engine/tensor/element.h"

namespace tdreduce {
namespace {

int64_t IntegerOfKey(DType order, int64_t key) {
  return order == DType::kUInt64 ? key ^ INT64_MIN : key;
}

double NumberOfKey(DType order, int64_t key) {
  if (order == DType::kFloat32) return BitCastTo<float>(FlipNegative(static_cast<int32_t>(key)));
  if (order == DType::kFloat64) return BitCastTo<double>(FlipNegative(key));
  if (order == DType::kInt64) return static_cast<double>(key);
  return static_cast<double>(BitCastTo<uint64_t>(IntegerOfKey(order, key)));
}

}  // namespace

void QuantileOutput::WriteNone(int64_t cell, bool has_nan) const {
  for (int64_t k = 0; k < std::ssize(step.q); ++k) {
    if (IsFloat(dtype)) {
      StoreElement(dtype, data, k * cells + cell, has_nan ? kNaN : step.empty_value);
    } else {
      StoreElement(dtype, data, k * cells + cell, step.empty_integer);
    }
  }
}

void QuantileOutput::Write(size_t k, int64_t cell, int64_t lower, int64_t upper,
                           double fraction) const {
  const int64_t place = static_cast<int64_t>(k) * cells + cell;
  if (fraction == 0 && !IsFloat(step.order) && !IsFloat(dtype)) {
    return StoreElement(dtype, data, place, IntegerOfKey(step.order, lower));
  }
  StoreElement(
      dtype, data, place,
      Interpolate(NumberOfKey(step.order, lower), NumberOfKey(step.order, upper), fraction));
}

}  // namespace tdreduce
