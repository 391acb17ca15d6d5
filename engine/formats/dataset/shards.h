#pragma once

#include <string>
#include <vector>

#include "engine/formats/dataset.h"
#include "engine/formats/reading.h"

namespace tdreduce::formats {

struct Shard {
  std::string name;  // Of its file or folder.
  LazyValue value = {};
  Findings findings = {};
};

struct JoinedShards {
  LazyValue value;
  std::string summary;  // What was done, such as "stacked 2 files ...". Empty if nothing was.
};

// Files that each hold one tensor, or all the same keys, are joined along dim 0 or stacked. With
// kAuto, files without a key in common make one dict, and those that look like versions of one
// checkpoint are refused. Anything else is refused, with the name of a file. A dict keeps the
// batch dims that it has in all files.
absl::StatusOr<JoinedShards> JoinShards(const std::vector<Shard>& shards,
                                        const DatasetOptions& options);

}  // namespace tdreduce::formats
