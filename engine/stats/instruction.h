#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "engine/support/host_device.h"
#include "engine/tensor/element.h"
#include "tdreduce/dtype.h"

// The instructions of a Formula, and what each means. Backends may vectorise them, and must give
// the same bits but for NaN payloads and the rounding of the functions from kExp to kPow.
namespace tdreduce {

// A register holds a double or an int64. Conditions are integers, and comparisons give 0 or 1.
enum class Opcode : uint8_t {
  // With no register operand.
  kConstant,  // `immediate`, as bits.
  kPosition,  // OffsetOf(walk, e).
  kLoad,      // input[OffsetOf(walk, e)]: a double if `dtype` is a float, otherwise an int64.

  // With one.
  kGather,     // input[a], likewise. `a` is known to be in range.
  kUniform,    // Number `a` of the random sequence `immediate`: a value of `dtype` in [0, 1).
  kToReal,     // An integer as a double. It is unsigned if `dtype` is kUInt64.
  kToInteger,  // A double cut towards 0 and held within int64, with 0 for NaN.
  kRound,      // A double rounded to the float `dtype`.
  kWrap,       // An integer as the bool or integer `dtype` would hold it.
  kNeg,
  kAbs,
  kSqrt,
  kFloor,
  kNearest,  // The nearest whole number, and the even one of two.
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTanh,
  kSigmoid,

  // With two.
  kPow,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kChain,    // a * b, but 0 if a is 0 whatever b is: what is left out has no gradient, not NaN.
  kMinimum,  // NaN if either is, and `a` of two that are equal.
  kMaximum,
  kEqual,
  kLess,
  kLessEqual,
  kIntegerAdd,  // These three wrap.
  kIntegerSub,
  kIntegerMul,
  kIntegerEqual,
  kIntegerLess,

  // With three.
  kSelect,  // b if a is not 0, otherwise c.
};

TDREDUCE_HOST_DEVICE constexpr int OperandsOf(Opcode opcode) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kConstant: case kPosition: case kLoad:
      return 0;
    case kGather: case kUniform: case kToReal: case kToInteger: case kRound: case kWrap: case kNeg:
    case kAbs: case kSqrt: case kExp: case kLog: case kSin: case kCos: case kTanh: case kSigmoid:
    case kFloor: case kNearest: case kExpm1: case kLog1p:
      return 1;
    case kPow: case kAdd: case kSub: case kMul: case kDiv: case kChain: case kMinimum:
    case kMaximum: case kEqual: case kLess: case kLessEqual: case kIntegerAdd: case kIntegerSub:
    case kIntegerMul: case kIntegerEqual: case kIntegerLess:
      return 2;
    case kSelect:
      return 3;
  }
  // clang-format on
  Unreachable();
}

struct Instruction {
  Opcode opcode = Opcode::kConstant;
  DType dtype = DType::kFloat64;  // For kLoad and kGather, that of the input.
  bool real = true;               // Whether the result is a double.
  uint8_t to = 0;                 // These four are registers.
  uint8_t a = 0;
  uint8_t b = 0;
  uint8_t c = 0;
  int32_t input = -1;  // Index into Stage::inputs: never one that is itself a formula.
  int32_t walk = -1;   // Index into Formula::walks.
  uint64_t immediate = 0;
};

// The output function of SplitMix64 (Steele, Lea and Flood), which is a bijection.
TDREDUCE_HOST_DEVICE inline uint64_t Scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9U;
  x = (x ^ x >> 27) * 0x94D049BB133111EBU;
  return x ^ x >> 31;
}

// Number `counter` of the SplitMix64 sequence `key`, in [0, 1). It has only as many bits as the
// dtype keeps, so that it never rounds up to 1.
TDREDUCE_HOST_DEVICE inline double Uniform(uint64_t key, uint64_t counter, DType dtype) {
  const int bits = InfoOf(dtype).digits;
  const uint64_t random = Scramble(key + (counter + 1) * 0x9E3779B97F4A7C15U);
  return static_cast<double>(static_cast<int64_t>(random >> (64 - bits) << (53 - bits))) * 0x1p-53;
}

