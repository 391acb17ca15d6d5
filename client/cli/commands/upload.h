#pragma once

#include "client/cli/input/input.h"
#include "client/cli/options/arguments.h"
#include "engine/core/source.h"
#include "tdreduce/client.h"

namespace tdreduce::cli {

// Makes the call that the command stands for. DATA_LOSS means that a file could not be read, or
// changed meanwhile. `sink` is as in Executor::Run.
absl::StatusOr<Reply> Upload(const Arguments& arguments, const Input& input, const Client& client,
                             core::Sink* sink = nullptr);

}  // namespace tdreduce::cli
