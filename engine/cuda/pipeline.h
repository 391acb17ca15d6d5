#pragma once

#include <memory>

#include "engine/backend.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/slot.h"
#include "engine/plan/program.h"

namespace tdreduce::gpu {

// An executable that sends the program's rounds through two slots in turn, so that one batch is
// copied while the other computes. Making it takes time in proportion to the number of sources.
// The arguments must outlive it.
std::unique_ptr<Executable> MakePipeline(const Program& program, const Granularity& granularity,
                                         Context& context, SlotPool& pool);

}  // namespace tdreduce::gpu
