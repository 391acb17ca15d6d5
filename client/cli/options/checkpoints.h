#pragma once

#include <optional>
#include <string>

#include "client/cli/options/arguments.h"

namespace tdreduce::cli {

// Checks and completes what describe, diff and average take. `sort` is --sort as it was typed.
absl::Status ParseCheckpointOptions(const std::optional<std::string>& sort, Arguments& arguments);

}  // namespace tdreduce::cli
