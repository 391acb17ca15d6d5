#include "engine/cpu/map/formula_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/map/formula_kernel.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

using V = Vector<double>;
constexpr int64_t kN = kLanes<double>;
constexpr Tag<double> kTag;
constexpr uint64_t kUnused[kMaxLanes] = {};

// Registers pass as doubles, whatever they hold.
HWY_INLINE Vector<int64_t> Integer(V v) { return hn::BitCast(Tag<int64_t>(), v); }
HWY_INLINE V Word(Vector<int64_t> v) { return hn::BitCast(kTag, v); }
template <class AnyMask>
HWY_INLINE V Truth(AnyMask mask) {
  return hn::IfThenElseZero(hn::RebindMask(kTag, mask), SplatBits<double>(1));
}

// The vector form of Compute.
template <Opcode kOpcode>
HWY_INLINE V Apply(V a, V b, V c) {
  using enum Opcode;
  if constexpr (kOpcode == kNeg) return hn::Neg(a);
  if constexpr (kOpcode == kAbs) return hn::AndNot(hn::SignBit(kTag), a);
  if constexpr (kOpcode == kSqrt) return hn::Sqrt(a);
  if constexpr (kOpcode == kFloor) return hn::CopySign(hn::Floor(a), a);
  if constexpr (kOpcode == kNearest) return hn::CopySign(hn::Round(a), a);
  if constexpr (kOpcode == kExp) return FullExp(a);
  if constexpr (kOpcode == kExpm1) return FullExpm1(a);
  if constexpr (kOpcode == kLog1p) return FullLog1p(a);
  if constexpr (kOpcode == kLog) return FullLog(a);
  if constexpr (kOpcode == kSin || kOpcode == kCos) return SinOrCos<kOpcode == kCos>(a);
  if constexpr (kOpcode == kTanh) return FullTanh(a);
  if constexpr (kOpcode == kSigmoid) return FullSigmoid(a);
  if constexpr (kOpcode == kPow) return FullPow(a, b);
  if constexpr (kOpcode == kAdd) return a + b;
  if constexpr (kOpcode == kSub) return a - b;
  if constexpr (kOpcode == kMul) return a * b;
  if constexpr (kOpcode == kDiv) return a / b;
  if constexpr (kOpcode == kChain) return hn::IfThenZeroElse(a == Splat<double>(0), a * b);
  if constexpr (kOpcode == kMinimum) return hn::IfThenElse(hn::Or(b < a, hn::IsNaN(b)), b, a);
  if constexpr (kOpcode == kMaximum) return hn::IfThenElse(hn::Or(b > a, hn::IsNaN(b)), b, a);
  if constexpr (kOpcode == kEqual) return Truth(a == b);
  if constexpr (kOpcode == kLess) return Truth(a < b);
  if constexpr (kOpcode == kLessEqual) return Truth(a <= b);
  if constexpr (kOpcode == kIntegerAdd) return Word(Integer(a) + Integer(b));
  if constexpr (kOpcode == kIntegerSub) return Word(Integer(a) - Integer(b));
  if constexpr (kOpcode == kIntegerEqual) return Truth(Integer(a) == Integer(b));
  if constexpr (kOpcode == kIntegerLess) return Truth(Integer(a) < Integer(b));
  return hn::IfThenElse(hn::RebindMask(kTag, Integer(a) == Splat<int64_t>(0)), c, b);
}

// Reads an operand block by block. One that is repeated stays where it is.
class Cursor {
 public:
  HWY_INLINE explicit Cursor(RegisterValue operand)
      : words_(static_cast<const uint64_t*>(operand.data)),
        step_(operand.form == RegisterValue::kRepeated ? 0 : kMaxLanes) {}

  HWY_INLINE V Load(int64_t i) const {
    return hn::BitCast(kTag, hn::LoadU(Tag<uint64_t>(), words_ + i));
  }
  HWY_INLINE uint64_t operator[](int64_t i) const { return words_[i]; }
  HWY_INLINE void Advance() { words_ += step_; }

