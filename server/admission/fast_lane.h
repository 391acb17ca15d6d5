#pragma once

#include <cstdint>

#include "engine/plan/program.h"

// Some threads are kept for brief calls, so that those never wait behind long ones.
namespace tdreduce::server {

// The most that a brief call may ask for. Each keeps its phase to some tens of milliseconds.
inline constexpr int64_t kBriefReductions = 32;
inline constexpr int64_t kBriefPlanBytes = 8 << 20;
inline constexpr int64_t kBriefElements = 2 << 20;

// Whether it reads, computes and writes at most about kBriefElements.
bool IsBrief(const Program& program);

}  // namespace tdreduce::server