TDREDUCE_HOST_DEVICE inline int64_t Truncate(double x) {
  if (x >= 0x1p63) return INT64_MAX;
  if (x < -0x1p63) return INT64_MIN;
  return x == x ? static_cast<int64_t>(x) : 0;
}

// Never takes exp of a positive number, so it keeps its precision down to the subnormals.
TDREDUCE_HOST_DEVICE inline double Sigmoid(double x) {
  const double small = std::exp(-std::fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

// The result of any instruction after kGather, from the bits of its operands.
TDREDUCE_HOST_DEVICE inline uint64_t Compute(const Instruction& instruction, uint64_t a, uint64_t b,
                                             uint64_t c) {
  const auto x = BitCastTo<double>(a);
  const auto y = BitCastTo<double>(b);
  const auto i = static_cast<int64_t>(a);
  const auto real = [](double value) { return BitCastTo<uint64_t>(value); };
  const auto truth = [](bool value) { return static_cast<uint64_t>(value); };
  const DType dtype = instruction.dtype;
  // clang-format off
  switch (instruction.opcode) {
    case Opcode::kUniform: return real(Uniform(instruction.immediate, a, dtype));
    case Opcode::kToReal:
      return real(dtype == DType::kUInt64 ? static_cast<double>(a) : static_cast<double>(i));
    case Opcode::kToInteger: return static_cast<uint64_t>(Truncate(x));
    case Opcode::kRound:
      return VisitDType(dtype, [&]<class T>(T) {
        if constexpr (std::is_floating_point_v<decltype(Widen(T{}))>) {
          return real(Widen(Narrow<T>(x)));
        } else {
          return a;
        }
      });
    case Opcode::kWrap:
      return VisitDType(dtype, [i]<class T>(T) {
        return static_cast<uint64_t>(static_cast<int64_t>(Widen(Narrow<T>(i))));
      });
    case Opcode::kNeg: return real(-x);
    case Opcode::kAbs: return real(std::fabs(x));
    case Opcode::kSqrt: return real(std::sqrt(x));
    case Opcode::kFloor: return real(std::floor(x));
    case Opcode::kNearest: return real(std::rint(x));
    case Opcode::kExp: return real(std::exp(x));
    case Opcode::kExpm1: return real(std::expm1(x));
    case Opcode::kLog: return real(std::log(x));
    case Opcode::kLog1p: return real(std::log1p(x));
    case Opcode::kSin: return real(std::sin(x));
    case Opcode::kCos: return real(std::cos(x));
    case Opcode::kTanh: return real(std::tanh(x));
    case Opcode::kSigmoid: return real(Sigmoid(x));
    case Opcode::kPow: return real(std::pow(x, y));
    case Opcode::kAdd: return real(x + y);
    case Opcode::kSub: return real(x - y);
    case Opcode::kMul: return real(x * y);
    case Opcode::kDiv: return real(x / y);
    case Opcode::kChain: return real(x == 0 ? 0 : x * y);
    case Opcode::kMinimum: return y < x || y != y ? b : a;
    case Opcode::kMaximum: return y > x || y != y ? b : a;
    case Opcode::kEqual: return truth(x == y);
    case Opcode::kLess: return truth(x < y);
    case Opcode::kLessEqual: return truth(x <= y);
    case Opcode::kIntegerAdd: return a + b;
    case Opcode::kIntegerSub: return a - b;
    case Opcode::kIntegerMul: return a * b;
    case Opcode::kIntegerEqual: return truth(a == b);
    case Opcode::kIntegerLess: return truth(i < static_cast<int64_t>(b));
    case Opcode::kSelect: return a != 0 ? b : c;
    case Opcode::kConstant: case Opcode::kPosition: case Opcode::kLoad: case Opcode::kGather: break;
  }
  // clang-format on
  Unreachable();
}

}  // namespace tdreduce