 private:
  const uint64_t* words_;
  int64_t step_;
};

class FloatCursor {
 public:
  HWY_INLINE explicit FloatCursor(RegisterValue operand)
      : floats_(static_cast<const float*>(operand.data)) {}

  HWY_INLINE V Load(int64_t i) const { return LoadAs<double>(floats_ + i); }
  HWY_INLINE void Advance() { floats_ += kMaxLanes; }

 private:
  const float* floats_;
};

template <Opcode kOpcode, class A, class B>
HWY_INLINE void Sweep(A a, B b, Cursor c, int64_t count, Ahead ahead,
                      uint64_t* HWY_RESTRICT results) {
  for (const uint64_t* end = results + count; results < end; results += kMaxLanes) {
    __builtin_prefetch(ahead.address, /*rw=*/0, /*locality=*/2);
    if (ahead.step > 64) __builtin_prefetch(ahead.address + 64, /*rw=*/0, /*locality=*/2);
    ahead.address += ahead.step;
#pragma GCC unroll 2
    for (int64_t i = 0; i < kMaxLanes; i += kN) {
      const V result = Apply<kOpcode>(a.Load(i), b.Load(i), c.Load(i));
      hn::StoreU(hn::BitCast(Tag<uint64_t>(), result), Tag<uint64_t>(), results + i);
    }
    a.Advance();
    b.Advance();
    c.Advance();
  }
}

template <Opcode kOpcode>
HWY_FLATTEN void ByVector(const Instruction& instruction, const RegisterValue* registers,
                          int64_t count, Ahead ahead, uint64_t* results) {
  const RegisterValue& a = registers[instruction.a];
  const RegisterValue& b = OperandsOf(kOpcode) > 1 ? registers[instruction.b] : a;
  const Cursor c(OperandsOf(kOpcode) > 2 ? registers[instruction.c]
                                         : RegisterValue{kUnused, RegisterValue::kRepeated});
  if constexpr (TakesFloats(kOpcode)) {
    if (a.form == RegisterValue::kFloats && b.form == RegisterValue::kFloats) {
      return Sweep<kOpcode>(FloatCursor(a), FloatCursor(b), c, count, ahead, results);
    }
    if (a.form == RegisterValue::kFloats) {
      return Sweep<kOpcode>(FloatCursor(a), Cursor(b), c, count, ahead, results);
    }
    if (b.form == RegisterValue::kFloats) {
      return Sweep<kOpcode>(Cursor(a), FloatCursor(b), c, count, ahead, results);
    }
  }
  Sweep<kOpcode>(Cursor(a), Cursor(b), c, count, ahead, results);
}

// For what most instruction sets cannot do with vectors.
template <Opcode kOpcode>
HWY_FLATTEN void ByLane(const Instruction& instruction, const RegisterValue* registers,
                        int64_t count, Ahead /*ahead*/, uint64_t* HWY_RESTRICT results) {
  const Instruction known{
      .opcode = kOpcode, .dtype = instruction.dtype, .immediate = instruction.immediate};
  Cursor a(registers[instruction.a]);
  Cursor b = OperandsOf(kOpcode) > 1 ? Cursor(registers[instruction.b]) : a;
  for (const uint64_t* end = results + count; results < end; results += kMaxLanes) {
    for (int64_t i = 0; i < kMaxLanes; ++i) results[i] = Compute(known, a[i], b[i], 0);
    a.Advance();
    b.Advance();
  }
}

