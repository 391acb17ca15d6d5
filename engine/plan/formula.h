#pragma once

#include <cstdint>
#include <vector>

#include "engine/stats/instruction.h"
#include "engine/tensor/layout.h"

namespace tdreduce {

// The most instructions in a formula, and so the most registers. The planner cuts longer chains.
inline constexpr int kMaxInstructions = 128;

// A fused chain of elementwise work: straight-line code that gives element e of a tensor from e
// alone. The last instruction's result is the element.
struct Formula {
  // It has at least one instruction. None writes a register that it reads.
  std::vector<Instruction> code;
  // For kPosition and kLoad. Each spans all of the formula's elements, with strides of 0 or more.
  std::vector<Runs> walks;
  int32_t registers = 1;
};

}  // namespace tdreduce
