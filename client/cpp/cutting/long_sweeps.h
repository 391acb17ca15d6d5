#pragma once

#include "client/cpp/cutting/assembly.h"

namespace tdreduce {
inline namespace sdk {

// Fills `result` for a softmax or a running op whose cells are too long for a message. The server
// does all that adds up or compares within a piece. What joins the pieces is applied here, in
// float64 or int64, so that results are still rounded once.
absl::Status RunLongSweep(const Rpcs& rpcs, const Budget& budget, const Reduction& reduction,
                          const Job& job, const Tensor& result, Assembly& assembly);

}  // namespace sdk
}  // namespace tdreduce
