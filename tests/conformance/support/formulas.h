#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "engine/plan/program.h"
#include "tests/conformance/support/arrays.h"

// Formulas written by hand, without the planner.
namespace tdreduce::testing {

// The array's elements as a program's input. The array must outlive the buffer's use.
InputBuffer BufferOf(const Array& array);

// The walk that broadcasts a tensor of shape `from` to `to`, which has the same rank.
Runs BroadcastWalk(const Shape& from, const Shape& to);

// Appends an output to the stage, at the end of a block of `block_bytes`, which grows.
int32_t AddOutput(Stage& stage, DType dtype, int64_t elements, int64_t& block_bytes);

// Writes one formula of a stage. Each instruction gets a new register, which it returns.
class FormulaWriter {
 public:
  FormulaWriter(Stage& stage, int64_t elements) : stage_(stage), elements_(elements) {}

  uint8_t Real(double value);
  uint8_t Position(const Runs& walk);
  uint8_t Load(const InputBuffer& input, const Runs& walk);
  uint8_t Load(const InputBuffer& input) { return Load(input, dense()); }
  uint8_t Gather(const InputBuffer& input, uint8_t offset);
  uint8_t Apply(Opcode opcode, std::initializer_list<uint8_t> operands,
                DType dtype = DType::kFloat64, uint64_t immediate = 0);

  // Either of these ends the formula. WriteTo makes it a map step into that output, and AsInput a
  // buffer that another step can read.
  void WriteTo(int32_t output);
  InputBuffer AsInput();

  Runs dense() const { return BroadcastWalk({elements_}, {elements_}); }
  Formula& formula() { return formula_; }

 private:
  uint8_t Add(Instruction instruction);
  int32_t AddWalk(const Runs& walk);
  int32_t AddInput(const InputBuffer& input);
  int32_t Finish();

  Stage& stage_;
  int64_t elements_;
  Formula formula_;
};

}  // namespace tdreduce::testing