InstructionKernel ChooseInstructionKernel(Opcode opcode) {
  using enum Opcode;
  // clang-format off
  switch (opcode) {
    case kUniform: return &ByLane<kUniform>;
    case kToInteger: return &ByLane<kToInteger>;
    case kIntegerMul: return &ByLane<kIntegerMul>;
    case kNeg: return &ByVector<kNeg>;
    case kAbs: return &ByVector<kAbs>;
    case kSqrt: return &ByVector<kSqrt>;
    case kFloor: return &ByVector<kFloor>;
    case kNearest: return &ByVector<kNearest>;
    case kExp: return &ByVector<kExp>;
    case kExpm1: return &ByVector<kExpm1>;
    case kLog1p: return &ByVector<kLog1p>;
    case kLog: return &ByVector<kLog>;
    case kSin: return &ByVector<kSin>;
    case kCos: return &ByVector<kCos>;
    case kTanh: return &ByVector<kTanh>;
    case kSigmoid: return &ByVector<kSigmoid>;
    case kPow: return &ByVector<kPow>;
    case kAdd: return &ByVector<kAdd>;
    case kSub: return &ByVector<kSub>;
    case kMul: return &ByVector<kMul>;
    case kDiv: return &ByVector<kDiv>;
    case kChain: return &ByVector<kChain>;
    case kMinimum: return &ByVector<kMinimum>;
    case kMaximum: return &ByVector<kMaximum>;
    case kEqual: return &ByVector<kEqual>;
    case kLess: return &ByVector<kLess>;
    case kLessEqual: return &ByVector<kLessEqual>;
    case kIntegerAdd: return &ByVector<kIntegerAdd>;
    case kIntegerSub: return &ByVector<kIntegerSub>;
    case kIntegerEqual: return &ByVector<kIntegerEqual>;
    case kIntegerLess: return &ByVector<kIntegerLess>;
    case kSelect: return &ByVector<kSelect>;
    case kConstant: case kPosition: case kLoad: case kGather: case kToReal: case kRound: case kWrap:
      break;
  }
  // clang-format on
  return nullptr;
}

// Vectors have no integer division, so this is done in doubles, which are exact here. A whole
// number below 2^52 is the mantissa of its sum with 2^52.
void FindOffsets(const Runs& walk, const int64_t* positions, int64_t count, int64_t* offsets) {
  struct Digit {
    double size;
    double inverse;
    double stride;
  };
  absl::InlinedVector<Digit, 4> digits;  // Innermost first.
  for (size_t r = walk.size() - 1; r > 0; --r) {
    const auto size = static_cast<double>(walk[r].size);
    digits.push_back({size, 1 / size, static_cast<double>(walk[r].stride)});
  }
  const V outer_stride = Splat<double>(static_cast<double>(walk.front().stride));
  const V shifter = Splat<double>(0x1p52);
  for (int64_t i = 0; i < count; i += kN) {
    V index = hn::Or(Word(LoadAs<int64_t>(positions + i)), shifter) - shifter;
    V offset = shifter;
    for (const Digit& digit : digits) {
      const V size = Splat<double>(digit.size);
      const V quotient = hn::Floor(index * Splat<double>(digit.inverse));
      const V rest = hn::NegMulAdd(quotient, size, index);
      // The quotient of an exact multiple may come out 1 short.
      const auto short_of = rest == size;
      offset = hn::MulAdd(hn::IfThenZeroElse(short_of, rest), Splat<double>(digit.stride), offset);
      index = quotient + hn::IfThenElseZero(short_of, Splat<double>(1));
    }
    offset = hn::MulAdd(index, outer_stride, offset);
    hn::StoreU(Integer(hn::Xor(offset, shifter)), Tag<int64_t>(), offsets + i);
  }
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(ChooseInstructionKernel);
InstructionKernel InstructionKernelFor(Opcode opcode) {
  return HWY_DYNAMIC_DISPATCH(ChooseInstructionKernel)(opcode);
}

HWY_EXPORT(FindOffsets);
void OffsetsOf(const Runs& walk, const int64_t* positions, int64_t count, int64_t* offsets) {
  HWY_DYNAMIC_DISPATCH(FindOffsets)(walk, positions, count, offsets);
}

}  // namespace tdreduce::cpu
#endif
