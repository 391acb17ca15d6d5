#pragma once

#include "engine/plan/program.h"

namespace tdreduce::core {

// About how many elements a program reads, computes and writes, each counted once for every
// statistic or instruction. In floating point, since a product of sizes can pass int64's range.
double WorkOf(const Program& program);

}  // namespace tdreduce::core
