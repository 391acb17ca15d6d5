#include "engine/cpu/interpreter.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tdreduce::cpu {
namespace {

// Half of the smallest L1 cache in use, in words.
constexpr int64_t kRegisterWords = 2048;
// Shorter runs are gathered, since finding where one begins costs as much as gathering this many.
constexpr int64_t kMinRun = 32;
// The same for rows of a window, each of which would be a strip.
constexpr int64_t kMinRow = 64;

Operand Repeated(uint64_t word, uint64_t* space) {
  std::fill_n(space, kMaxLanes, word);
  return {space, /*varies=*/false};
}

template <class T>
void Pick(const std::byte* from, const int64_t* offsets, int64_t count, void* to) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(static_cast<T*>(to) + i, from + offsets[i] * sizeof(T), sizeof(T));
  }
}

}  // namespace

void Interpreter::Open(const Stage& stage, const Formula& formula) {
  strip_ =
      std::clamp(kRegisterWords / formula.registers / kMaxLanes * kMaxLanes, kMinStrip, kMaxStrip);
  step_count_ = 0;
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
  }
}

void Interpreter::Evaluate(const Window& window, std::byte* results) {
  auto* words = reinterpret_cast<uint64_t*>(results);
  if (window.contiguous()) {
    return EvaluateAll({{window.offset, window.offset + window.elements()}}, words);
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
        EvaluateAll({{first, first + window.width}}, words + row * window.width);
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
    const Strip strip{{first, std::min(first + strip_, all.range.end)}, all.positions};
    for (const Step& step : steps().first(step_count_ - 1)) {
      const int to = step.instruction->to;
      registers_[to] = Execute(step, strip, register_space_ + to * strip_);
    }
    const Operand last = Execute(steps().back(), strip, results);
    if (!last.varies) {
      std::fill_n(results, strip.range.size(), *last.words);
    } else if (last.words != results) {
      std::memcpy(results, last.words, strip.range.size() * sizeof(uint64_t));
    }
    results += strip.range.size();
  }
}

Operand Interpreter::Execute(const Step& step, const Strip& strip, uint64_t* space) {
  const Instruction& instruction = *step.instruction;
  const Opcode opcode = instruction.opcode;
  if (opcode == Opcode::kConstant) return Repeated(instruction.immediate, space);
  if (opcode == Opcode::kLoad) return Load(step, strip, space);
  if (opcode == Opcode::kPosition) {
    if (step.walk->empty()) return Repeated(0, space);
    const int64_t* offsets = OffsetsAlong(*step.walk, strip, reinterpret_cast<int64_t*>(space));
    return {reinterpret_cast<const uint64_t*>(offsets)};
  }
  const Operand a = registers_[instruction.a];
  const bool varies = a.varies || (OperandsOf(opcode) > 1 && registers_[instruction.b].varies) ||
                      (OperandsOf(opcode) > 2 && registers_[instruction.c].varies);
  const int64_t count = varies ? strip.range.size() : kMaxLanes;
  if (step.kernel != nullptr) {
    step.kernel(instruction, registers_.data(), count, space);
  } else if (opcode == Opcode::kGather) {
    Gather(step, reinterpret_cast<const int64_t*>(a.words), count, space);
  } else if (opcode == Opcode::kToReal) {
    step.widen(a.words, count, space);
  } else {
    step.narrow(a.words, count, narrow_);
    step.widen(narrow_, count, space);
  }
  return {space, varies};
}

Operand Interpreter::Load(const Step& step, const Strip& strip, uint64_t* space) {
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
  const Operand loaded{space};
  for (Range piece{0, range.begin}; piece.end < range.end; space += piece.size()) {
    piece = PieceAt(walk, piece.end, range);
    const int64_t offset = OffsetOf(walk, piece.begin);
    const bool whole = piece.size() == range.size();
    if (inner.stride == 0) {
      if (whole) return Repeated(word_at(offset), space);
      std::fill_n(space, piece.size(), word_at(offset));
    } else if (whole && size == 8 && range.size() % kMaxLanes == 0) {
      return {reinterpret_cast<const uint64_t*>(step.input->data) + offset};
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
  if (walk.size() == 1 && walk.front().stride == 1) return positions;
  OffsetsOf(walk, positions, strip.range.size(), space);
  return space;
}

}  // namespace tdreduce::cpu
