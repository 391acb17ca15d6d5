#include "engine/cpu/map/interpreter.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

// Three quarters of the smallest L1 cache in use, in words.
constexpr int64_t kRegisterWords = 3072;
// Shorter runs are gathered, since finding where one begins costs as much as gathering this many.
constexpr int64_t kMinRun = 32;
// The same for rows of a window, each of which would be a strip.
constexpr int64_t kMinRow = 64;

bool IsDense(const Runs& walk) { return walk.size() == 1 && walk.front().stride == 1; }

RegisterValue Repeated(uint64_t word, uint64_t* space) {
  std::fill_n(space, kMaxLanes, word);
  return {space, RegisterValue::kRepeated};
}

template <class T>
void Pick(const std::byte* from, const int64_t* offsets, int64_t count, void* to) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<T*>(to) + i, from + offsets[i] * sizeof(T), sizeof(T));
  }
}

}  // namespace

void Interpreter::Open(const Stage& stage, const Formula& formula, const InputBuffer** prefetched) {
  strip_ =
      std::clamp(kRegisterWords / formula.registers / kMaxLanes * kMaxLanes, kMinStrip, kMaxStrip);
  step_count_ = 0;
  absl::InlinedVector<const InputBuffer*, 4> sequential;
  widen_floats_ = WidenerFor(DType::kFloat32, TileType::kDouble);
  for (const Instruction& instruction : formula.code) {
    Step& step = steps_[step_count_++] = {&instruction, InstructionKernelFor(instruction.opcode)};
    if (step.kernel != nullptr) continue;
    const DType dtype = instruction.dtype;
    const TileType type = IsFloat(dtype) ? TileType::kDouble : TileType::kInt64;
    step.narrow = NarrowerFor(type, dtype);
    step.widen =
        instruction.opcode != Opcode::kToReal
            ? WidenerFor(dtype, type)
            : WidenerFor(dtype == DType::kUInt64 ? dtype : DType::kInt64, TileType::kDouble);
    if (instruction.input >= 0) step.input = &stage.inputs[instruction.input];
    if (instruction.walk >= 0) step.walk = &formula.walks[instruction.walk];
    if (instruction.opcode == Opcode::kLoad && IsDense(*step.walk))
      sequential.push_back(step.input);
  }
  if (prefetched != nullptr && !sequential.empty()) {
    *prefetched = sequential.back();
    sequential.pop_back();
  }
  if (!sequential.empty()) SharePrefetching(sequential);
}

// Each kernel prefetches a part of one input. A squared error then runs at 0.75 of read speed, and
// without prefetching at 0.6.
void Interpreter::SharePrefetching(std::span<const InputBuffer* const> sequential) {
  absl::InlinedVector<Step*, 16> sharers;
  for (Step& step : std::span(steps_).first(step_count_)) {
    if (step.kernel != nullptr) sharers.push_back(&step);
  }
  const int64_t count = std::ssize(sequential);
  for (int64_t i = 0; i < std::ssize(sharers); ++i) {
    Step& step = *sharers[i];
    step.prefetched = sequential[i % count];
    step.part = i / count;
    const int64_t parts = CeilDiv(std::ssize(sharers) - i % count, count);
    step.step_bytes = CeilDiv(kMaxLanes * SizeOf(step.prefetched->dtype), parts);
  }
}

Ahead Interpreter::AheadOf(const Step& step, const Strip& strip) {
  const int64_t first = strip.range.begin + strip.ahead;
  if (step.prefetched == nullptr || strip.ahead == 0 ||
      first + kTileElements > step.prefetched->elements) {
    return {reinterpret_cast<const std::byte*>(&step)};  // Any address that is in cache.
  }
  const int64_t part_bytes = step.step_bytes * (strip.range.size() / kMaxLanes);
  return {step.prefetched->data + first * SizeOf(step.prefetched->dtype) + step.part * part_bytes,
          step.step_bytes};
}

void Interpreter::Evaluate(const Window& window, std::byte* results) {
  auto* words = reinterpret_cast<uint64_t*>(results);
  if (window.contiguous()) {
    return EvaluateAll({{window.offset, window.offset + window.elements()}, nullptr, kTileElements},
                       words);
  }
  int64_t* position = positions_;
  if (window.gathered()) {
    for (const int64_t outer : window.outer_offsets) {
      const int64_t base = window.offset + outer;
      for (const int64_t inner : window.inner_offsets) *position++ = base + inner;
    }
  } else {
    for (int64_t row = 0; row < window.rows; ++row) {
      const int64_t first = window.offset + row * window.stride;
      if (window.width >= kMinRow) {
        EvaluateAll({{first, first + window.width}, nullptr, window.rows * window.stride},
                    words + row * window.width);
      } else {
        std::iota(position, position + window.width, first);
        position += window.width;
      }
    }
  }
  EvaluateAll({{0, position - positions_}, positions_}, words);
}

