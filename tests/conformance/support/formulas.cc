#include "tests/conformance/support/formulas.h"

#include <algorithm>
#include <bit>

#include "engine/support/arithmetic.h"

namespace tdreduce::testing {

InputBuffer BufferOf(const Array& array) {
  return {static_cast<const std::byte*>(array.tensor().data), array.dtype(), array.size()};
}

Runs BroadcastWalk(const Shape& from, const Shape& to) {
  Runs walk;
  int64_t stride = 1;
  for (size_t dim = to.size(); dim-- > 0;) {
    if (to[dim] == 1) continue;
    const Run run{to[dim], from[dim] == 1 ? 0 : stride};
    if (!walk.empty() && run.stride == walk.back().size * walk.back().stride) {
      walk.back().size *= run.size;
    } else {
      walk.push_back(run);
    }
    stride *= from[dim];
  }
  std::reverse(walk.begin(), walk.end());
  return walk;
}

int32_t AddOutput(Stage& stage, DType dtype, int64_t elements, int64_t& block_bytes) {
  stage.outputs.push_back({block_bytes, dtype, elements});
  block_bytes += RoundUp(stage.outputs.back().bytes(), kOutputAlignment);
  return static_cast<int32_t>(stage.outputs.size() - 1);
}

uint8_t FormulaWriter::Real(double value) {
  return Add({.immediate = std::bit_cast<uint64_t>(value)});
}

uint8_t FormulaWriter::Position(const Runs& walk) {
  return Add({.opcode = Opcode::kPosition, .real = false, .walk = AddWalk(walk)});
}

uint8_t FormulaWriter::Load(const InputBuffer& input, const Runs& walk) {
  return Add({Opcode::kLoad, input.dtype, IsFloat(input.dtype), 0, 0, 0, 0, AddInput(input),
              AddWalk(walk)});
}

uint8_t FormulaWriter::Gather(const InputBuffer& input, uint8_t offset) {
  return Add(
      {Opcode::kGather, input.dtype, IsFloat(input.dtype), 0, offset, 0, 0, AddInput(input)});
}

uint8_t FormulaWriter::Apply(Opcode opcode, std::initializer_list<uint8_t> operands, DType dtype,
                             uint64_t immediate) {
  uint8_t from[3] = {};
  std::ranges::copy(operands, from);
  bool real = opcode < Opcode::kEqual && opcode != Opcode::kToInteger && opcode != Opcode::kWrap;
  if (opcode == Opcode::kSelect) real = formula_.code[from[1]].real;
  return Add({opcode, dtype, real, 0, from[0], from[1], from[2], -1, -1, immediate});
}

void FormulaWriter::WriteTo(int32_t output) { stage_.map_steps.push_back({Finish(), output}); }

InputBuffer FormulaWriter::AsInput() {
  return {.dtype = formula_.code.back().real ? DType::kFloat64 : DType::kInt64,
          .elements = elements_,
          .formula = Finish()};
}

uint8_t FormulaWriter::Add(Instruction instruction) {
  instruction.to = static_cast<uint8_t>(formula_.code.size());
  formula_.code.push_back(instruction);
  formula_.registers = instruction.to + 1;
  return instruction.to;
}

int32_t FormulaWriter::AddWalk(const Runs& walk) {
  formula_.walks.push_back(walk);
  return static_cast<int32_t>(formula_.walks.size() - 1);
}

int32_t FormulaWriter::AddInput(const InputBuffer& input) {
  stage_.inputs.push_back(input);
  return static_cast<int32_t>(stage_.inputs.size() - 1);
}

int32_t FormulaWriter::Finish() {
  stage_.formulas.push_back(formula_);
  return static_cast<int32_t>(stage_.formulas.size() - 1);
}

}  // namespace tdreduce::testing
