#pragma once

#include <memory>

#include "engine/backend.h"

namespace tdreduce {

// A backend that computes on `threads` threads; 0 means AvailableCpus(). Results do not depend on
// the number.
std::unique_ptr<Backend> MakeCpuBackend(int threads = 0);

}  // namespace tdreduce
