#pragma once

#include <cstdint>

#include "engine/cpu/tile.h"
#include "engine/plan/layout.h"
#include "engine/stats/instruction.h"

// The SIMD kernels of the interpreter. They read and write whole blocks of kMaxLanes words, however
// few of the last block count.
namespace tdreduce::cpu {

// A register's value for each element of a strip.
struct Operand {
  const uint64_t* words = nullptr;
  bool varies = true;  // Otherwise there is one block, whose words are all the same.
};

using InstructionKernel = void (*)(const Instruction& instruction, const Operand* registers,
                                   int64_t count, uint64_t* results);

// Null for the opcodes that read memory or only convert.
InstructionKernel InstructionKernelFor(Opcode opcode);

// Writes OffsetOf(walk, position) for each position. Both are below kMaxElements. There is a run.
void OffsetsOf(const Runs& walk, const int64_t* positions, int64_t count, int64_t* offsets);

}  // namespace tdreduce::cpu
