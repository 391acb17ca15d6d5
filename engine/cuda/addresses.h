#pragma once

#include <cstddef>
#include <vector>

#include "engine/plan/program.h"

namespace tdreduce::gpu {

// Whether all the program's tensors stay on the device while it runs. Otherwise it has one stage,
// whose reduce steps are streamed from host memory.
inline bool IsExpression(const Program& program) {
  return !program.earlier.empty() || !program.formulas.empty();
}

// The device addresses of the inputs and outputs of one stage of an expression.
struct Addresses {
  std::vector<const std::byte*> inputs;  // Null for a formula.
  std::vector<std::byte*> outputs;
};

}  // namespace tdreduce::gpu
