#pragma once

#include "absl/status/status.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/resident/command_list.h"
#include "engine/support/cancellation.h"

// Each adds all the stage's steps of one kind to the script. They share their launches.
namespace tdreduce::gpu {

// Groups the rows of every routing on the host, unless the script is a draft.
absl::Status AddSegmentSteps(Script& script, const Cancellation& cancellation);
void AddMapSteps(Script& script);
void AddNormalizeSteps(Script& script, const Granularity& granularity);
void AddScanSteps(Script& script, const Granularity& granularity);
void AddSelectSteps(Script& script, const Granularity& granularity);

}  // namespace tdreduce::gpu
