#pragma once

#include "absl/status/statusor.h"
#include "engine/backend.h"
#include "engine/placement/rates.h"

namespace tdreduce {

// Times a program of each kind of work on both backends, through the calls that requests take. Each
// grows until it is long enough to time, so a slow device does not make this slow.
absl::StatusOr<Rates> MeasureRates(Backend& cpu, Backend& gpu);

}  // namespace tdreduce
