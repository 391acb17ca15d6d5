#pragma once

#include "absl/status/status.h"
#include "engine/backend.h"

namespace tdreduce {

// Runs a few reductions of each kind of step and access pattern on both backends. Fails with the
// first result that differs by more than rounding, or with the error that `tested` gave.
absl::Status SelfTest(Backend& tested, Backend& trusted);

}  // namespace tdreduce
