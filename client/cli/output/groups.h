#pragma once

#include <ostream>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "client/cli/options/arguments.h"

// Prints the results of groupby. The last result holds the keys, which are shown as the text or
// dates that they were in the file.
namespace tdreduce::cli {

// A table with a row for each group. Returns false, and prints nothing, if the results have no
// such rows or are too many to stand side by side.
bool PrintGroups(std::span<const Result> results, const Arguments& arguments, std::ostream& out);

// The first keys, in about 60 characters.
std::string BriefKeys(const Tensor& keys, const std::string& key_type);

absl::Status WriteGroupsJson(std::span<const Result> results, const std::string& key_type,
                             std::ostream& out);

}  // namespace tdreduce::cli
