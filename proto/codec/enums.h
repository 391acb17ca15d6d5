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
constexpr v1::IndexKind ToProto(IndexKind kind) { return static_cast<v1::IndexKind>(kind); }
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

// tests/server/enums_test.cc also compares their names, number by number.
static_assert(kAllDTypes.size() == v1::Dtype_MAX);
static_assert(kAllOps.size() == v1::Op_MAX);

static_assert(static_cast<int>(Interpolation::kInvertedCdf) == v1::Interpolation_MAX);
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

static_assert(ToProto(IndexKind::kOffsets) == v1::IndexKind_MAX);
static_assert(ToProto(IndexKind::kKeys) == v1::INDEX_KIND_KEYS);

static_assert(ToProto(Device::kAuto) == v1::DEVICE_UNSPECIFIED);
static_assert(ToProto(Device::kCpu) == v1::DEVICE_CPU);
static_assert(ToProto(Device::kCuda) == v1::DEVICE_CUDA);

static_assert(ToProto(FallbackReason::kNone) == v1::FALLBACK_REASON_UNSPECIFIED);
static_assert(ToProto(FallbackReason::kOutOfMemory) == v1::FALLBACK_REASON_OUT_OF_MEMORY);
static_assert(ToProto(FallbackReason::kDeviceFault) == v1::FALLBACK_REASON_DEVICE_FAULT);
static_assert(ToProto(FallbackReason::kDeviceUnhealthy) == v1::FALLBACK_REASON_DEVICE_UNHEALTHY);

}  // namespace tdreduce::codec
