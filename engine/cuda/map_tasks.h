#pragma once

#include <cstdint>
#include <vector>

#include "engine/cuda/addresses.h"
#include "engine/cuda/kernels/map.h"
#include "engine/cuda/tables.h"
#include "engine/cuda/tiling.h"
#include "engine/plan/formula.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::gpu {

// Completes `task`, which already says which elements to write and where, and adds it to `tasks`.
template <class Uploader>
void AddMapTask(MapTask task, const Formula& formula, const Addresses& addresses,
                Uploader& uploader, TaskList<MapTask>& tasks) {
  std::vector<Operation> operations;
  operations.reserve(formula.code.size());
  for (const Instruction& instruction : formula.code) {
    Operation& operation = operations.emplace_back(Operation{instruction});
    if (instruction.input >= 0) operation.input = addresses.inputs[instruction.input];
    if (instruction.walk >= 0) operation.walk = PutRuns(uploader, formula.walks[instruction.walk]);
  }
  task.operations = uploader.Put(operations);
  task.operation_count = static_cast<int32_t>(operations.size());
  const RegisterFile file = ChooseRegisterFile(formula.registers);
  task.shallow_threads = file.shallow_threads;
  tasks.Add(task, CeilDiv(task.count, kMapBlockElements), file.bytes);
}

}  // namespace tdreduce::gpu
