#pragma once

#include <ostream>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "client/cli/options/arguments.h"

// The results of groupby, whose last is the keys. Those are shown as the text or dates they were.
namespace tdreduce::cli {

// A table with a row for each group. Returns false, and prints nothing, if the results have no
// such rows or are too many to stand side by side.
bool PrintGroups(std::span<const Result> results, const Arguments& arguments, std::ostream& out);

// The first keys, in about 60 characters.
std::string BriefKeys(const Tensor& keys, const std::string& key_type);

absl::Status WriteGroupsJson(std::span<const Result> results, const std::string& key_type,
                             std::ostream& out);

}  // namespace tdreduce::cli
