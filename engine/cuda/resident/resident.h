#pragma once

#include <memory>

#include "engine/backend.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/slot.h"
#include "engine/plan/program.h"

namespace tdreduce::gpu {

// An executable for the program's segment, select, normalize and scan steps, or null if it has
// none. Their inputs and outputs are on the device all at once; if they do not fit, a run fails
// with RESOURCE_EXHAUSTED before it does any work. The arguments must outlive it.
std::unique_ptr<Executable> MakeResident(const Program& program, const Granularity& granularity,
                                         Context& context, SlotPool& pool);

}  // namespace tdreduce::gpu
