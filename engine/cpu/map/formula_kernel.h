#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/cpu/simd/tile.h"
#include "engine/stats/instruction.h"
#include "engine/tensor/layout.h"

// The SIMD kernels of the interpreter. They read and write whole blocks of kMaxLanes words, however
// few of the last block count.
namespace tdreduce::cpu {

// A register's value for each element of a strip. Two words, so that it is returned in registers.
struct RegisterValue {
  enum Form : uint8_t {
    kWords,     // A double or an int64 for each element.
    kRepeated,  // One block of words that are all the same.
    kFloats,    // A float32 input that is yet to be widened.
  };

  const void* data = nullptr;
  Form form = kWords;
};

// Memory for a kernel to prefetch as it goes: `step` bytes, up to 128, for each block.
struct Ahead {
  const std::byte* address = nullptr;
  int64_t step = 0;
};

using InstructionKernel = void (*)(const Instruction& instruction, const RegisterValue* registers,
                                   int64_t count, Ahead ahead, uint64_t* results);

// Whether the opcode's kernel widens kFloats as it goes. Cheap formulas are bound by their stores,
// and this halves those of a squared error.
constexpr bool TakesFloats(Opcode opcode) {
  return opcode == Opcode::kAdd || opcode == Opcode::kSub || opcode == Opcode::kMul;
}

// Null for the opcodes that read memory or only convert.
InstructionKernel InstructionKernelFor(Opcode opcode);

// Writes OffsetOf(walk, position) for each position. Both are below kMaxElements. There is a run.
void OffsetsOf(const Runs& walk, const int64_t* positions, int64_t count, int64_t* offsets);

}  // namespace tdreduce::cpu
