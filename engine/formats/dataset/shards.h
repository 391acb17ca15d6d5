#pragma once

#include <string>
#include <vector>

#include "client/cli/options/arguments.h"
#include "engine/formats/tensor_reader.h"

namespace tdreduce::cli {

struct Shard {
  std::string name;  // Of its file.
  formats::LazyValue value;
  bool is_json = false;  // Then its dtypes only tell what the numbers happened to be.
  formats::RowLabels labels = {};
};

struct JoinedShards {
  formats::LazyValue value;
  std::string summary;  // What was done, such as "stacked 2 files ...". Empty if nothing was.
};

// Files that each hold one tensor, or all the same keys, are joined along dim 0 or stacked. With
// kAuto, files without a key in common make one dict, and those that look like versions of one
// checkpoint are refused. Anything else is refused, with the name of a file.
absl::StatusOr<JoinedShards> JoinShards(const std::vector<Shard>& shards, Joining joining);

}  // namespace tdreduce::cli
