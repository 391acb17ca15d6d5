#pragma once

#include <memory>

#include "engine/backend.h"
#include "engine/cuda/context.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/slot_pool.h"
#include "engine/plan/program.h"

namespace tdreduce::gpu {

// A run takes all its device memory first, so one that does not fit fails with RESOURCE_EXHAUSTED
// before it does any work. `handshake` is as in DeviceMemory. The arguments must outlive the
// executable.
std::unique_ptr<Executable> MakeExecutable(const Program& program, const Granularity& granularity,
                                           Context& context, SlotPool& pool,
                                           cudaStream_t handshake);

}  // namespace tdreduce::gpu
