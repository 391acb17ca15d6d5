#pragma once

#include <optional>

#include "tdreduce/device.h"
#include "tdreduce/dtype.h"
#include "tdreduce/reduction.h"
#include "tdreduce/v1/reduction.pb.h"
#include "tdreduce/v1/service.pb.h"
#include "tdreduce/v1/tensor.pb.h"

// Our enums have the wire's numbers, so converting one is a cast.
namespace tdreduce::codec {

constexpr v1::Dtype ToProto(DType dtype) { return static_cast<v1::Dtype>(dtype); }
constexpr v1::Op ToProto(Op op) { return static_cast<v1::Op>(op); }
constexpr v1::Scope ToProto(Scope scope) { return static_cast<v1::Scope>(scope); }
constexpr v1::Interpolation ToProto(Interpolation interpolation) {
  return static_cast<v1::Interpolation>(interpolation);
}
constexpr v1::OperandLayout ToProto(OperandLayout layout) {
  return static_cast<v1::OperandLayout>(layout);
}
constexpr v1::Device ToProto(Device device) { return static_cast<v1::Device>(device); }
constexpr v1::FallbackReason ToProto(FallbackReason reason) {
  return static_cast<v1::FallbackReason>(reason);
}

// Empty for an unspecified or unknown value.
template <class Enum, int kCount>
constexpr std::optional<Enum> KnownValue(int value) {
  if (value < 1 || value > kCount) return std::nullopt;
  return static_cast<Enum>(value);
}
constexpr std::optional<DType> FromProto(v1::Dtype dtype) {
  return KnownValue<DType, v1::Dtype_MAX>(dtype);
}
constexpr std::optional<Op> FromProto(v1::Op op) { return KnownValue<Op, v1::Op_MAX>(op); }
constexpr std::optional<Scope> FromProto(v1::Scope scope) {
  return KnownValue<Scope, v1::Scope_MAX>(scope);
}
constexpr std::optional<Interpolation> FromProto(v1::Interpolation interpolation) {
  return KnownValue<Interpolation, v1::Interpolation_MAX>(interpolation);
}
constexpr std::optional<OperandLayout> FromProto(v1::OperandLayout layout) {
  return KnownValue<OperandLayout, v1::OperandLayout_MAX>(layout);
}

static_assert(kAllDTypes.size() == v1::Dtype_MAX);
static_assert(ToProto(DType::kBool) == v1::DTYPE_BOOL);
static_assert(ToProto(DType::kInt8) == v1::DTYPE_INT8);
static_assert(ToProto(DType::kInt16) == v1::DTYPE_INT16);
static_assert(ToProto(DType::kInt32) == v1::DTYPE_INT32);
static_assert(ToProto(DType::kInt64) == v1::DTYPE_INT64);
static_assert(ToProto(DType::kUInt8) == v1::DTYPE_UINT8);
static_assert(ToProto(DType::kUInt16) == v1::DTYPE_UINT16);
static_assert(ToProto(DType::kUInt32) == v1::DTYPE_UINT32);
static_assert(ToProto(DType::kUInt64) == v1::DTYPE_UINT64);
static_assert(ToProto(DType::kFloat16) == v1::DTYPE_FLOAT16);
static_assert(ToProto(DType::kBFloat16) == v1::DTYPE_BFLOAT16);
static_assert(ToProto(DType::kFloat32) == v1::DTYPE_FLOAT32);
static_assert(ToProto(DType::kFloat64) == v1::DTYPE_FLOAT64);

static_assert(kAllOps.size() == v1::Op_MAX);
static_assert(ToProto(Op::kSum) == v1::OP_SUM);
static_assert(ToProto(Op::kMean) == v1::OP_MEAN);
static_assert(ToProto(Op::kVar) == v1::OP_VAR);
static_assert(ToProto(Op::kStd) == v1::OP_STD);
static_assert(ToProto(Op::kProd) == v1::OP_PROD);
static_assert(ToProto(Op::kAmin) == v1::OP_AMIN);
static_assert(ToProto(Op::kAmax) == v1::OP_AMAX);
static_assert(ToProto(Op::kArgmin) == v1::OP_ARGMIN);
static_assert(ToProto(Op::kArgmax) == v1::OP_ARGMAX);
static_assert(ToProto(Op::kNorm) == v1::OP_NORM);
static_assert(ToProto(Op::kLogSumExp) == v1::OP_LOGSUMEXP);
static_assert(ToProto(Op::kAll) == v1::OP_ALL);
static_assert(ToProto(Op::kAny) == v1::OP_ANY);
static_assert(ToProto(Op::kCount) == v1::OP_COUNT);
static_assert(ToProto(Op::kCountNonzero) == v1::OP_COUNT_NONZERO);
static_assert(ToProto(Op::kCountNonfinite) == v1::OP_COUNT_NONFINITE);
static_assert(ToProto(Op::kQuantile) == v1::OP_QUANTILE);
static_assert(ToProto(Op::kMedian) == v1::OP_MEDIAN);
static_assert(ToProto(Op::kSoftmax) == v1::OP_SOFTMAX);
static_assert(ToProto(Op::kLogSoftmax) == v1::OP_LOG_SOFTMAX);
static_assert(ToProto(Op::kCumsum) == v1::OP_CUMSUM);
static_assert(ToProto(Op::kCumprod) == v1::OP_CUMPROD);
static_assert(ToProto(Op::kCummin) == v1::OP_CUMMIN);
static_assert(ToProto(Op::kCummax) == v1::OP_CUMMAX);
static_assert(ToProto(Op::kCumargmin) == v1::OP_CUMARGMIN);
static_assert(ToProto(Op::kCumargmax) == v1::OP_CUMARGMAX);

static_assert(static_cast<int>(Interpolation::kMidpoint) == v1::Interpolation_MAX);
static_assert(ToProto(Interpolation::kLinear) == v1::INTERPOLATION_LINEAR);
static_assert(ToProto(Interpolation::kLower) == v1::INTERPOLATION_LOWER);
static_assert(ToProto(Interpolation::kHigher) == v1::INTERPOLATION_HIGHER);
static_assert(ToProto(Interpolation::kNearest) == v1::INTERPOLATION_NEAREST);
static_assert(ToProto(Interpolation::kMidpoint) == v1::INTERPOLATION_MIDPOINT);

static_assert(ToProto(OperandLayout::kReducedDims) == v1::OperandLayout_MAX);
static_assert(ToProto(OperandLayout::kLastDims) == v1::OPERAND_LAYOUT_LAST_DIMS);
static_assert(ToProto(OperandLayout::kFirstDims) == v1::OPERAND_LAYOUT_FIRST_DIMS);
static_assert(ToProto(OperandLayout::kReducedDims) == v1::OPERAND_LAYOUT_REDUCED_DIMS);

static_assert(ToProto(Scope::kNone) == v1::Scope_MAX);
static_assert(ToProto(Scope::kAll) == v1::SCOPE_ALL);
static_assert(ToProto(Scope::kBatch) == v1::SCOPE_BATCH);
static_assert(ToProto(Scope::kFeature) == v1::SCOPE_FEATURE);
static_assert(ToProto(Scope::kNone) == v1::SCOPE_NONE);

static_assert(ToProto(Device::kAuto) == v1::DEVICE_UNSPECIFIED);
static_assert(ToProto(Device::kCpu) == v1::DEVICE_CPU);
static_assert(ToProto(Device::kCuda) == v1::DEVICE_CUDA);

static_assert(ToProto(FallbackReason::kNone) == v1::FALLBACK_REASON_UNSPECIFIED);
static_assert(ToProto(FallbackReason::kOutOfMemory) == v1::FALLBACK_REASON_OUT_OF_MEMORY);
static_assert(ToProto(FallbackReason::kDeviceFault) == v1::FALLBACK_REASON_DEVICE_FAULT);
static_assert(ToProto(FallbackReason::kDeviceUnhealthy) == v1::FALLBACK_REASON_DEVICE_UNHEALTHY);

}  // namespace tdreduce::codec
