#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace tdreduce {

// Asks whoever keeps a budget for this many more bytes, before they are allocated. It may block,
// and its error ends the work. An empty one is never called.
using Reserve = std::function<absl::Status(int64_t bytes)>;

}  // namespace tdreduce
