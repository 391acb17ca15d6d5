#pragma once

#include "client/cpp/cutting/assembly.h"

// Softmax and the running ops, whose results have the input's shape.
namespace tdreduce {
inline namespace sdk {

// How often the job's input is sent.
int64_t SweepPasses(const Budget& budget, const Job& job);

absl::Status RunSweeps(const Rpcs& rpcs, const Budget& budget, const JobGroup& group,
                       Assembly& assembly);

}  // namespace sdk
}  // namespace tdreduce