void Interpreter::EvaluateAll(Strip all, uint64_t* results) {
  for (int64_t first = all.range.begin; first < all.range.end; first += strip_) {
    const Strip strip{{first, std::min(first + strip_, all.range.end)}, all.positions, all.ahead};
    for (const Step& step : steps().first(step_count_ - 1)) {
      const int to = step.instruction->to;
      registers_[to] = Execute(step, strip, SpaceOf(to));
    }
    const RegisterValue last = Execute(steps().back(), strip, results);
    if (last.form == RegisterValue::kRepeated) {
      std::fill_n(results + 1, strip.range.size() - 1, *results);
    } else if (last.form == RegisterValue::kFloats) {
      widen_floats_(last.data, strip.range.size(), results);
    } else if (last.data != results) {
      std::memcpy(results, last.data, strip.range.size() * sizeof(uint64_t));
    }
    results += strip.range.size();
  }
}

RegisterValue Interpreter::Execute(const Step& step, const Strip& strip, uint64_t* space) {
  const Instruction& instruction = *step.instruction;
  const Opcode opcode = instruction.opcode;
  if (opcode == Opcode::kConstant) return Repeated(instruction.immediate, space);
  if (opcode == Opcode::kLoad) return Load(step, strip, space);
  if (opcode == Opcode::kPosition) {
    if (step.walk->empty()) return Repeated(0, space);
    return {OffsetsAlong(*step.walk, strip, reinterpret_cast<int64_t*>(space))};
  }
  bool varies = false;
  const uint8_t operands[] = {instruction.a, instruction.b, instruction.c};
  for (const uint8_t number : std::span(operands, OperandsOf(opcode))) {
    RegisterValue& operand = registers_[number];
    varies |= operand.form != RegisterValue::kRepeated;
    if (operand.form != RegisterValue::kFloats || TakesFloats(opcode)) continue;
    widen_floats_(operand.data, strip.range.size(), SpaceOf(number));
    operand = {SpaceOf(number)};
  }
  const void* a = registers_[instruction.a].data;
  const int64_t count = varies ? strip.range.size() : kMaxLanes;
  if (step.kernel != nullptr) {
    step.kernel(instruction, registers_.data(), count, AheadOf(step, strip), space);
  } else if (opcode == Opcode::kGather) {
    Gather(step, static_cast<const int64_t*>(a), count, space);
  } else if (opcode == Opcode::kToReal) {
    step.widen(a, count, space);
  } else {
    step.narrow(a, count, narrow_);
    step.widen(narrow_, count, space);
  }
  return {space, varies ? RegisterValue::kWords : RegisterValue::kRepeated};
}

RegisterValue Interpreter::Load(const Step& step, const Strip& strip, uint64_t* space) {
  const Runs& walk = *step.walk;
  const int64_t size = SizeOf(step.input->dtype);
  const auto word_at = [&](int64_t offset) {
    step.widen(step.input->data + offset * size, 1, space);
    return *space;
  };
  const Run inner = Innermost(walk);
  if (walk.empty() || (walk.size() == 1 && inner.stride == 0)) return Repeated(word_at(0), space);
  const Range range = strip.range;
  if (strip.positions != nullptr || inner.stride > 1 || (walk.size() > 1 && inner.size < kMinRun)) {
    Gather(step, OffsetsAlong(walk, strip, reinterpret_cast<int64_t*>(space)), range.size(), space);
    return {space};
  }
  const RegisterValue loaded{space};
  for (Range piece{0, range.begin}; piece.end < range.end; space += piece.size()) {
    piece = PieceAt(walk, piece.end, range);
    const int64_t offset = OffsetOf(walk, piece.begin);
    const bool whole = piece.size() == range.size();
    const bool in_place =
        whole && offset + RoundUp(range.size(), kMaxLanes) <= step.input->elements;
    if (inner.stride == 0) {
      if (whole) return Repeated(word_at(offset), space);
      std::fill_n(space, piece.size(), word_at(offset));
    } else if (in_place && size == 8) {
      return {step.input->data + offset * size};
    } else if (in_place && step.input->dtype == DType::kFloat32) {
      return {step.input->data + offset * size, RegisterValue::kFloats};
    } else {
      step.widen(step.input->data + offset * size, piece.size(), space);
    }
  }
  return loaded;
}

// `offsets` may be `space`.
void Interpreter::Gather(const Step& step, const int64_t* offsets, int64_t count, uint64_t* space) {
  const int64_t size = SizeOf(step.input->dtype);
  if (size == 8) return Pick<uint64_t>(step.input->data, offsets, count, space);
  const auto pick = size == 1 ? Pick<uint8_t> : size == 2 ? Pick<uint16_t> : Pick<uint32_t>;
  pick(step.input->data, offsets, count, narrow_);
  step.widen(narrow_, count, space);
}

const int64_t* Interpreter::OffsetsAlong(const Runs& walk, const Strip& strip, int64_t* space) {
  const int64_t* positions = space;
  if (strip.positions != nullptr) {
    positions = strip.positions + strip.range.begin;
  } else {
    std::iota(space, space + strip.range.size(), strip.range.begin);
  }
  if (IsDense(walk)) return positions;
  OffsetsOf(walk, positions, strip.range.size(), space);
  return space;
}

}  // namespace tdreduce::cpu
