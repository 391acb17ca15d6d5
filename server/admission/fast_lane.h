#pragma once

#include <cstdint>

#include "engine/plan/program.h"

// Some threads are kept for fast-lane calls, so that those never wait behind long ones.
namespace tdreduce::server {

// The most that a fast-lane call may ask for. Each keeps its phase to some tens of milliseconds.
inline constexpr int64_t kFastLaneReductions = 32;
inline constexpr int64_t kFastLanePlanBytes = 8 << 20;
inline constexpr int64_t kFastLaneElements = 2 << 20;

// Whether it reads, computes and writes at most about kFastLaneElements.
bool FitsFastLane(const Program& program);

}  // namespace tdreduce::server
