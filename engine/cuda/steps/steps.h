#pragma once

#include "absl/status/status.h"
#include "engine/cuda/granularity.h"
#include "engine/cuda/steps/command_list.h"
#include "engine/support/cancellation.h"

// Each adds all the stage's steps of one kind to the command list. They share their launches.
namespace tdreduce::gpu {

// Groups the rows of every routing on the host, unless the list is a dry run.
absl::Status AddSegmentSteps(CommandList& commands, const Cancellation& cancellation);
void AddMapSteps(CommandList& commands);
void AddWideSteps(CommandList& commands);
void AddNormalizeSteps(CommandList& commands, const Granularity& granularity);
void AddScanSteps(CommandList& commands, const Granularity& granularity);
void AddSelectSteps(CommandList& commands, const Granularity& granularity);

}  // namespace tdreduce::gpu
