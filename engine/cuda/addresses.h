#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "engine/plan/program.h"

namespace tdreduce::gpu {

// Whether the program reads or writes a tensor that lies on the GPU.
inline bool HasResident(const Program& program) {
  const auto is_resident = [](const auto& buffer) { return buffer.resident != nullptr; };
  const auto reads = [&](const Stage& stage) {
    return std::ranges::any_of(stage.inputs, is_resident);
  };
  return reads(program) || std::ranges::any_of(program.earlier, reads) ||
         std::ranges::any_of(program.outputs, is_resident);
}

// Whether the device holds all the program's tensors while it runs. Otherwise it has one stage,
// whose reduce steps are streamed from host memory.
inline bool IsHeld(const Program& program) {
  return !program.earlier.empty() || !program.formulas.empty() || HasResident(program);
}

// The device addresses of the inputs and outputs of one stage of a held program.
struct Addresses {
  std::vector<const std::byte*> inputs;  // Null for a formula.
  std::vector<std::byte*> outputs;
};

}  // namespace tdreduce::gpu
